"""The HTTP server, which closes the connections that hold a place and do nothing."""

import asyncio
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from otel_gap.errors import InputError
from otel_gap.receiver.settings import SILENT_SECONDS, ServeSettings

_MAX_CONNECTIONS = 2000
_CHECK_SECONDS = 1


class _Connections:
    """The connections that wait for their peer, the longest first. Only the event loop touches it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._heard: dict[_Protocol, float] = {}

    def heard(self, connection: "_Protocol") -> None:
        self._heard.pop(connection, None)
        self._heard[connection] = connection.loop.time()

    def forget(self, connection: "_Protocol") -> None:
        self._heard.pop(connection, None)

    def make_room(self) -> None:
        if len(self._heard) >= self.limit:
            oldest = next((each for each in self._heard if not each.is_being_answered), None)
            self._close(oldest or next(iter(self._heard)))

    async def close_silent(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            for connection, heard in list(self._heard.items()):
                if connection.has_read_more() or connection.is_being_answered:
                    self.heard(connection)
                elif connection.loop.time() - heard >= SILENT_SECONDS:
                    self._close(connection)

    def _close(self, connection: "_Protocol") -> None:
        self.forget(connection)
        connection.transport.abort()


class _Protocol(H11Protocol):
    """An HTTP connection that tells `_Connections` when it hears from its peer.

    uvicorn's own timeout runs only after a reply. httptools would also take headers of any size.
    """

    everyone: _Connections
    _unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.everyone.make_room()
        self.everyone.heard(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.everyone.forget(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._has_request:  # so headers that come a byte at a time win no time
            self.everyone.heard(self)

    @property
    def _has_request(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    @property
    def is_being_answered(self) -> bool:
        return self._has_request and not self.cycle.more_body and not self.transport.get_write_buffer_size()

    def has_read_more(self) -> bool:
        """Of a long reply, since this was last asked."""
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        return self._unsent < before


class _Loop(asyncio.SelectorEventLoop):
    """An event loop that limits the time of a TLS handshake."""

    async def create_server(self, *arguments: Any, **options: Any) -> asyncio.Server:
        """A protocol only hears of a connection after its handshake, for which uvicorn has no setting."""
        if options.get("ssl"):
            options["ssl_handshake_timeout"] = SILENT_SECONDS
        server: asyncio.Server = await super().create_server(*arguments, **options)
        return server


def _connection_limit() -> int:
    """Raises the limit on open files too, which is often 1,024."""
    if sys.platform == "win32":
        return 400  # its `select` takes 512
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 1 << 16 if hard == resource.RLIM_INFINITY else min(hard, 1 << 16)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2, _MAX_CONNECTIONS)


@contextmanager
def http_server(app: ASGIApp, settings: ServeSettings) -> Iterator[int]:
    """Serves on a thread of its own, and gives the port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.http_port), family=family, backlog=1024)
    except OSError as error:
        address = settings.address(settings.http_port)
        raise InputError(
            f"cannot listen on {address}: {error.strerror}. See --host and --http-port"
        ) from None
    connections = _Connections(_connection_limit())
    config = uvicorn.Config(
        app,
        log_level="error",  # its warnings are about peers, who could fill the log with them
        lifespan="off",
        ws="none",
        http=type("Protocol", (_Protocol,), {"everyone": connections}),
        timeout_keep_alive=SILENT_SECONDS,
        timeout_graceful_shutdown=2,
        ssl_certfile=settings.tls.certificate if settings.tls else None,
        ssl_keyfile=settings.tls.key if settings.tls else None,
    )
    server = uvicorn.Server(config)

    async def serve() -> None:
        closer = asyncio.create_task(connections.close_silent())
        await server.serve([listener])
        closer.cancel()

    def run() -> None:
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(serve())

    thread = threading.Thread(target=run, name="http", daemon=True)
    port = listener.getsockname()[1]
    thread.start()
    try:
        yield port
    finally:
        server.should_exit = True
        thread.join()
