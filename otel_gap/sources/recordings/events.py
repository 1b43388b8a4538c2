"""Keeps of each chunk what the analysis needs: waits, samples, the collector's pauses, and whose it is.

A recording also holds the JVM's arguments, system properties and environment. Of those, only the host's name
is read.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from sys import intern
from typing import Any

import numpy as np
from numpy.typing import NDArray

from otel_gap.recording import EVENTS, Chunk, Event, Jvm
from otel_gap.sources.recordings.chunks import RawChunk, read_chunks
from otel_gap.sources.recordings.values import DAMAGE, Constant, Reader
from otel_gap.sources.streams import Stream
from otel_gap.waits.model import Frame, Stack

_KINDS = {
    "jdk.ThreadPark": Event.PARK,
    "jdk.ThreadSleep": Event.SLEEP,
    "jdk.JavaMonitorEnter": Event.MONITOR_ENTER,
    "jdk.JavaMonitorWait": Event.MONITOR_WAIT,
    "jdk.SocketRead": Event.SOCKET,
    "jdk.SocketWrite": Event.SOCKET,
    "jdk.FileRead": Event.FILE,
    "jdk.FileWrite": Event.FILE,
    "jdk.FileForce": Event.FILE,
    "jdk.ZAllocationStall": Event.ALLOCATION_STALL,
    "jdk.ExecutionSample": Event.JAVA_SAMPLE,
    "jdk.NativeMethodSample": Event.NATIVE_SAMPLE,
}
_MAIN_WAITS = ("jdk.ThreadPark", "jdk.ThreadSleep", "jdk.JavaMonitorEnter", "jdk.JavaMonitorWait")
_PAUSE = "jdk.GCPhasePause"
_THREAD, _CLASS, _METHOD, _STACK = (
    "java.lang.Thread",
    "java.lang.Class",
    "jdk.types.Method",
    "jdk.types.StackTrace",
)
_HOST_VARIABLES = ("HOSTNAME", "COMPUTERNAME")
_PERIOD = re.compile(r"(\d{1,9}) ?(ns|us|ms|s|m|h)")
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_DEFAULT_PERIOD_NS = 20 * 10**6  # which is also the default threshold
_MAX_NAME = 500  # characters
_MAX_FRAMES = 2048  # the JVM's own limit

Settings = dict[
    tuple[str | None, str | None], set[str | None]
]  # by event and setting, the values that it had


def read_recording(stream: Stream, source: str, warn: Callable[[str], None]) -> Iterator[Chunk]:
    for raw in read_chunks(stream, warn):
        try:
            chunk = _chunk(raw, source, warn)
        except DAMAGE:
            warn("a damaged part of it was left out")
        else:
            yield chunk


def _chunk(raw: RawChunk, source: str, warn: Callable[[str], None]) -> Chunk:
    settings, tables = _settings(raw), _Tables(raw)
    events = np.concatenate([tables.events(name, kind) for name, kind in _KINDS.items()])
    pauses = np.column_stack(_times(raw, raw.columns(_PAUSE)))
    if lost := len(raw.columns("jdk.DataLoss").get("startTime", ())) > 0:
        warn("the JVM dropped events that it could not write in time")
    all_pauses = settings.get((_PAUSE, "enabled"), {"true"} if len(pauses) else None) == {"true"} and all(
        not _period_ns(each) for each in settings.get((_PAUSE, "threshold"), ())
    )
    periods = map(_period_ns, settings.get(("jdk.ExecutionSample", "period"), ()))
    thresholds = [each for name in _MAIN_WAITS for each in settings.get((name, "threshold"), ())]
    return Chunk(
        source=source,
        jvm=_jvm(raw),
        start=raw.header.start_ns,
        end=raw.end_ns,
        events=events[events["thread"] > 0],
        stacks=tables.stacks,
        names=tables.names,
        pauses=pauses,
        has_pauses=all_pauses and not lost,
        has_waits=all("true" in settings.get((name, "enabled"), {"true"}) for name in _MAIN_WAITS),
        threshold=max(map(_period_ns, thresholds), default=_DEFAULT_PERIOD_NS),
        sample_period=min(filter(None, periods), default=_DEFAULT_PERIOD_NS),
        has_old_sampler="jdk.SafepointLatency" not in raw.types.ids,  # which came with the new sampler
        platform_threads=_platform_threads(raw),
    )


def _text(value: Any) -> str | None:
    return value[:_MAX_NAME] if isinstance(value, str) else None


def _number(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _period_ns(text: str | None) -> int:
    found = _PERIOD.fullmatch(text or "")
    return min(int(found[1]) * _UNITS[found[2]], 10**12) if found else 0


def _settings(raw: RawChunk) -> Settings:
    settings: Settings = {}
    for record in raw.records("jdk.ActiveSetting"):
        event = raw.types.names.get(_number(record.get("id")) or -1)
        name, value = (_text(raw.follow(record, field)) for field in ("name", "value"))
        settings.setdefault((event, name), set()).add(value)
    return settings


def _jvm(raw: RawChunk) -> Jvm:
    about = next(raw.records("jdk.JVMInformation"), {})
    variables = raw.records("jdk.InitialEnvironmentVariable")
    hosts = (raw.follow(each, "value") for each in variables if raw.follow(each, "key") in _HOST_VARIABLES)
    return Jvm(
        _number(about.get("pid")), _number(about.get("jvmStartTime")), _text(next(hosts, None)) or None
    )


def _platform_threads(raw: RawChunk) -> frozenset[int] | None:
    if not any(field.name == "virtual" for field in raw.types.fields.get(_THREAD, ())):
        return None
    threads = (Constant(_THREAD, key) for key in raw.pools[_THREAD])
    return frozenset(
        _number(raw.follow(each, "javaThreadId")) or 0 for each in threads if not raw.follow(each, "virtual")
    )


def _times(raw: RawChunk, columns: dict[str, NDArray[np.int64]]) -> tuple[NDArray[np.int64], ...]:
    ticks = columns.get("startTime", np.zeros(0, np.int64))
    start = raw.to_ns(ticks)
    return start, np.maximum(raw.to_ns(ticks + columns.get("duration", 0)), start)


class _Tables:
    """Turns a chunk's keys of threads, classes and stacks into plain values."""

    def __init__(self, raw: RawChunk) -> None:
        self._raw = raw
        self.stacks: list[Callable[[], Stack]] = []
        self.names: list[str] = []
        self._methods = {key: self._method(Constant(_METHOD, key)) for key in raw.pools[_METHOD]}

    def events(self, name: str, kind: Event) -> NDArray[np.void]:
        columns = self._raw.columns(name)
        start, end = _times(self._raw, columns)
        events = np.empty(len(start), EVENTS)
        events["start"], events["end"], events["kind"] = start, end, kind
        for target, sources, convert in (
            ("thread", ("sampledThread", "eventThread"), self._thread_id),
            ("stack", ("stackTrace",), self._stack),
            ("object", ("monitorClass", "parkedClass"), self._class),
            ("holder", ("previousOwner",), self._thread_name),
        ):
            events[target] = -1
            if len(start) and (source := next(filter(columns.__contains__, sources), None)):
                keys, places = np.unique(columns[source], return_inverse=True)
                events[target] = np.array(list(map(convert, keys.tolist())))[places]
        return events

    def _thread_id(self, key: int) -> int:
        return _number(self._raw.follow(Constant(_THREAD, key), "javaThreadId")) or -1

    def _thread_name(self, key: int) -> int:
        return self._name(_text(self._raw.follow(Constant(_THREAD, key), "javaName")))

    def _class(self, key: int) -> int:
        return self._name(self._class_name(Constant(_CLASS, key)))

    def _name(self, name: str | None) -> int:
        if not name:
            return -1
        self.names.append(name)
        return len(self.names) - 1

    def _class_name(self, value: Any) -> str:
        return (_text(self._raw.follow(value, "name", "string")) or "").replace("/", ".")

    def _method(self, method: Constant) -> tuple[str, str] | None:
        """Its full name and its file. None for the JVM's own glue, which a stack trace hides too."""
        owner = self._class_name(self._raw.follow(method, "type"))
        name = _text(self._raw.follow(method, "name", "string"))
        if not owner or not name or self._raw.follow(method, "hidden"):
            return None
        # A recording does not name files, but Java names them after their outermost class.
        outer = owner.rpartition(".")[2].lstrip("$").partition("$")[0]
        file = f"{outer.removesuffix('Kt')}.kt" if outer.endswith("Kt") else f"{outer}.java"
        return intern(f"{owner}.{name}"), intern(file)

    def _stack(self, key: int) -> int:
        if not (place := self._raw.pools[_STACK].get(key)):
            return -1
        read = self._raw.types.reader(_STACK)
        self.stacks.append(partial(_decode_stack, read, self._raw.data[place], self._methods))
        return len(self.stacks) - 1


def _decode_stack(read: Reader, data: bytes, methods: dict[int, tuple[str, str] | None]) -> Stack:
    try:
        frames = [
            (each["method"].key, each["lineNumber"]) for each in read(data, 0)[0]["frames"][:_MAX_FRAMES]
        ]
    except (*DAMAGE, TypeError, AttributeError):  # its metadata describes something else
        return ()
    return tuple(Frame(*method, _number(line)) for key, line in frames if (method := methods.get(key)))
