"""A span table as delimited text, perhaps under a title."""

import csv
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from otel_gap.sources import limits, streams, text
from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BATCH_ROWS, Harvest
from otel_gap.sources.streams import Stream
from otel_gap.sources.table_layout import match_columns
from otel_gap.sources.tables import Table

_DELIMITERS = ",;\t|"
_TITLE_LINES = 30


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    line: int
    end: int  # in bytes


def find_header(head: bytes, options: ReadOptions) -> Header | None:
    """The first line that names a span table's columns or, failing that, one that looks like any table's."""
    candidates, end = [], 0
    for number, line in enumerate(head.splitlines(keepends=True)[:_TITLE_LINES], 1):
        end += len(line)
        if b"{" in line or len(line) > csv.field_size_limit():
            break
        for delimiter in _DELIMITERS:
            row = next(
                csv.reader([line.decode(errors="replace")], delimiter=delimiter, skipinitialspace=True), []
            )
            if len(row) >= 4:
                names = [name.strip() for name in row]
                candidates.append((len(match_columns(names, options)), Header(names, delimiter, number, end)))
    known, header = max(candidates, key=lambda candidate: candidate[0], default=(0, None))
    if known >= 3 or (header and (options.input_format or (known and not text.has_trace_keys(head)))):
        return header
    if options.input_format:
        raise NotTraces("it has no header row that names a span table's columns")
    # With no name that is known, only rows of one width tell a table from a log.
    rows = [line for line in head.splitlines()[:5] if line]
    if header and len(rows) > 1 and len({line.count(header.delimiter.encode()) for line in rows}) == 1:
        return None if text.has_trace_keys(head) else header
    return None


def read(stream: Stream, header: Header, options: ReadOptions) -> Iterator[Harvest]:
    table = Table(header.names, options)
    stream.read(header.end)
    body = streams.transcoded(stream, "utf-8")
    yield Harvest(place=header.line, recognised=True)
    if not body.head.strip():
        return
    ragged = Harvest()

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip():
            reason = f"it has {row.actual_columns} cells, not {row.expected_columns}"
            ragged.skipped.add(header.line + (row.number or 0), reason)
        return "skip"

    rows = 0
    try:
        for batch in pyarrow.csv.open_csv(
            body,
            pyarrow.csv.ReadOptions(
                column_names=header.names, use_threads=False, block_size=limits.CSV_ROW_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=table.needed, column_types=dict.fromkeys(table.needed, pa.string())
            ),
        ):
            rows += len(batch)
            for start in range(0, len(batch), BATCH_ROWS):
                yield table.harvest(batch.slice(start, BATCH_ROWS))
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            limit = limits.CSV_ROW_BYTES // limits.MIB
            raise Unreadable(
                f"a row is longer than the limit of {limit} MiB, or a quote is never closed"
            ) from None
        raise Unreadable(f"it is not valid CSV: {error}") from None
    # Arrow numbers these from the top, and the reader counts on from the last harvest.
    ragged.skipped.first = [(place - header.line - rows, reason) for place, reason in ragged.skipped.first]
    yield ragged
