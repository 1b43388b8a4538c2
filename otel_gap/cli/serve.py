"""`otel-gap serve`: receive OTLP, and serve its gaps as metrics, pages and JSON."""

import os
import re
import sys
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

import typer

from otel_gap.cli import options
from otel_gap.cli.output import warn, write_result
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.durations import parse_duration
from otel_gap.errors import InputError, require_extra

_TOKEN_VARIABLE = "OTEL_GAP_TOKEN"
_HEADERS_VARIABLE = "OTEL_GAP_EXPORT_HEADERS"


def command(
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    http_port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="For OTLP/HTTP, metrics and the report.")
    ] = 4318,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="For OTLP/gRPC.")] = 4317,
    token_file: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help=f"Require the bearer token in this file, or else in {_TOKEN_VARIABLE}."
        ),
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Serve TLS with this PEM chain.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="PATH", help="The key of --tls-cert.")] = None,
    quiet_after: Annotated[
        str, typer.Option(metavar="DURATION", help="Analyse a trace once no span of it has come for so long.")
    ] = "10s",
    max_wait: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="The longest to hold a trace that is active or lacks a parent."
        ),
    ] = "5m",
    max_memory: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="Ask senders to retry while held spans take this much.")
    ] = 256,
    max_request: Annotated[
        int, typer.Option(min=1, max=1024, metavar="MIB", help="The largest request, once decompressed.")
    ] = 64,
    min_gap: options.MinGap = DEFAULT_MIN_GAP,
    ignore: options.Ignore = None,
    trace_url: Annotated[
        str | None, typer.Option(metavar="TEMPLATE", help="Link trace ids to your backend: .../{trace_id}.")
    ] = None,
    store: Annotated[
        str | None,
        typer.Option(metavar="PATH|URL", help="Keep history in this SQLite file, or in PostgreSQL."),
    ] = None,
    keep: Annotated[str, typer.Option(metavar="DURATION", help="How long --store keeps it.")] = "7d",
    export_to: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Send each gap there over OTLP/HTTP, as a span of its trace."),
    ] = None,
    export_header: Annotated[
        list[str] | None,
        typer.Option(
            "--export-header",
            "--header",
            metavar="'NAME: VALUE'",
            help=f"For --export-to; or set {_HEADERS_VARIABLE}.",
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="ATTRIBUTE", help="A resource attribute to label the histograms with."),
    ] = None,
    cors_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="ORIGIN", help="A site whose pages may send spans; * is a wildcard."),
    ] = None,
) -> None:
    """Receive OTLP traces from any language, and offer their gaps as Prometheus metrics."""
    require_extra("serve", "grpc", "prometheus_client", "sqlalchemy", "starlette", "uvicorn")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its core logs what we then say more plainly
    from otel_gap.receiver.server import serve
    from otel_gap.receiver.settings import ExportTarget, ServeSettings, Tls
    from otel_gap.report.links import check_trace_url

    if trace_url is not None:
        check_trace_url(trace_url)
    if bool(tls_cert) != bool(tls_key):
        raise InputError("give both --tls-cert and --tls-key")
    if export_header and export_to is None:
        raise InputError("--export-header is for --export-to: give that too")
    settings = ServeSettings(
        host=host,
        http_port=http_port,
        grpc_port=grpc_port,
        token=_token(token_file),
        tls=Tls(certificate=tls_cert, key=tls_key) if tls_cert and tls_key else None,
        quiet=parse_duration(quiet_after),
        max_wait=parse_duration(max_wait),
        max_held_bytes=max_memory << 20,
        max_request_bytes=max_request << 20,
        min_gap=parse_duration(min_gap),
        ignore=tuple(ignore or ()),
        trace_url=trace_url,
        store=store,
        keep=parse_duration(keep),
        export=None if export_to is None else ExportTarget.of(export_to, _headers(export_header)),
        labels=tuple(dict.fromkeys(label or ())),
        cors_origins=tuple(map(_origin, cors_origin or ())),
    )
    if settings.keep < 1:
        raise InputError(f"--keep ({keep}) must be at least 1s")
    if settings.max_wait < settings.quiet:
        raise InputError(f"--max-wait ({max_wait}) must be at least --quiet-after ({quiet_after})")
    if settings.token is None and host not in ("127.0.0.1", "::1", "localhost"):
        warn([f"anyone who reaches {host} can send spans and read the report: set {_TOKEN_VARIABLE}"])
    if analysis := serve(settings, lambda line: print(line, file=sys.stderr, flush=True)):
        write_result(str(analysis))


def _headers(given: list[str] | None) -> dict[str, str]:
    """The variable has the form of OTEL_EXPORTER_OTLP_HEADERS."""
    items = [item for item in os.environ.get(_HEADERS_VARIABLE, "").split(",") if item.strip()]
    if not all("=" in item for item in items):
        raise InputError(f"{_HEADERS_VARIABLE} takes NAME=VALUE,NAME=VALUE")
    pairs = (item.split("=", 1) for item in items)
    headers = {name.strip(): unquote(value).strip() for name, value in pairs}
    return headers | options.parse_headers(given, "--export-header")


def _origin(text: str) -> str:
    origin = text.strip().lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^\s/?#]+", origin):
        raise InputError(
            f"--cors-origin takes a scheme and a host, such as https://shop.example.com, not {text!r}"
        )
    return origin


def _token(path: Path | None) -> str | None:
    try:
        token = path.read_text(encoding="utf-8-sig") if path else os.environ.get(_TOKEN_VARIABLE)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"cannot read the token from {path}: {getattr(error, 'strerror', 'not UTF-8')}"
        ) from None
    if token is None:
        return None
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InputError(f"the token in {path or _TOKEN_VARIABLE} must be one line of ASCII, and not empty")
    return token
