"""A WSGI and an ASGI app. See client.mjs for the protocol."""
import asyncio
import os
import time


def get_delays(path):
    """Returns the delay in seconds before each copy of the request body."""
    return [0.5] * 4 if path == "/stream" else [0.02]


def generate_chunks(path, body):
    prefix = b"%d\n" % os.getpid()
    for delay in get_delays(path):
        time.sleep(delay)
        yield prefix + body
        prefix = b""


async def send_chunks(path, body, send_chunk):
    await send_chunk(b"%d\n" % os.getpid())
    for delay in get_delays(path):
        await asyncio.sleep(delay)
        await send_chunk(body)


def wsgi(environ, start_response):
    path = environ["PATH_INFO"]
    chunks = generate_chunks(path, environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
    if path == "/stream":
        start_response("200 OK", [])
        return chunks
    body = b"".join(chunks)
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] != "http":
        return
    body, has_more = b"", True
    while has_more:
        message = await receive()
        body, has_more = body + message["body"], message["more_body"]
    await send({"type": "http.response.start", "status": 200})
    await send_chunks(
        scope["path"], body, lambda chunk: send({"type": "http.response.body", "body": chunk, "more_body": True})
    )
    await send({"type": "http.response.body"})
