"""A span table as delimited text, perhaps under a title."""

import csv
import pickle
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from otel_gap.sources import arrays, json_text, limits, logs
from otel_gap.sources.detection import OpenSource
from otel_gap.sources.limits import MIB, NotTraces, Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import DecodedSpans, Skipped
from otel_gap.sources.streams import Stream
from otel_gap.sources.tables.layout import match_columns
from otel_gap.sources.tables.table import Table

PLACE = "row"
_DELIMITERS = ",;\t|"
_TITLE_LINES = 30
_JSON = re.compile(rb'\{\s*(?:"|$)')


class CsvHeader(NamedTuple):
    """The row of column names, with the delimiter that it shows."""

    names: list[str]
    delimiter: str
    line: int
    end: int  # in bytes
    is_padded: bool  # with a space after each delimiter


class _Rows(NamedTuple):
    """The parsed rows of one block, with their places and the ones that were skipped."""

    batch: pa.RecordBatch
    places: NDArray[Any]  # of the batch's rows in their block
    skipped: Skipped
    total: int


def _find_header(head: bytes, options: ReadOptions) -> CsvHeader | None:
    """The first line that names a span table's columns or, failing that, one that looks like any table's."""
    candidates, end = [], 0
    for number, line in enumerate(head.splitlines(keepends=True)[:_TITLE_LINES], 1):
        end += len(line)
        if _JSON.search(line) or len(line) > csv.field_size_limit():
            break
        text = line.decode(errors="replace").replace("\0", "")
        for delimiter in _DELIMITERS:
            row = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            if len(row) >= 4:
                header = CsvHeader(
                    [name.strip() for name in row], delimiter, number, end, f"{delimiter} " in text
                )
                candidates.append((len(match_columns(header.names, options)), header))
    known, best = max(candidates, key=lambda candidate: candidate[0], default=(0, None))
    if best and (options.input_format or (known >= 3 and "trace_id" in match_columns(best.names, options))):
        return best
    if options.input_format:
        raise NotTraces("it has no header row that names a span table's columns")
    if best is None or json_text.has_trace_keys(head) or logs.has_printed_spans(head):
        return None  # a program's log may begin with a table of its own
    # With no name that is known, only rows of one width tell a table from a log.
    rows = [line for line in head.splitlines()[:5] if line]
    is_even = len(rows) > 1 and len({line.count(best.delimiter.encode()) for line in rows}) == 1
    return best if known or is_even else None


def read(source: OpenSource) -> Iterator[DecodedSpans] | None:
    header = _find_header(source.stream.head, source.options)
    return _parts(source, header) if header else None


def _parts(source: OpenSource, header: CsvHeader) -> Iterator[DecodedSpans]:
    table = Table(header.names, source.options, has_semicolons=header.delimiter == ";")
    source.stream.read(header.end)
    yield DecodedSpans(place=header.line, recognised=True)
    blocks, decode = _blocks(source.stream, header), partial(_decode, header=header, table=table)
    with SpooledTemporaryFile(32 * MIB) as held:  # until a block shows how numbers and dates are written
        count = 0
        for count, block in enumerate(blocks, 1):  # noqa: B007 (it is used below)
            pickle.dump(block, held)
            if table.observe(_parse(block, header, table).batch):
                break
        held.seek(0)
        blocks = chain((pickle.load(held) for _ in range(count)), blocks)
        yield from map(decode, islice(blocks, 1))  # here, since it settles the units for the workers
        yield from source.pool.map(decode, blocks)


