"""The endpoint that consumers call back: `POST {"ids": [...]}` with `Authorization: Bearer <secret>`."""

import asyncio
import hmac
import re
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from http import HTTPStatus
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec

from otel_gap.errors import InputError
from otel_gap.outbox.failures import OutboxError, ThrottledWarnings
from otel_gap.outbox.outbox import Outbox

MAX_IDS = 1000
_MAX_BODY = 64 * 2**10

_Event = MutableMapping[str, Any]
_Receive = Callable[[], Awaitable[_Event]]
_Send = Callable[[_Event], Awaitable[None]]


class _Confirmation(msgspec.Struct):
    """The body of a request."""

    ids: list[str]


class _Response:
    """An HTTP response in JSON."""

    def __init__(self, status: HTTPStatus, content: object, *headers: tuple[str, str]) -> None:
        self.status = status
        self.body = msgspec.json.encode({"error": content} if isinstance(content, str) else content)
        self.headers = [
            ("content-type", "application/json"),
            ("content-length", str(len(self.body))),
            *headers,
        ]


def checked_secret(secret: str) -> str:
    """Without the line break that a secret read from a file ends in."""
    if not (isinstance(secret, str) and re.fullmatch("[!-~]+", secret.strip())):
        raise InputError("the callback needs a secret of ASCII without spaces: try `openssl rand -hex 32`")
    return secret.strip()


class _Endpoint:
    """The part of the callback that WSGI and ASGI share."""

    def __init__(self, outbox: Outbox, secret: str) -> None:
        self._outbox, self._secret = outbox, checked_secret(secret).encode()
        self._warnings = ThrottledWarnings()

    def refusal(self, method: str, authorization: bytes) -> _Response | None:
        """Decided before any of the body is read."""
        scheme, _, given = authorization.partition(b" ")
        if not (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._secret)):
            challenge = ("www-authenticate", "Bearer")
            return _Response(HTTPStatus.UNAUTHORIZED, "send Authorization: Bearer <secret>", challenge)
        if method != "POST":
            return _Response(HTTPStatus.METHOD_NOT_ALLOWED, "use POST", ("allow", "POST"))
        return None

    def answer(self, body: bytes) -> _Response:
        too_large = _Response(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"send at most {MAX_IDS} ids in 64 KiB")
        if len(body) > _MAX_BODY:
            return too_large
        try:
            ids = msgspec.json.decode(body, type=_Confirmation).ids
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return _Response(HTTPStatus.BAD_REQUEST, f'send {{"ids": ["..."]}} as JSON in UTF-8: {error}')
        if len(ids) > MAX_IDS:
            return too_large
        try:
            return _Response(HTTPStatus.OK, self._outbox.confirm(ids))
        except OutboxError as error:
            self._warnings.warn("cannot settle confirmations: %s", error)
            return _Response(HTTPStatus.SERVICE_UNAVAILABLE, "a store is unavailable: send these ids again")


def _read_wsgi_body(environ: WSGIEnvironment) -> bytes:
    """Up to one byte past the limit. A chunked body has no length, and the server marks its end."""
    declared = environ.get("CONTENT_LENGTH") or ""
    if re.fullmatch("[0-9]{1,18}", declared):
        length = min(int(declared), _MAX_BODY + 1)
    else:
        length = _MAX_BODY + 1 if environ.get("wsgi.input_terminated") else 0
    body = b""
    while len(body) < length and (part := environ["wsgi.input"].read(length - len(body))):
        body += part
    return body


async def _read_asgi_body(receive: _Receive) -> bytes:
    body, has_more = b"", True
    while has_more and len(body) <= _MAX_BODY:
        event = await receive()
        body += event.get("body", b"")
        has_more = event.get("more_body", False)
    return body


def wsgi_app(outbox: Outbox, *, secret: str) -> WSGIApplication:
    """The callback endpoint as a WSGI app. It answers at whatever path it is mounted."""
    endpoint = _Endpoint(outbox, secret)

    def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        authorization = environ.get("HTTP_AUTHORIZATION", "").encode(errors="replace")
        refusal = endpoint.refusal(environ["REQUEST_METHOD"], authorization)
        answer = refusal or endpoint.answer(_read_wsgi_body(environ))
        start_response(f"{answer.status.value} {answer.status.phrase}", answer.headers)
        return [answer.body]

    return app


def asgi_app(outbox: Outbox, *, secret: str) -> Callable[[_Event, _Receive, _Send], Awaitable[None]]:
    """The callback endpoint as an ASGI app, for asyncio. It reaches the stores from a worker thread."""
    endpoint = _Endpoint(outbox, secret)

    async def app(scope: _Event, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            for step in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{step}.complete"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            refusal = endpoint.refusal(scope["method"], dict(scope["headers"]).get(b"authorization", b""))
            answer = refusal or await asyncio.to_thread(endpoint.answer, await _read_asgi_body(receive))
            headers = [(name.encode(), value.encode()) for name, value in answer.headers]
            await send({"type": "http.response.start", "status": answer.status.value, "headers": headers})
            await send({"type": "http.response.body", "body": answer.body})

    return app
