"""A span table with a JSON object for each row, such as ClickHouse's `JSONEachRow`."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Raw
from msgspec.json import Decoder, Encoder

from otel_gap.sources import arrays
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BAD_JSON, BATCH_ROWS, MAX_REGULAR_BYTES, DecodedSpans, Document
from otel_gap.sources.tables.layout import is_row, match_columns
from otel_gap.sources.tables.table import Table

Row = dict[str, Any]
Keys = tuple[str, ...]
_MAIN_FIELDS = ("trace_id", "span_id", "parent_id", "start", "name", "service", "kind")

# Fractions stay as they are written, since a float cannot hold a time to the nanosecond.
_rows = Decoder(Row, float_hook=Raw).decode_lines
_encode = Encoder().encode


def _cells(rows: list[Row], name: str) -> pa.Array:
    values = [row.get(name) for row in rows]
    return arrays.texts([v if type(v) is str else "" if v is None else _encode(v).decode() for v in values])


def _main_columns(keys: Keys, options: ReadOptions) -> tuple[str | None, ...]:
    found = match_columns(keys, options)
    return (*map(found.get, _MAIN_FIELDS), found.get("end") or found.get("duration"))


class _Builder:
    """Collects rows, and decodes them a batch at a time."""

    def __init__(self, decoded: DecodedSpans) -> None:
        self._decoded = decoded
        self._rows: list[Row] = []
        self._places: list[int] = []
        self.is_row = lru_cache(256)(partial(is_row, options=decoded.options))
        self._main_columns = lru_cache(256)(partial(_main_columns, options=decoded.options))

    def append(self, rows: list[Row]) -> None:
        self._rows += rows
        self._places += [self._decoded.place] * len(rows)
        if len(self._rows) >= BATCH_ROWS:
            self.flush()

    def flush(self) -> None:
        rows, places, self._rows, self._places = self._rows, self._places, [], []
        shapes = list(map(tuple, rows))
        layouts = {keys: self._main_columns(keys) for keys in dict.fromkeys(shapes)}
        if all(len(set(names) - {None}) <= 1 for names in zip(*layouts.values(), strict=True)):
            self._decode(rows, places, layouts)
            return
        tables = defaultdict(list)  # of several exports, which name a field differently
        for number, keys in enumerate(shapes):
            tables[layouts[keys]].append(number)
        for numbers in tables.values():
            self._decode(
                [rows[n] for n in numbers], [places[n] for n in numbers], (shapes[n] for n in numbers)
            )

    def _decode(self, rows: list[Row], places: list[int], shapes: Iterable[Keys]) -> None:
        if rows:
            names = list(dict.fromkeys(chain.from_iterable(shapes)))
            table = Table(names, self._decoded.options, may_lack_columns=True)
            batch = pa.RecordBatch.from_arrays([_cells(rows, name) for name in table.needed], table.needed)
            found = table.decode(batch, np.array(places))
            self._decoded.batches += found.batches
            self._decoded.skipped.extend(found.skipped)
            self._decoded.warnings |= found.warnings


def _rows_in(found: Row) -> list[Row]:
    """The row itself, or the rows of a table that is a list or a map for each column, as pandas writes it."""
    first = next(iter(found.values()), None)
    if not isinstance(first, list | dict) or any(type(each) is not type(first) for each in found.values()):
        return [found]
    columns = {name: each if type(each) is dict else dict(enumerate(each)) for name, each in found.items()}
    index = dict.fromkeys(key for cells in columns.values() for key in cells)
    if len(index) * len(columns) > 2 * sum(map(len, columns.values())):  # they are no one table's
        return [found]
    return [{name: cells.get(key) for name, cells in columns.items()} for key in index]


def add(rows: list[Row], decoded: DecodedSpans) -> None:
    decoded.builder(_Builder).append(rows)


def read_regular(text: Document, decoded: DecodedSpans) -> bool:
    builder = decoded.builder(_Builder)
    try:
        rows = _rows(text) if len(text) <= MAX_REGULAR_BYTES else []
    except BAD_JSON:
        return False
    is_table = bool(rows) and all(map(builder.is_row, set(map(tuple, rows))))
    if is_table and isinstance(next(iter(rows[0].values())), list | dict):
        rows = [row for found in rows for row in _rows_in(found)]
    builder.append(rows if is_table else [])
    return is_table


def read(document: Document, decoded: DecodedSpans) -> None:
    add([row for found in _rows(document) for row in _rows_in(found)], decoded)
