"""OTLP over gRPC. A call that waits for its message holds no thread."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from google.rpc.error_details_pb2 import RetryInfo  # type: ignore[import-untyped]
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

from otel_gap.errors import InputError
from otel_gap.receiver.intake import RETRY_AFTER_SECONDS, Intake, Refusal, RefusalReason
from otel_gap.receiver.settings import SILENT_SECONDS, ServeSettings

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
# Not RESOURCE_EXHAUSTED when busy: senders may take it as final, and gRPC answers so past the size limit.
_CODES = {
    RefusalReason.BUSY: grpc.StatusCode.UNAVAILABLE,
    RefusalReason.MALFORMED: grpc.StatusCode.INVALID_ARGUMENT,
    RefusalReason.TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    RefusalReason.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
}
_TURNS, _TURN_SECONDS = 4, 0.25


class _Turns:
    """Bounds the messages that gRPC inflates at once. The newest call passes any that are stuck."""

    def __init__(self) -> None:
        self._free = _TURNS
        self._waiting: dict[asyncio.Future[None], None] = {}

    async def take(self) -> Callable[[], None]:
        """Returns the function that ends the turn, which may be called twice."""
        turn = asyncio.get_running_loop().create_future()
        held = [turn]

        def end() -> None:
            if held and held.pop():
                self._free += 1
                self._hand_out()

        self._waiting[turn] = None
        self._hand_out()
        try:
            await turn
        except asyncio.CancelledError:
            self._waiting.pop(turn, None)
            if not turn.cancelled():
                end()
            raise
        return end

    def _hand_out(self) -> None:
        while self._free and self._waiting:
            if not (turn := self._waiting.popitem()[0]).cancelled():
                self._free -= 1
                turn.set_result(None)


class _Service:
    """The handler of OTLP's `TraceService`."""

    def __init__(self, intake: Intake, settings: ServeSettings) -> None:
        self._intake, self._settings, self._turns = intake, settings, _Turns()
        self._in_memory = 0

    async def export(self, messages: AsyncIterator[bytes], context: Any) -> bytes:
        try:
            return await self._accept(messages, dict(context.invocation_metadata() or ()))
        except Refusal as refusal:
            code, details = _CODES[refusal.reason], []
            if refusal.reason == RefusalReason.BUSY:
                status = Status(code=code.value[0], message=str(refusal))
                status.details.add().Pack(RetryInfo(retry_delay={"seconds": RETRY_AFTER_SECONDS}))
                details.append(("grpc-status-details-bin", status.SerializeToString()))
            await context.abort(code, str(refusal), tuple(details))
            raise

    async def _accept(self, messages: AsyncIterator[bytes], metadata: dict[str, Any]) -> bytes:
        intake, end_turn, size = self._intake, None, 0
        if not self._settings.admits(str(metadata.get("authorization", ""))):
            raise intake.refusal(RefusalReason.UNAUTHENTICATED, "the bearer token is missing or wrong")
        intake.check_room()
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                end_turn = await self._turns.take()
                # A slow sender goes on without its turn.
                timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, end_turn)
                body = await anext(messages, None)
                timer.cancel()
            if body is None:
                raise intake.refusal(RefusalReason.MALFORMED, "the call has no readable message")
            self._in_memory += (size := len(body))
            intake.check_in_memory(self._in_memory)
            return (await intake.accept(body, is_json=False)).SerializeToString()
        except TimeoutError:
            raise intake.refusal(
                RefusalReason.BUSY, f"the message did not arrive in {SILENT_SECONDS} s"
            ) from None
        finally:
            self._in_memory -= size
            if end_turn:
                end_turn()


async def _start(intake: Intake, settings: ServeSettings) -> tuple[grpc.aio.Server, int]:
    # On the wire a unary call is a stream of one. Taken as a stream, it can be refused before it is read.
    export: Any = grpc.stream_unary_rpc_method_handler(_Service(intake, settings).export)
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(_SERVICE, {"Export": export})],
        options=[
            ("grpc.max_receive_message_length", intake.max_request_bytes),
            ("grpc.so_reuseport", 0),  # or a second receiver would silently take half of each trace
            ("grpc.server_handshake_timeout_ms", SILENT_SECONDS * 1000),
            # gRPC checks once in this time, and closes a connection that was idle for a whole one.
            ("grpc.max_connection_idle_ms", SILENT_SECONDS * 500),
        ],
    )
    address = settings.address(settings.grpc_port)
    try:
        if settings.tls:
            pair = (settings.tls.key.read_bytes(), settings.tls.certificate.read_bytes())
            port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}: is it in use? See --host and --grpc-port") from None
    await server.start()
    return server, port


@contextmanager
def grpc_server(intake: Intake, settings: ServeSettings) -> Iterator[int]:
    """Serves on a thread of its own, and gives the port."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="grpc", daemon=True)
    thread.start()
    try:
        server, port = asyncio.run_coroutine_threadsafe(_start(intake, settings), loop).result()
        try:
            yield port
        finally:
            asyncio.run_coroutine_threadsafe(server.stop(grace=2), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
