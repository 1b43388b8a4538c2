"""Lets a browser exchange the bearer token for a cookie, which reads the pages but cannot send spans.

The cookie is an expiry time and its signature under the token. So it does not hold the token, every receiver
with that token takes it, and a new token ends it.
"""

import asyncio
import hmac
import time
from contextlib import suppress
from urllib.parse import parse_qs

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from otel_gap.receiver.settings import ServeSettings

SESSION_SECONDS = 12 * 3600
_MAX_FORM_BYTES = 32_768
_FORM_SECONDS = 10


def signed_in(request: Request, settings: ServeSettings) -> bool:
    """Whether the request may read, by its bearer token or its cookie."""
    if settings.token is None or settings.admits(request.headers.get("authorization", "")):
        return True
    cookie = request.cookies.get(_cookie_name(settings.token), "")
    expiry = cookie.partition(".")[0]
    is_ours = hmac.compare_digest(cookie.encode(), _signed(expiry, settings.token).encode())
    return is_ours and time.time() < int(expiry)


async def posted_token(request: Request) -> str:
    """What was typed into the form; empty if the form is too large, too slow or torn."""
    body = b""
    with suppress(TimeoutError, ClientDisconnect):
        async with asyncio.timeout(_FORM_SECONDS):
            async for part in request.stream():
                body += part
                if len(body) > _MAX_FORM_BYTES:
                    return ""
        return parse_qs(body.decode("ascii", "replace")).get("token", [""])[0]
    return ""


def is_from_elsewhere(request: Request) -> bool:
    """Whether the browser says that another site's page sent this."""
    return request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none")


def set_cookie(response: Response, request: Request, token: str, seconds: int) -> None:
    """With no seconds, it signs out."""
    forwarded = request.headers.get("x-forwarded-proto", "")
    response.set_cookie(
        _cookie_name(token),
        _signed(str(int(time.time()) + seconds), token) if seconds else "",
        max_age=seconds,
        secure=request.scope["scheme"] == "https" or forwarded.startswith("https"),
        httponly=True,
        samesite="lax",  # strict would ask again on each link from an alert
    )


def _cookie_name(token: str) -> str:
    """A host's ports share their cookies, so each token has a name of its own."""
    return f"otel_gap_{_signature('name', token)[:8]}"


def _signed(expiry: str, token: str) -> str:
    return f"{expiry}.{_signature(f'session until {expiry}', token)}"


def _signature(text: str, token: str) -> str:
    return hmac.new(token.encode(), text.encode(), "sha256").hexdigest()
