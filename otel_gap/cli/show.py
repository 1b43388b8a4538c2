"""`otel-gap show`: draw one trace's waterfall in the terminal."""

from typing import Annotated

import typer

from otel_gap.cli import options
from otel_gap.cli.output import progress_line, warn, write_result
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.sources.options import ReadOptions


def command(
    sources: options.Sources,
    trace: Annotated[
        str | None, typer.Option(metavar="ID", help="This trace, not the one with the longest gap.")
    ] = None,
    every_span: Annotated[
        bool, typer.Option("--all", help="A row for every span, however repeated or small.")
    ] = False,
    min_gap: options.MinGap = DEFAULT_MIN_GAP,
    service: options.Services = None,
    span: options.SpanNames = None,
    since: options.Since = None,
    until: options.Until = None,
    ignore: options.Ignore = None,
    input_format: options.InputFormat = None,
    column: options.Columns = None,
    time_unit: options.TimeUnit = None,
    header: options.Headers = None,
    limit: options.Limit = ReadOptions.limit,
    profile: options.Profiles = None,
) -> None:
    """Draw one trace's waterfall, with a row for each gap."""
    from otel_gap.api import analyze
    from otel_gap.report.waterfall.endpoint_notes import endpoint_notes
    from otel_gap.report.waterfall.text import render_waterfall
    from otel_gap.sources.reader import is_url

    # A backend is asked for the one trace. Files are read whole: a handoff's consumer can be in another.
    from_backend = any(map(is_url, sources))
    with progress_line() as progress:
        analysis = analyze(
            sources,
            min_gap=min_gap,
            service=service,
            span=span,
            trace=trace if from_backend else None,
            since=since,
            until=until,
            ignore=ignore,
            input_format=input_format,
            columns=options.parse_columns(column),
            time_unit=time_unit,
            headers=options.parse_headers(header),
            limit=limit,
            profile=options.parse_profiles(profile),
            progress=progress,
        )
    warn(analysis.warnings)
    shown = analysis._trace(trace)
    context = list(endpoint_notes(shown, analysis._result))
    write_result(render_waterfall(shown, folded=not every_span, context=context))
