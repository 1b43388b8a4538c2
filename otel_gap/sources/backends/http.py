"""GET requests to one backend, with retries. Secrets stay out of messages and away from other hosts."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlencode, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from otel_gap.errors import InputError
from otel_gap.sources import limits
from otel_gap.sources.limits import Unreadable

CONNECTIONS = 8
_TIMEOUT = urllib3.Timeout(connect=10, read=60)
_MAX_REDIRECTS = 10
_MAX_RETRY_AFTER_SECONDS = 30
_PUBLIC_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "otel-gap"}


class Refused(Unreadable):
    """The server answered with an error status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Unauthorized(Unreadable):
    """The server wants other credentials, so no further request is worth making."""


class _Retry(urllib3.Retry):
    """A policy of retries that bounds `Retry-After`, and ignores a malformed one."""

    def get_retry_after(self, response: BaseHTTPResponse) -> float | None:
        with suppress(exceptions.InvalidHeader):
            return min(super().get_retry_after(response) or 0, _MAX_RETRY_AFTER_SECONDS)
        return None


# Unless Retry-After says otherwise, a busy server is asked again at once, and then after 1, 2, 4 and 8 s.
RETRY = _Retry(
    total=None,
    connect=1,
    read=1,
    other=0,
    status=5,
    status_forcelist=(429, 502, 503, 504),
    backoff_factor=0.5,
    backoff_jitter=0.2,
    raise_on_status=False,
)


def display_name(url: str) -> str:
    """The URL without its credentials and its query, which may hold a token."""
    try:
        parts = urlsplit(url)
        _ = parts.port
    except ValueError:
        raise InputError(
            "a source's URL is malformed: check its host and port, and escape its password"
        ) from None
    return _origin(parts) + parts.path


def _origin(parts: SplitResult) -> str:
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _basic_token(parts: SplitResult) -> str:
    return b64encode(f"{unquote(parts.username or '')}:{unquote(parts.password or '')}".encode()).decode()


class Client:
    """Connections to the host of `url`, which several threads may share. Close it after use."""

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        parts = urlsplit(url)
        self._origin = _origin(parts)
        self._headers = urllib3.HTTPHeaderDict(_PUBLIC_HEADERS)
        self._secrets = [word for value in headers.values() for word in value.split()]
        if parts.username is not None:
            self._headers["Authorization"] = f"Basic {_basic_token(parts)}"
            given = (unquote(parts.username), unquote(parts.password or ""))
            self._secrets += filter(None, (_basic_token(parts), *given))
        self._headers.update(headers)
        self._pools: dict[str, urllib3.PoolManager] = {}

    def close(self) -> None:
        for pool in self._pools.values():
            pool.clear()

    def get(self, path: str, query: Mapping[str, object] | None = None) -> bytes:
        """The reply's body, still compressed if it came so. Raises `Unreadable` for any failure."""
        given = {key: value for key, value in (query or {}).items() if value is not None}
        try:
            return self._follow(self._origin + path + (f"?{urlencode(given, doseq=True)}" if given else ""))
        except ValueError:  # its text would quote the header
            raise Unreadable("a header or the URL holds a character that HTTP does not allow") from None
        except (exceptions.HTTPError, OSError) as error:
            raise Unreadable(_failure(error)) from None

    def _follow(self, url: str) -> bytes:
        for _ in range(_MAX_REDIRECTS):
            headers = self._headers if _origin(urlsplit(url)) == self._origin else _PUBLIC_HEADERS
            options: dict[str, Any] = {"retries": RETRY, "redirect": False, "preload_content": False}
            # Whoever reads the body decompresses it, within the limits on expansion.
            reply = self._pool(url).request("GET", url, headers=headers, decode_content=False, **options)
            try:
                if not (location := reply.get_redirect_location()):
                    if reply.status >= 300:
                        raise self._refusal(reply)
                    return _body(reply)
            finally:
                reply.close()
                reply.release_conn()
            url = urljoin(url, location)
            if urlsplit(url).scheme not in ("http", "https"):
                raise Unreadable("it redirects to an address that is not HTTP")
        raise Unreadable(f"it redirects more than {_MAX_REDIRECTS} times: it may want a login")

    def _pool(self, url: str) -> urllib3.PoolManager:
        """By way of the proxy that `http_proxy`, `https_proxy` and `no_proxy` choose."""
        parts = urlsplit(url)
        proxy = "" if proxy_bypass(parts.netloc.rpartition("@")[2]) else getproxies().get(parts.scheme, "")
        if proxy not in self._pools:
            options: dict[str, Any] = {"maxsize": CONNECTIONS, "timeout": _TIMEOUT}
            if proxy:
                address = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
                if address.username is not None:
                    options["proxy_headers"] = {"Proxy-Authorization": f"Basic {_basic_token(address)}"}
                self._pools[proxy] = urllib3.ProxyManager(_origin(address), **options)
            else:
                self._pools[proxy] = urllib3.PoolManager(**options)
        return self._pools[proxy]

    def _refusal(self, reply: BaseHTTPResponse) -> Unreadable:
        try:
            detail = reply.read(4096, decode_content=True).decode(errors="replace")
        except exceptions.HTTPError:
            detail = ""
        for secret in sorted(self._secrets, key=len, reverse=True):
            detail = detail.replace(secret, "***")
        detail = "" if "<" in detail else " ".join(detail.split())[:200]
        if reply.status in (401, 403):
            header = "X-Scope-OrgID: TENANT" if "no org id" in detail else "Authorization: ..."
            return Unauthorized(f"it answered {reply.status}: give credentials with --header '{header}'")
        return Refused(reply.status, f"it answered {reply.status}" + (detail and f": {detail}"))


def _body(reply: BaseHTTPResponse) -> bytes:
    if (reply.length_remaining or 0) > limits.RECORD_BYTES:
        raise limits.record_too_large()
    chunks, size = [], 0
    for chunk in reply.stream(limits.MIB, decode_content=False):
        chunks.append(chunk)
        if (size := size + len(chunk)) > limits.RECORD_BYTES:
            raise limits.record_too_large()
    return b"".join(chunks)


def _failure(error: Exception) -> str:
    """Without the library's own text, which quotes the URL and its query."""
    reason = (error.reason if isinstance(error, exceptions.MaxRetryError) else None) or error
    if isinstance(reason, exceptions.SSLError):
        return f"cannot reach it over TLS: {reason}"
    if isinstance(reason, exceptions.ProxyError):
        return "cannot reach it through the proxy: check https_proxy, http_proxy and no_proxy"
    if isinstance(reason, exceptions.ConnectTimeoutError):
        return f"cannot reach it: {getattr(reason.__cause__, 'strerror', None) or 'timed out'}"
    if isinstance(reason, exceptions.ReadTimeoutError):
        return f"it was silent for {_TIMEOUT.read_timeout:g} s"
    return "the connection broke off before its reply was whole"
