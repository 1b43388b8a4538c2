"""GET requests to one backend, which keep the user's secrets out of messages and away from other hosts."""

from base64 import b64encode
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from otel_gap.errors import InputError
from otel_gap.sources import limits
from otel_gap.sources.limits import Unreadable

_TIMEOUT_SECONDS = 60


class Refused(Unreadable):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def display_name(url: str) -> str:
    """The URL without its credentials and its query, which may hold a token."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise InputError(
            "a source's URL is malformed: check its host and port, and escape its password"
        ) from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


class _Redirects(HTTPRedirectHandler):
    def redirect_request(
        self, req: Request, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> Request | None:
        if urlsplit(newurl).scheme not in ("http", "https"):
            return None
        following = super().redirect_request(req, fp, code, msg, headers, newurl)
        if following and urlsplit(newurl)[:2] != urlsplit(req.full_url)[:2]:
            following.headers = {"Accept": "application/json"}
        return following


class Client:
    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self._root = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "otel-gap"}
        self._secrets = [word for value in headers.values() for word in value.split()]
        if parts.username is not None:
            user, password = unquote(parts.username), unquote(parts.password or "")
            token = b64encode(f"{user}:{password}".encode()).decode()
            self._headers["Authorization"] = f"Basic {token}"
            self._secrets += filter(None, (token, password, user))
        self._headers.update(headers)
        self._opener = build_opener(_Redirects)

    def get(self, path: str, query: Mapping[str, object] | None = None) -> bytes:
        given = urlencode(
            {key: value for key, value in (query or {}).items() if value is not None}, doseq=True
        )
        try:
            request = Request(self._root + path + (given and f"?{given}"), headers=self._headers)
            with self._opener.open(request, timeout=_TIMEOUT_SECONDS) as reply:
                if (getattr(reply, "length", None) or 0) > limits.RECORD_BYTES:
                    raise limits.record_too_large()
                body: bytes = reply.read(limits.RECORD_BYTES + 1)
        except HTTPError as error:
            with error:
                raise Refused(error.code, self._refusal(error)) from None
        except URLError as error:
            raise Unreadable(f"cannot reach it: {error.reason}") from None
        except (OSError, HTTPException) as error:
            raise Unreadable(f"the request failed ({type(error).__name__})") from None
        except ValueError:  # its text would quote the header
            raise Unreadable("a header or the URL holds a character that HTTP does not allow") from None
        if len(body) > limits.RECORD_BYTES:
            raise limits.record_too_large()
        return body

    def _refusal(self, error: HTTPError) -> str:
        if error.code in (401, 403):
            return f"it answered {error.code}: give credentials with --header 'Authorization: ...'"
        detail = error.read(4096).decode(errors="replace") if "Content-Encoding" not in error.headers else ""
        for secret in sorted(self._secrets, key=len, reverse=True):
            detail = detail.replace(secret, "***")
        detail = "" if "<" in detail else " ".join(detail.split())[:200]
        return f"it answered {error.code}" + (detail and f": {detail}")
