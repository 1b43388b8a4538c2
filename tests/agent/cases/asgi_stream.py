"""Routes that wait, plainly and in a stream, and two that are only long. The argument is the seconds."""

import asyncio
import sys

from fastapi import FastAPI, WebSocket
from fastapi.responses import StreamingResponse

app, WAIT = FastAPI(), float(sys.argv[1])


@app.get("/plain")
async def plain():
    await asyncio.sleep(WAIT)  # <-


@app.get("/stream")
async def stream():
    async def tokens():
        await asyncio.sleep(WAIT)  # <-
        yield b"x"

    return StreamingResponse(tokens())


@app.get("/healthy")
async def healthy():
    async def tokens():
        for _ in range(round(WAIT / 0.02)):
            yield b"x"
            await asyncio.sleep(0.02)

    return StreamingResponse(tokens())


@app.websocket("/chat")
async def chat(socket: WebSocket):
    await socket.accept()
    await socket.receive()


async def call(path):
    """As uvicorn does, whose version of the protocol makes Starlette listen for a disconnect."""
    kind = "websocket" if path == "/chat" else "http"
    scope = {"type": kind, "asgi": {"spec_version": "2.3"}, "method": "GET", "path": path, "headers": []}
    first = [{"type": "websocket.connect" if kind == "websocket" else "http.request"}]

    async def receive():
        if not first:
            left = asyncio.Event()
            asyncio.get_running_loop().call_later(WAIT if kind == "websocket" else 600, left.set)
            await left.wait()
        return first.pop() if first else {"type": f"{kind}.disconnect"}

    await app(scope | {"query_string": b""}, receive, lambda _: asyncio.sleep(0))


for path in sys.argv[2:]:
    asyncio.run(call(path))
