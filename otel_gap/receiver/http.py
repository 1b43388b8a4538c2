"""OTLP over HTTP, and the pages: metrics, health and the report."""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from otel_gap.errors import InputError
from otel_gap.history.queries import History
from otel_gap.receiver import api, pages
from otel_gap.receiver.intake import RETRY_AFTER_SECONDS, Intake, Reason, Refusal
from otel_gap.receiver.settings import ServeSettings
from otel_gap.sources.formats import otlp_json, otlp_proto

_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_DECODERS = {_PROTOBUF: otlp_proto.decode_request, _JSON: otlp_json.decode_request}
_STATUS = {
    Reason.BUSY: 503,
    Reason.MALFORMED: 400,
    Reason.TOO_LARGE: 413,
    Reason.UNAUTHENTICATED: 401,
    Reason.UNSUPPORTED: 415,
}
_HEADERS = {
    Reason.BUSY: {"Retry-After": str(RETRY_AFTER_SECONDS)},
    Reason.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
}
_UPLOAD_SECONDS = 60
_CONNECTIONS = 1000


class _Traces:
    def __init__(self, intake: Intake, settings: ServeSettings) -> None:
        self._intake, self._settings = intake, settings
        self._uploading = 0  # bytes of all the bodies in memory; only the event loop touches it

    async def post(self, request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        try:
            return _reply(await self._accept(request, media_type), media_type, 200)
        except Refusal as refusal:
            status = Status(message=str(refusal))
            return _reply(status, media_type, _STATUS[refusal.reason], _HEADERS.get(refusal.reason))

    async def _accept(self, request: Request, media_type: str) -> Message:
        intake, encoding = self._intake, request.headers.get("content-encoding", "identity").lower()
        if not self._settings.admits(request.headers.get("authorization", "")):
            raise intake.refusal(Reason.UNAUTHENTICATED, "the bearer token is missing or wrong")
        if media_type not in _DECODERS:
            raise intake.refusal(Reason.UNSUPPORTED, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if encoding not in ("identity", "gzip"):
            raise intake.refusal(Reason.UNSUPPORTED, "Content-Encoding must be gzip, or absent")
        intake.check_size(int(request.headers.get("content-length", 0)))
        intake.check_room()
        parts, size = [], 0
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for part in request.stream():
                    parts.append(part)
                    size += len(part)
                    self._uploading += len(part)
                    intake.check_size(size)
                    if self._uploading > 2 * self._settings.max_request_bytes:
                        raise intake.refusal(Reason.BUSY, "too many large requests are coming in at once")
            body, parts = b"".join(parts), []
            decode = _DECODERS[media_type]
            return await run_in_threadpool(intake.accept, body, decode, gzipped=encoding == "gzip")
        except (TimeoutError, ClientDisconnect):
            raise intake.refusal(Reason.BUSY, "the body did not arrive whole") from None
        finally:
            self._uploading -= size


def _reply(message: Message, media_type: str, status: int, headers: dict[str, str] | None = None) -> Response:
    if media_type == _JSON:
        return Response(MessageToJson(message, indent=None), status, headers, _JSON)
    return Response(message.SerializeToString(), status, headers, _PROTOBUF)


def application(
    intake: Intake, settings: ServeSettings, history: History, *, metrics: Callable[[], bytes]
) -> Starlette:
    def guarded(page: Callable[[], Response]) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            if settings.admits(request.headers.get("authorization", "")):
                return page()
            return PlainTextResponse(
                "the bearer token is missing or wrong\n", 401, _HEADERS[Reason.UNAUTHENTICATED]
            )

        return endpoint

    async def health(request: Request) -> Response:
        return PlainTextResponse("shutting down\n", 503) if intake.closed else PlainTextResponse("ok\n")

    return Starlette(
        routes=[
            Route("/v1/traces", _Traces(intake, settings).post, methods=["POST"]),
            Route("/metrics", guarded(lambda: Response(metrics(), media_type="text/plain; version=0.0.4"))),
            Route("/healthz", health),
            *api.routes(history, settings, lambda request: pages.signed_in(request, settings)),
            *pages.routes(history, settings),
        ]
    )


@contextmanager
def http_server(app: Starlette, settings: ServeSettings) -> Iterator[int]:
    """Serves on a thread of its own, and gives the port."""
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.http_port), family=family, backlog=1024)
    except OSError as error:
        address = settings.address(settings.http_port)
        raise InputError(
            f"cannot listen on {address}: {error.strerror}. See --host and --http-port"
        ) from None
    config = uvicorn.Config(
        app,
        log_level="warning",
        lifespan="off",
        ws="none",
        http="h11",  # httptools, if installed, would take headers of any size
        limit_concurrency=_CONNECTIONS,
        timeout_keep_alive=120,  # longer than exporters keep an idle connection, so that none races our close
        timeout_graceful_shutdown=2,
        ssl_certfile=settings.tls.certificate if settings.tls else None,
        ssl_keyfile=settings.tls.key if settings.tls else None,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    port = listener.getsockname()[1]
    thread.start()
    try:
        yield port
    finally:
        server.should_exit = True
        thread.join()
