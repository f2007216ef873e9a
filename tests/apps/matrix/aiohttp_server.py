"""aiohttp with its default signal handling."""
import os

from aiohttp import web

from apps import send_chunks


async def handle_request(request):
    body = await request.read()
    response = web.StreamResponse()
    await response.prepare(request)
    await send_chunks(request.path, body, response.write)
    return response


app = web.Application()
app.router.add_post("/{path:.*}", handle_request)
web.run_app(app, host="127.0.0.1", port=int(os.environ["APP_PORT"]))
