"""The options of `otel-gap serve`."""

from dataclasses import dataclass
from hmac import compare_digest
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Tls:
    certificate: Path
    key: Path


@dataclass(frozen=True, kw_only=True)
class ServeSettings:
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

    def admits(self, authorization: str) -> bool:
        """Whether a request with this header may pass."""
        if self.token is None:
            return True
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and compare_digest(token.strip().encode(), self.token.encode())

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"
