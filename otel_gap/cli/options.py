"""The options that every command with a SOURCE shares."""

from typing import Annotated

import typer

from otel_gap.errors import InputError

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...",
        help="Files, folders, globs, - for standard input, s3://BUCKET/PREFIX, or a backend's URL.",
        show_default=False,
    ),
]
MinGap = Annotated[str, typer.Option(metavar="DURATION", help="The shortest stretch that counts as a gap.")]
InputFormat = Annotated[
    str | None,
    typer.Option(metavar="FORMAT", help="The sources' format, instead of what their content shows."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="FIELD=COLUMN", help="Map a table's column, as in service=PodName."),
]
TimeUnit = Annotated[
    str | None, typer.Option(metavar="UNIT", help="The unit of a table's numeric times: s, ms, us or ns.")
]
Headers = Annotated[
    list[str] | None, typer.Option("--header", metavar="'NAME: VALUE'", help="An HTTP header for a backend.")
]
TraceIds = Annotated[list[str] | None, typer.Option("--trace", metavar="ID", help="Only this trace.")]
Services = Annotated[list[str] | None, typer.Option("--service", metavar="GLOB", help="Only this service.")]
SpanNames = Annotated[
    list[str] | None, typer.Option("--span", metavar="GLOB", help="Only the gaps of spans with this name.")
]
Since = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="From this ISO time (UTC by default), or this long ago: 2h."),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, given like --since.")]
Ignore = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[FIELD=]GLOB",
        help="Leave out gaps that are by design, by span name or by service, namespace, environment, after, "
        "before, within, peer, position, cause or detail.",
    ),
]
Profiles = Annotated[
    list[str] | None,
    typer.Option(
        "--profile",
        metavar="SERVICE=FILE",
        help="A JVM's flight recording, or a folder of them, and the service or instance whose it is.",
    ),
]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="The most traces to ask a backend for.")]


def parse_columns(items: list[str] | None) -> dict[str, str]:
    return _pairs(items, "=", "--column takes FIELD=COLUMN, as in service=PodName")


def parse_headers(items: list[str] | None, flag: str = "--header") -> dict[str, str]:
    return _pairs(items, ":", f"{flag} takes 'NAME: VALUE'")


def parse_profiles(items: list[str] | None) -> dict[str, list[str]]:
    profiles: dict[str, list[str]] = {}
    for item in items or ():
        for name, path in _pairs([item], "=", "--profile takes SERVICE=FILE, as in shop=shop.jfr").items():
            profiles.setdefault(name, []).append(path)
    return profiles


def _pairs(items: list[str] | None, separator: str, usage: str) -> dict[str, str]:
    parts = [item.partition(separator) for item in items or ()]
    if not all(name.strip() and value.strip() for name, _, value in parts):
        raise InputError(usage)  # without the item, which may be a secret
    return {name.strip(): value.strip() for name, _, value in parts}
