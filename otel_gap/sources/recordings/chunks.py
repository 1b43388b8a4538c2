"""Splits a recording into its chunks, and finds the events and constants of each.

A chunk is a header and then events, each of which begins with its size and type. Type 0 is the metadata. Type
1 is a checkpoint, which adds to the pools of constants. Events are found from the front, and not by the
header's offsets, so that a chunk which is cut off gives what it holds.
"""

import struct
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_gap.sources import limits
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.recordings import MAGIC
from otel_gap.sources.recordings.values import (
    DAMAGE,
    Constant,
    Damaged,
    read_count,
    read_metadata,
    read_varint,
    read_varints,
    signed,
)
from otel_gap.sources.streams import Stream

_HEADER = struct.Struct(">4sHHqqqqqqqB3x")
_METADATA, _CHECKPOINT = 0, 1
_FLUSH = 1  # the flag of a checkpoint before which every thread's events were written
_LATEST_NS = 2**62
_CUT_OFF = "it is cut off or damaged, and was read as far as it goes"


class ChunkHeader(NamedTuple):
    """The fixed bytes at the start of a chunk."""

    magic: bytes
    major: int
    minor: int
    size: int
    checkpoint_at: int
    metadata_at: int
    start_ns: int
    duration_ns: int
    start_ticks: int
    ticks_per_second: int
    generation: int  # 0 once the JVM has finished the chunk


def read_chunks(stream: Stream, warn: Callable[[str], None]) -> Iterator["RawChunk"]:
    while head := stream.read(_HEADER.size):
        if len(head) < _HEADER.size or not head.startswith(MAGIC):
            warn(_CUT_OFF)
            return
        header = ChunkHeader(*_HEADER.unpack(head))
        if header.major != 2:
            raise Unreadable(
                f"it is a flight recording of format {header.major}.{header.minor}; "
                "only format 2, of JDK 11 and later, can be read"
            )
        if header.size > limits.RECORD_BYTES:
            raise Unreadable(
                f"a chunk of it is damaged, or larger than the limit of {limits.RECORD_BYTES >> 20:,} MiB"
            )
        # A JVM that was killed may not have written the size yet.
        has_size = header.size > _HEADER.size
        data = head + stream.read((header.size if has_size else limits.RECORD_BYTES) - _HEADER.size)
        try:
            chunk = RawChunk(header, data)
        except DAMAGE:
            warn(_CUT_OFF)
            continue
        if not chunk.is_whole:
            warn(_CUT_OFF)
        yield chunk


class RawChunk:
    """One chunk of a recording, whose events are decoded when they are asked for."""

    def __init__(self, header: ChunkHeader, data: bytes) -> None:
        times = (header.start_ns, header.duration_ns, header.start_ns + header.duration_ns)
        if header.ticks_per_second <= 0 or not all(0 <= time < _LATEST_NS for time in times):
            raise Damaged("its clock is wrong")
        self.header, self.data = header, data
        self._bytes = np.frombuffer(data, np.uint8)
        self._starts, reached = event_starts(data)
        self._bodies = self._starts.copy()
        read_varints(self._bytes, self._bodies)
        self._type_ids = read_varints(self._bytes, self._bodies)
        self.is_whole = reached == header.size and not header.generation
        self.types = read_metadata(data, int(self._starts[self._type_ids == _METADATA][-1]))
        self.pools: dict[str, dict[int, slice]] = defaultdict(dict)  # where each constant lies
        self._constants: dict[Constant, Any] = {}
        flushed = self._read_checkpoints()
        self.end_ns = header.start_ns + header.duration_ns
        if not self.is_whole:
            self.end_ns = max(header.start_ns, int(self.to_ns(np.array([flushed]))[0]))

    def _read_checkpoints(self) -> int:
        """Returns the ticks of the last flush."""
        data, flushed = self.data, self.header.start_ticks
        skippers: dict[str, Callable[[bytes, int], int]] = {}
        checkpoints = self._type_ids == _CHECKPOINT
        ends = np.append(self._starts[1:], len(data))[checkpoints]
        for at, end in zip(self._bodies[checkpoints].tolist(), ends.tolist(), strict=True):
            try:
                ticks, at = read_varint(data, at)
                for _ in range(2):  # its duration, and the way to the one before
                    _, at = read_varint(data, at)
                flags = data[at]
                pools, at = read_count(data, at + 1)
                for _ in range(pools):
                    type_id, at = read_varint(data, at)
                    name = self.types.names[type_id]
                    count, at = read_count(data, at)
                    if count and name not in skippers:
                        skippers[name] = self.types.skipper(name)
                    pool = self.pools[name]
                    for _ in range(count):
                        key, start = read_varint(data, at)
                        if (at := skippers[name](data, start)) > end:
                            raise Damaged("a constant is longer than its checkpoint")
                        pool.setdefault(signed(key), slice(start, at))
            except DAMAGE:
                self.is_whole = False
                break
            # In JDK 11 this flag is on every checkpoint, and promises nothing.
            if flags & _FLUSH and self.header.minor:
                flushed = signed(ticks)
        return flushed

    def to_ns(self, ticks: NDArray[np.int64]) -> NDArray[np.int64]:
        """As epoch nanoseconds."""
        since = (ticks - self.header.start_ticks) * (1e9 / self.header.ticks_per_second)
        start = self.header.start_ns
        ns: NDArray[np.int64] = start + np.clip(since, -start, _LATEST_NS - start).astype(np.int64)
        return ns

    def _bodies_of(self, event: str) -> NDArray[np.int64]:
        bodies: NDArray[np.int64] = self._bodies[self._type_ids == self.types.ids.get(event, -1)]
        return bodies

    def records(self, event: str) -> Iterator[dict[str, Any]]:
        """Each event of a type, with all its fields."""
        reached = 0
        for at in self._bodies_of(event).tolist():
            if at < reached:
                raise Damaged("an event is longer than it says")
            record, reached = self.types.reader(event)(self.data, at)
            if not isinstance(record, dict):
                raise Damaged("an event has no fields")
            yield record

    def columns(self, event: str) -> dict[str, NDArray[np.int64]]:
        """The leading whole numbers and constants' keys of each event of a type. Quicker than `records`."""
        at, columns = self._bodies_of(event), {}
        for field in self.types.fields.get(event, ())[:16]:
            if not field.is_varint:
                break
            columns[field.name] = read_varints(self._bytes, at)
        return columns

    def resolve(self, value: Any) -> Any:
        """What a `Constant` stands for, or None if it is missing. Any other value is returned as it is."""
        if not isinstance(value, Constant):
            return value
        if value not in self._constants:
            place = self.pools[value.type].get(value.key)
            self._constants[value] = place and self.types.reader(value.type)(self.data, place.start)[0]
        return self._constants[value]

    def follow(self, value: Any, *path: str) -> Any:
        """A field of a field of a value; None where the way ends."""
        for name in path:
            value = self.resolve(value)
            value = value.get(name) if isinstance(value, dict) else None
        return self.resolve(value)


def event_starts(data: bytes) -> tuple[NDArray[np.int64], int]:
    """Where each whole event begins, and where the last of them ends."""
    starts, at, end = array("q"), _HEADER.size, len(data)
    while at < end:
        if (size := data[at]) >= 0x80:
            try:
                size = read_varint(data, at)[0]
            except IndexError:
                break
        if size < 2 or at + size > end:
            break
        starts.append(at)
        at += size
    return np.array(starts, np.int64), at
