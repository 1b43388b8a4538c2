"""A span table as delimited text, perhaps under a title."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import BinaryIO, NamedTuple, cast

import pyarrow as pa

from otel_gap.sources import arrays, json_text, limits
from otel_gap.sources.detection import OpenSource
from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans
from otel_gap.sources.streams import Stream
from otel_gap.sources.tables.layout import match_columns
from otel_gap.sources.tables.table import Table

PLACE = "row"
_DELIMITERS = ",;\t|"
_TITLE_LINES = 30


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    line: int
    end: int  # in bytes


@dataclass(frozen=True)
class _BadRow:
    reason: str
    lines: int  # that are lost with it; none for a blank one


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
    if known >= 3 or (header and (options.input_format or (known and not json_text.has_trace_keys(head)))):
        return header
    if options.input_format:
        raise NotTraces("it has no header row that names a span table's columns")
    # With no name that is known, only rows of one width tell a table from a log.
    rows = [line for line in head.splitlines()[:5] if line]
    if header and len(rows) > 1 and len({line.count(header.delimiter.encode()) for line in rows}) == 1:
        return None if json_text.has_trace_keys(head) else header
    return None


def read(source: OpenSource) -> Iterator[DecodedSpans] | None:
    header = find_header(source.stream.head, source.options)
    return _parts(source.stream, header, source.options) if header else None


def _parts(stream: Stream, header: Header, options: ReadOptions) -> Iterator[DecodedSpans]:
    """With Python's reader: Arrow's reads ahead on a thread that can abort the process as it exits."""
    table = Table(header.names, options)
    places = [header.names.index(name) for name in table.needed]
    stream.read(header.end)
    yield DecodedSpans(place=header.line, recognised=True)
    rows = _rows(stream, header, itemgetter(*places))
    while batch := list(islice(rows, BATCH_ROWS)):
        blank = ("",) * len(places)
        cells = zip(*(blank if isinstance(row, _BadRow) else row for row in batch), strict=True)
        decoded = table.decode(pa.RecordBatch.from_arrays(list(map(arrays.texts, cells)), table.needed))
        for place, row in enumerate(batch, 1):
            if isinstance(row, _BadRow) and row.lines:
                decoded.skipped.add(place, row.reason, row.lines)
        yield decoded


def _rows(
    stream: Stream, header: Header, needed: Callable[[list[str]], tuple[str, ...]]
) -> Iterator[tuple[str, ...] | _BadRow]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.CSV_ROW_BYTES))
    reader = csv.reader(_lines(stream), delimiter=header.delimiter, skipinitialspace=True)
    width, lines_before = len(header.names), 0
    try:
        for row in reader:
            lines, lines_before = reader.line_num - lines_before, reader.line_num
            if len(row) == width:
                yield needed(row)
            elif lines > 1:
                yield _BadRow(f"a stray quote joins it with the next {lines - 1:,} line(s)", lines)
            else:
                yield _BadRow(f"it has {len(row)} cells, not {width}", int(any(map(str.strip, row))))
    except csv.Error:
        raise _too_long() from None


def _lines(stream: Stream) -> Iterator[str]:
    lines = io.TextIOWrapper(cast(BinaryIO, stream), "utf-8", "replace", newline="")
    while line := lines.readline(limits.CSV_ROW_BYTES + 1):
        if len(line) > limits.CSV_ROW_BYTES:
            raise _too_long()
        yield line.replace("\0", "")  # the padding of a fixed-width column


def _too_long() -> Unreadable:
    limit = limits.CSV_ROW_BYTES // limits.MIB
    return Unreadable(f"a row is longer than the limit of {limit} MiB, or a quote is never closed")
