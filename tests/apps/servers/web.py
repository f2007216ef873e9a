"""A WSGI and an ASGI app that respond with their pid; /slow adds a delay."""
import asyncio
import os
import time


def wsgi(environ, start_response):
    if environ["PATH_INFO"] == "/slow":
        time.sleep(0.002)
    start_response("200 OK", [])
    return [b"%d\n" % os.getpid()]


async def asgi(scope, receive, send):
    if scope["path"] == "/slow":
        await asyncio.sleep(0.02)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"%d\n" % os.getpid()})
