"""The options of `otel-gap serve`."""

import re
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import dataclass
from hmac import compare_digest
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

from otel_gap.analysis.selection import Selection
from otel_gap.errors import InputError

SILENT_SECONDS = 12  # then a connection or call is closed; the SDKs send every 5 s
_TRACES_PATH = "/v1/traces"
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[ -~]*", re.ASCII)


@dataclass(frozen=True, kw_only=True)
class Tls:
    """The files of the server's certificate and key."""

    certificate: Path
    key: Path


@dataclass(frozen=True, kw_only=True)
class ExportTarget:
    """The OTLP endpoint that gaps are sent to."""

    url: str
    name: str  # without what may be a secret
    headers: Mapping[str, str]

    @classmethod
    def of(cls, url: str, headers: Mapping[str, str]) -> Self:
        try:
            parts = urlsplit(url.strip())
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(
                "--export-to takes the address of an OTLP/HTTP receiver, such as http://jaeger:4318"
            )
        if not all(_HEADER.fullmatch(f"{name}:{value}") for name, value in headers.items()):
            raise InputError("a header for --export-to must be a name and one line of ASCII")
        if parts.username is not None:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
            headers = {"Authorization": f"Basic {b64encode(login.encode()).decode()}", **headers}
        path = parts.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path, fragment="")
        return cls(url=parts.geturl(), name=parts._replace(query="").geturl(), headers=headers)


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
    """The options of one receiver, parsed and checked."""

    host: str
    http_port: int
    grpc_port: int
    token: str | None
    tls: Tls | None
    quiet: float  # seconds
    max_wait: float
    max_held_bytes: int
    max_request_bytes: int
    min_gap: float
    ignore: tuple[str, ...]
    trace_url: str | None = None
    store: str | None = None
    keep: float = 7 * 86400
    export: ExportTarget | None = None
    labels: tuple[str, ...] = ()  # resource attributes
    cors_origins: tuple[str, ...] = ()

    @property
    def selection(self) -> Selection:
        return Selection(min_gap_ns=round(self.min_gap * 1e9), ignore=self.ignore)

    def admits(self, authorization: str) -> bool:
        """Whether a request with this header may pass."""
        if self.token is None:
            return True
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and compare_digest(token.strip().encode(), self.token.encode())

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
