"""`otel-gap analyze`: find the gaps in exported traces, and write a report."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from otel_gap.cli import options
from otel_gap.cli.output import progress_line, refuse_to_overwrite, warn, write_result
from otel_gap.conventions import DEFAULT_MIN_GAP
from otel_gap.durations import format_ms, parse_duration
from otel_gap.report.links import check_trace_url
from otel_gap.sources.options import ReadOptions

GAP_TOO_LONG = 1


class ReportFormat(StrEnum):
    """The choices of `--format`."""

    TEXT = "text"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def command(
    sources: options.Sources,
    min_gap: options.MinGap = DEFAULT_MIN_GAP,
    baseline: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="Rank by growth over this earlier export.")
    ] = None,
    output_format: Annotated[
        ReportFormat, typer.Option("--format", help="What to write.")
    ] = ReportFormat.TEXT,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write here, not to standard output.")
    ] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many findings the text shows.")] = 10,
    trace_url: Annotated[
        str | None,
        typer.Option(
            metavar="URL", help="In HTML and CSV, link each trace to this address, which holds {trace_id}."
        ),
    ] = None,
    fail_over: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="Exit with 1 if a gap is longer; with --baseline, only one that is new or worse.",
        ),
    ] = None,
    service: options.Services = None,
    span: options.SpanNames = None,
    trace: options.TraceIds = None,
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
    """Find the hidden time in exported traces, and name its causes.

    For a JVM service, give its flight recording as one more SOURCE.
    """
    from otel_gap.analysis.gate import over_limit
    from otel_gap.api import analyze

    limit_ms = None if fail_over is None else parse_duration(fail_over) * 1000
    if trace_url is not None:
        check_trace_url(trace_url)
        if output_format not in (ReportFormat.HTML, ReportFormat.CSV):
            warn([f"--trace-url has no effect on --format {output_format}"])
    refuse_to_overwrite(output, [*sources, *(baseline or ())])
    with progress_line() as progress:
        analysis = analyze(
            sources,
            min_gap=min_gap,
            baseline=baseline,
            service=service,
            span=span,
            trace=trace,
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
    result = analysis._result
    refuse_to_overwrite(output, [*result.sources, *(result.baseline.sources if result.baseline else ())])
    warn(result.warnings)
    write_result(analysis.report(output_format, top=top, trace_url=trace_url), output)
    if limit_ms is None:
        return
    if limit_ms < result.selection.min_gap_ns / 1e6:
        warn([f"--fail-over {fail_over} cannot see gaps shorter than --min-gap {min_gap}"])
    if failing := over_limit(result.findings, limit_ms):
        longest = format_ms(max(finding.max_ms or 0 for finding in failing))
        warn([f"{len(failing)} finding(s) have a gap longer than {fail_over}; the longest is {longest}"])
        raise typer.Exit(GAP_TOO_LONG)
