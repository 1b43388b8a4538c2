"""A summary of analysed traces that can be added to another, whatever its time or receiver.

Both of its tables name a row by a `series`: the name of a measure, followed by the texts that it is kept by.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Floats, Ints, group_rows, run_starts, sort_by
from otel_gap.analysis.columns import KEY_SEPARATOR, Labels, joined, joint_key, to_numpy, whole
from otel_gap.span_table import LABEL

NS_PER_MINUTE = 60 * 10**9
COURSE_BAND = -1  # marks the rows that keep a finer time than the rest
MAX_ROWS = 1_000_000  # of either table; a thousand busy findings take a tenth of that
TRIMMED = "trimmed"  # the series that counts the rows that were left out for that

_PLACE = [("minute", pa.int32()), ("series", LABEL), ("band", pa.int16())]
MEASURES = pa.schema([*_PLACE, ("count", pa.int64()), ("ms", pa.float64())])  # rows in one place add up
# Of the rows in one place, the `keep` with the highest `rank` stay.
RECORDS = pa.schema([*_PLACE, ("keep", pa.int8()), ("rank", pa.float64()), ("text", LABEL)])
_NULL = "\0"  # as `joint_key` writes it
_MAX_PIECES, _MIN_HOLE_MINUTES = 8, 60
_IPC = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


@dataclass(frozen=True)
class Summary:
    """The counts and records of some analysed traces, by minute."""

    measures: pa.Table
    records: pa.Table

    @classmethod
    def sum_of(cls, summaries: Sequence["Summary"], minutes: int = 1, course_minutes: int = 1) -> Self:
        """With each time rounded down to so many minutes."""
        measures = joined([each.measures for each in summaries] or [MEASURES.empty_table()])
        records = joined([each.records for each in summaries] or [RECORDS.empty_table()])
        measures, records = (_rounded(table, minutes, course_minutes) for table in (measures, records))
        return cls(_pruned(_summed(measures)), _pruned(_best(records)))

    @property
    def size(self) -> int:
        return int(self.measures.get_total_buffer_size() + self.records.get_total_buffer_size())

    @property
    def minutes(self) -> Ints:
        """Those that it has anything of, in order."""
        both = pa.chunked_array([*self.measures["minute"].chunks, *self.records["minute"].chunks], pa.int32())
        return np.sort(to_numpy(pc.unique(both)))

    def during(self, ranges: Iterable[tuple[int, int]]) -> Self:
        """Each range is a first minute and the one after the last."""
        ranges, tables = list(ranges), []
        for table in (self.measures, self.records):
            minute, kept = to_numpy(table["minute"]), np.zeros(len(table), dtype=bool)
            for first, stop in ranges:
                kept |= (minute >= first) & (minute < stop)
            tables.append(table if kept.all() else table.filter(kept))
        return type(self)(*tables)

    def pieces(self) -> list[Self]:
        """Cut where it has nothing for long, so that one wrong clock does not make every query read it."""
        minutes = self.minutes
        holes = np.diff(minutes)
        cuts = [at for at in np.argsort(-holes)[: _MAX_PIECES - 1] if holes[at] > _MIN_HOLE_MINUTES]
        if not cuts:
            return [self] if len(minutes) else []
        edges = [minutes[0], *sorted(minutes[at + 1] for at in cuts), minutes[-1] + 1]
        pieces = [self.during([each]) for each in pairwise(edges)]
        return [type(self)(_pruned(each.measures), _pruned(each.records)) for each in pieces]

    def trimmed(self) -> Self:
        """With only the rows that hold the most time, if there are too many."""
        tables = {"ms": self.measures, "rank": self.records}
        if not (excess := sum(max(len(table) - MAX_ROWS, 0) for table in tables.values())):
            return self
        measures, records = (
            _pruned(table.take(np.argsort(-np.abs(to_numpy(table[weight])))[:MAX_ROWS]))
            for weight, table in tables.items()
        )
        minutes = self.minutes
        note = measure_rows(TRIMMED, minutes, count=np.full(len(minutes), excess))
        return type(self)(joined([measures, note]), records)

    def encode(self) -> bytes:
        sink = pa.BufferOutputStream()
        for table in (self.measures, self.records):
            with pa.ipc.new_stream(sink, table.schema, options=_IPC) as stream:
                stream.write_table(table)
        return bytes(sink.getvalue())

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """Raises `ValueError` or `OSError` if it is damaged."""
        source = pa.BufferReader(data)
        return cls(*(pa.ipc.open_stream(source).read_all() for _ in range(2)))


def measure_rows(
    name: str, minute: Ints, *keys: Labels, band: Ints | int = 0, count: Ints | int = 1, ms: Floats | int = 0
) -> pa.Table:
    return _rows(MEASURES, name, minute, keys, band=band, count=count, ms=ms)


def record_rows(
    name: str,
    minute: Ints,
    *keys: Labels,
    rank: Floats,
    text: Labels,
    band: Ints | int = 0,
    keep: int = 1,
) -> pa.Table:
    return _rows(RECORDS, name, minute, keys, band=band, keep=keep, rank=rank, text=text)


def _rows(schema: pa.Schema, name: str, minute: Ints, keys: Sequence[Labels], **values: Any) -> pa.Table:
    if not (size := len(minute)):
        return schema.empty_table()
    series = joint_key(Labels(np.zeros(size, np.int32), [name]), *map(_splittable, keys))
    values |= {"minute": minute, "series": series}
    return pa.table(
        [
            value.to_arrow()
            if isinstance(value := values[field.name], Labels)
            else np.broadcast_to(value, size).astype(field.type.to_pandas_dtype())
            for field in schema
        ],
        schema=schema,
    )


def _splittable(key: Labels) -> Labels:
    if not len(key.texts):
        return key
    texts = pc.replace_substring(key.texts, KEY_SEPARATOR, "\N{SYMBOL FOR UNIT SEPARATOR}")
    return Labels(key.codes, pc.replace_substring(texts, _NULL, "\N{SYMBOL FOR NULL}"))


class SeriesReader:
    """Takes one table of a summary apart again."""

    def __init__(self, table: pa.Table) -> None:
        series = whole(table["series"])
        self._table, self._codes = table, to_numpy(series.indices)
        self._parts = pc.split_pattern(series.dictionary, KEY_SEPARATOR)
        self._name = Labels.of(pc.list_element(self._parts, 0))

    def rows(self, name: str, *keys: str) -> pa.Table:
        """The rows of one measure, with a column for each of its keys."""
        is_named = self._name.is_in(name)
        chosen = np.flatnonzero(is_named[self._codes])
        table, parts = self._table.take(chosen), self._parts.filter(is_named)
        series = (np.cumsum(is_named) - 1)[self._codes[chosen]]
        for place, key in enumerate(keys, 1):
            labels = Labels.of(pc.list_element(parts, place))
            table = table.append_column(key, labels.only(~labels.is_in(_NULL)).at(series).to_arrow())
        return table


def _rounded(table: pa.Table, minutes: int, course_minutes: int) -> pa.Table:
    if minutes == 1:
        return table
    minute = to_numpy(table["minute"])
    is_course = to_numpy(table["band"]) == COURSE_BAND
    rounded = minute // minutes * minutes
    rounded[is_course] = minute[is_course] // course_minutes * course_minutes
    return table.set_column(0, "minute", pa.array(rounded))


def _places(table: pa.Table) -> tuple[Ints, Ints]:
    minute, series = to_numpy(table["minute"]), to_numpy(whole(table["series"]).indices)
    band = to_numpy(table["band"]).astype(np.int32)
    is_course = band == COURSE_BAND
    if len(minute) and not minute[~is_course].any():
        # Only courses have times, so one key serves for both, and is small enough to count rather than sort.
        slots = pa.array(minute[is_course]).dictionary_encode()
        band[is_course] = to_numpy(slots.indices)
        return group_rows(series, band)
    return group_rows(series, minute - minute.min(initial=0), band)


def _summed(measures: pa.Table) -> pa.Table:
    place, member = _places(measures)
    count, ms = (np.bincount(place, to_numpy(measures[name]), len(member)) for name in ("count", "ms"))
    places = measures.select(range(len(_PLACE))).take(member)
    return pa.table([*places.columns, count.astype(np.int64), ms.astype(float)], schema=MEASURES)


def _best(records: pa.Table) -> pa.Table:
    place, _ = _places(records)
    order = np.argsort(-to_numpy(records["rank"]))
    order = order[sort_by(place[order])]
    row = np.arange(len(order))
    better = row - np.maximum.accumulate(np.where(run_starts(place[order]), row, 0))
    return records.take(order[better < to_numpy(records["keep"])[order]])


def _pruned(table: pa.Table) -> pa.Table:
    """With no text in its dictionaries that no row uses."""
    columns = [
        Labels(to_numpy(each.indices), each.dictionary).to_arrow() if each.type == LABEL else each
        for each in map(whole, table.columns)
    ]
    return pa.table(columns, schema=table.schema)