def _with_doubled_quotes(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Spark and MySQL put a backslash before a quote in a cell, which a cell of JSON gives away."""
    rest = b""
    for chunk in chunks:
        parts = (rest + chunk).split(b"\\\\")
        rest = b"\\" * parts[-1].endswith(b"\\")
        parts[-1] = parts[-1].removesuffix(rest)
        yield b"\\".join(part.replace(b'\\"', b'""') for part in parts)
    yield rest


def _blocks(stream: Stream, header: CsvHeader) -> Iterator[bytes]:
    """Whole rows, a few megabytes at a time."""
    delimiter = re.escape(header.delimiter.encode())
    cell = rb'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^%b\r\n]*+' % delimiter
    whole_rows = re.compile(rb"(?:%b(?:%b%b)*+(?:\r?\n|\r(?!\Z)))*+" % (cell, delimiter, cell))
    rest = b""
    has_escapes = re.search(rb'%b"[\[{]+\\"(?!")' % delimiter, stream.head)
    for chunk in _with_doubled_quotes(stream.chunks()) if has_escapes else stream.chunks():
        text = rest + chunk
        cut = (text.rfind(b"\n") + 1) or (text.rfind(b"\r", 0, -1) + 1)
        if text.count(b'"', 0, cut) % 2 and (match := whole_rows.match(text)):  # in a cell, or a stray one
            cut = match.end()
        rest = text[cut:]
        if len(rest) > limits.CSV_ROW_BYTES:
            limit = limits.CSV_ROW_BYTES // MIB
            raise Unreadable(f"a row is longer than the limit of {limit} MiB, or a quote is never closed")
        if cut:
            yield text[:cut]
    if rest.strip(b"\x1a\0"):
        yield rest


def _read_csv(text: bytes, header: CsvHeader, table: Table, uneven: list[Any]) -> pa.RecordBatch:
    """From memory and on this thread: Arrow's own thread can abort the process as it exits."""

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    wanted = [str(header.names.index(name)) for name in table.needed]
    rows = pyarrow.csv.read_csv(
        pa.BufferReader(text),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(text) + 1, column_names=list(map(str, range(len(header.names))))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
        ),
    )
    return pa.RecordBatch.from_arrays([column.combine_chunks() for column in rows.columns], table.needed)


def _parse(block: bytes, header: CsvHeader, table: Table) -> _Rows:
    if not block.isascii():
        block = block.decode(errors="replace").replace("\ufeff", "").encode()
    block = block.replace(b"\0", b"") or b"\n"  # the padding of a fixed-width column
    if header.is_padded:
        block = re.sub(rb'(?m)(^|%b) +"' % re.escape(header.delimiter.encode()), rb'\1"', block)
    uneven: list[Any] = []
    batch, skipped = _read_csv(block, header, table, uneven), Skipped()
    count = len(batch) + len(uneven)
    places = np.delete(np.arange(1, count + 1), [row.number - 1 for row in uneven])
    mended, width = {}, len(header.names)
    min_width = 1 + max(map(header.names.index, table.required))
    for row in uneven:
        extra, text = row.actual_columns - width, row.text.rstrip()
        is_torn = row.number == count and not block.endswith((b"\n", b"\r"))
        if extra > 0 and row.text.rstrip(" ").endswith(header.delimiter * extra):
            mended[row.number] = row.text.rstrip(" ")[:-extra]
        elif lines := len(text.encode().splitlines()[1:]):
            skipped.add(row.number, f"a stray quote joins it with the next {lines:,} line(s)", lines + 1)
        elif min_width <= row.actual_columns < width and not is_torn and not text.count('"') % 2:
            mended[row.number] = row.text + header.delimiter * -extra  # its last cells are empty
        elif text.strip(f"{header.delimiter} ") and not text.startswith(("#", "```")):
            skipped.add(row.number, f"it has {row.actual_columns} cells, not {width}")
    if mended:
        more = _read_csv("".join(f"{text}\n" for text in mended.values()).encode(), header, table, [])
        if len(more) == len(mended):
            places = np.concatenate([places, list(mended)])
            batch = pa.concat_batches([batch, more]).take(arrays.numbers(places.argsort()))
            places.sort()
        else:
            skipped.add(min(mended), f"it does not have {width} cells", len(mended))
    return _Rows(batch, places, skipped, count)


def _decode(block: bytes, header: CsvHeader, table: Table) -> DecodedSpans:
    rows = _parse(block, header, table)
    decoded = table.decode(rows.batch, rows.places)
    decoded.skipped.extend(rows.skipped)
    decoded.place = rows.total
    return decoded
