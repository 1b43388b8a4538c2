"""OTLP over HTTP."""

import asyncio
import logging
import re
from functools import partial

from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from otel_gap.receiver.intake import RETRY_AFTER_SECONDS, Intake, Refusal, RefusalReason
from otel_gap.receiver.settings import ServeSettings

_log = logging.getLogger(__name__)
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"
_STATUS = {
    RefusalReason.BUSY: 503,
    RefusalReason.MALFORMED: 400,
    RefusalReason.TOO_LARGE: 413,
    RefusalReason.UNAUTHENTICATED: 401,
    RefusalReason.UNSUPPORTED: 415,
}
_HEADERS = {
    RefusalReason.BUSY: {"Retry-After": str(RETRY_AFTER_SECONDS)},
    RefusalReason.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
}
_UPLOAD_SECONDS = 60


def routes(intake: Intake, settings: ServeSettings) -> list[Route]:
    app: ASGIApp = _Otlp(intake, settings)
    if settings.cors_origins:
        # Only here: another site's script may send spans, and may read no finding.
        patterns = (re.escape(origin).replace(r"\*", ".*") for origin in settings.cors_origins)
        app = CORSMiddleware(
            app,
            allow_origin_regex="|".join(patterns),
            allow_methods=["POST"],
            allow_headers=["*"],
            expose_headers=["Retry-After"],
            allow_credentials=True,  # `sendBeacon` insists on it, and no cookie counts here
        )
    return [Route("/v1/traces", app), Route("/v1/{signal}", app)]


class _Otlp:
    """The handler of `POST /v1/traces`.

    Whatever goes wrong, the reply is a `Status` in the request's encoding.
    """

    def __init__(self, intake: Intake, settings: ServeSettings) -> None:
        self._intake, self._settings = intake, settings
        self._uploading = 0  # bytes of all the bodies in memory; only the event loop touches it

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        reply = partial(_reply, media_type)
        if "signal" in request.path_params:
            return reply(Status(message="only traces are taken, at /v1/traces"), 404)
        if request.method != "POST":
            return reply(Status(message="the method must be POST"), 405, {"Allow": "POST"})
        try:
            return reply(await self._accept(request, media_type), 200)
        except Refusal as refusal:
            return reply(Status(message=str(refusal)), _STATUS[refusal.reason], _HEADERS.get(refusal.reason))
        except Exception:
            _log.exception("could not take a request")
            return reply(Status(message="the receiver failed; see its log"), 500)

    async def _accept(self, request: Request, media_type: str) -> Message:
        intake, encoding = self._intake, request.headers.get("content-encoding", "identity").lower()
        if not self._settings.admits(request.headers.get("authorization", "")):
            raise intake.refusal(RefusalReason.UNAUTHENTICATED, "the bearer token is missing or wrong")
        if media_type not in (_PROTOBUF, _JSON):
            raise intake.refusal(RefusalReason.UNSUPPORTED, f"Content-Type must be {_PROTOBUF} or {_JSON}")
        if encoding not in ("identity", "gzip"):
            raise intake.refusal(RefusalReason.UNSUPPORTED, "Content-Encoding must be gzip, or absent")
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
                    intake.check_in_memory(self._uploading)
            body, parts = b"".join(parts), []
            return await intake.accept(body, is_json=media_type == _JSON, gzipped=encoding == "gzip")
        except (TimeoutError, ClientDisconnect):
            raise intake.refusal(RefusalReason.BUSY, "the body did not arrive whole") from None
        finally:
            self._uploading -= size


def _reply(media_type: str, message: Message, status: int, headers: dict[str, str] | None = None) -> Response:
    if media_type == _JSON:
        return Response(MessageToJson(message, indent=None), status, headers, _JSON)
    return Response(message.SerializeToString(), status, headers, _PROTOBUF)
