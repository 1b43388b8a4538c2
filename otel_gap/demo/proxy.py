"""A proxy for librdkafka's mock broker, which corrects the two answers in which it differs from Kafka.

It answers `acks=0`, which Kafka never does. And it refuses a new ApiVersions request in a layout that the
Java client reads as a long throttle.
"""

import asyncio
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import closing, suppress

_PRODUCE = 0
_HAS_TRANSACTIONAL_ID, _IS_FLEXIBLE = 3, 9  # from these versions of the request
_API_VERSIONS, _UNSUPPORTED_VERSION = 18, 35
_REFUSAL = struct.pack(">hihhh", _UNSUPPORTED_VERSION, 1, _API_VERSIONS, 0, 2)  # "I have versions 0 to 2"


class BrokerProxy:
    """A proxy that listens on a free port of the broker's host, until it is closed."""

    def __init__(self, host: str, port: int) -> None:
        self._broker = host, port
        self._listener = socket.create_server((host, 0))
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="embedded-broker", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:  # which cancels the connections
            runner.run(self._listen())

    async def _listen(self) -> None:
        with closing(await asyncio.start_server(self._serve, sock=self._listener)):
            await self._closing.wait()

    async def _serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        unanswered: set[bytes] = set()  # correlation ids
        negotiating: set[bytes] = set()

        def note(request: bytes) -> bytes:
            if _wants_no_ack(request):
                unanswered.add(request[4:8])
            elif int.from_bytes(request[:2]) == _API_VERSIONS:
                negotiating.add(request[4:8])
            return request

        def correct(answer: bytes) -> bytes:
            key = answer[:4]
            if key in unanswered:
                answer = b""
            elif key in negotiating and int.from_bytes(answer[4:6]) == _UNSUPPORTED_VERSION:
                answer = key + _REFUSAL
            unanswered.discard(key)
            negotiating.discard(key)
            return answer

        with suppress(OSError, asyncio.CancelledError), closing(client):
            # Asyncio sets this only on sockets that were made with TCP's protocol number.
            client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            answers, broker = await asyncio.open_connection(*self._broker)
            await asyncio.gather(_pass_on(requests, broker, note), _pass_on(answers, client, correct))


async def _pass_on(
    source: asyncio.StreamReader, target: asyncio.StreamWriter, change: Callable[[bytes], bytes]
) -> None:
    with suppress(OSError, EOFError, struct.error), closing(target):
        while True:
            size = await source.readexactly(4)
            if message := change(await source.readexactly(int.from_bytes(size))):
                target.write(len(message).to_bytes(4) + message)
                await target.drain()


def _wants_no_ack(request: bytes) -> bool:
    api_key, version, _, client_id_size = struct.unpack_from(">hhih", request)
    if api_key != _PRODUCE:
        return False
    offset = 10 + max(client_id_size, 0)
    if version >= _IS_FLEXIBLE:
        # No tagged fields and a null transactional id: a transaction cannot go without acks.
        return request[offset : offset + 4] == bytes(4)
    if version >= _HAS_TRANSACTIONAL_ID:
        return request[offset : offset + 4] == b"\xff\xff\0\0"
    return request[offset : offset + 2] == bytes(2)
