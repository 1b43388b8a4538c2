"""`otel-gap convert`: write the spans of any source as one Parquet file."""

from pathlib import Path
from typing import Annotated

import typer

from otel_gap.cli import options
from otel_gap.cli.output import progress_line, refuse_to_overwrite, warn, write_result
from otel_gap.report.terminal import printable
from otel_gap.sources.options import ReadLog, ReadOptions


def command(
    sources: options.Sources,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The Parquet file to write.", show_default=False)
    ],
    input_format: options.InputFormat = None,
    column: options.Columns = None,
    time_unit: options.TimeUnit = None,
    header: options.Headers = None,
    trace: options.TraceIds = None,
    service: options.Services = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: options.Limit = ReadOptions.limit,
) -> None:
    """Write the spans as one Parquet file, which is small and quick to analyse again."""
    from otel_gap.durations import parse_time
    from otel_gap.sources import reader
    from otel_gap.sources.formats import parquet

    refuse_to_overwrite(output, reader.files_of(sources))
    if (trace or service or since or until) and not all(map(reader.is_url, sources)):
        warn(["--trace, --service, --since and --until query a backend; files are converted whole"])
    read_options = ReadOptions(
        input_format=input_format,
        columns=options.parse_columns(column),
        time_unit=time_unit,
        headers=options.parse_headers(header),
        trace_ids=trace or (),
        services=service or (),
        since_ns=parse_time(since),
        until_ns=parse_time(until),
        limit=limit,
    )
    with progress_line() as progress:
        log = ReadLog(on_progress=lambda done, total: progress(f"Reading: {done // 10**6:,} MB"))
        spans = parquet.write(reader.read(sources, read_options, log), output)
    warn(log.warnings)
    write_result(f"wrote {spans:,} span{'s' * (spans != 1)} to {printable(str(output))}\n")
