"""Decides which process of an export each recording is of."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import members
from otel_gap.analysis.columns import to_numpy
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.instrumentations import JVM_LANGUAGES, language_of
from otel_gap.analysis.recorded.timeline import SpanStarts, Timeline
from otel_gap.durations import format_time
from otel_gap.errors import InputError
from otel_gap.recording import Chunk, Jvm

_MAX_OVERLAP_NS = 10**9  # of two chunks of one JVM, whose clock may have been set
_MAX_LISTED = 5


@dataclass(eq=False)
class _Process:
    """A process of the export, which a recording may be of."""

    key: str
    service: str
    instance: str | None
    host: str | None
    pid: int | None
    languages: set[str] = field(default_factory=set)
    spans: list[SpanStarts] = field(default_factory=list)
    start: int = 2**63
    end: int = 0

    def is_on(self, host: str | None) -> bool | None:
        """None if either does not say. One may have the name with its domain, and the other without."""
        if not host or not self.host:
            return None
        return _short(host) in (_short(self.host), _short(self.instance or ""))


@dataclass
class _Recording:
    """The chunks of one JVM."""

    jvm: Jvm
    named: str | None  # by `--profile`
    chunks: list[Chunk]

    @property
    def source(self) -> str:
        return self.chunks[0].source

    def overlaps(self, process: _Process) -> bool:
        return any(chunk.start <= process.end and chunk.end >= process.start for chunk in self.chunks)


def match_recordings(
    chunks: Sequence[tuple[str | None, Chunk]], partitions: Iterable[pa.Table]
) -> tuple[dict[str, Timeline], list[str]]:
    """A timeline for each key of `Forest.process` that has a recording, and warnings.

    Each chunk comes with the name that the user gave its process, if any.
    """
    processes, warnings = _processes(partitions), []
    owned: dict[_Process, list[Chunk]] = defaultdict(list)
    unmatched = []
    for recording in _recordings(chunks):
        candidates = _candidates(recording, processes)
        owners = _owners(recording, candidates)
        for process in owners:
            owned[process] += recording.chunks
        if not owners:
            unmatched.append((recording, candidates))
        elif not any(map(recording.overlaps, owners)):
            warnings.append(_other_time(recording, owners[0]))
    for recording, candidates in unmatched:
        about = f"{recording.source}: by its pid and host it is of no process in the traces"
        rivals = sum(other.named == recording.named for other, _ in unmatched)
        # A name overrules pid and host only where it can mean nothing else.
        if recording.named and len(candidates) == rivals == 1 and candidates[0] not in owned:
            owned[candidates[0]] += recording.chunks
            warnings.append(f"{about}, but it is taken for {recording.named}'s, as --profile says")
        else:
            hint = "" if recording.named else "; if it is, say whose with --profile SERVICE=FILE"
            warnings.append(f"{about}, so it is not used{hint}")
    timelines = {
        process.key: Timeline(
            _each_once(own, process), SpanStarts(*map(np.concatenate, zip(*process.spans, strict=True)))
        )
        for process, own in owned.items()
    }
    return timelines, warnings


def _processes(partitions: Iterable[pa.Table]) -> list[_Process]:
    processes: dict[str, _Process] = {}
    traces = 0
    for forest in map(Forest, partitions):
        thread, pid = to_numpy(forest.table["thread_id"], -1), forest.table["pid"]
        start, end = forest.start - forest.shift, forest.end - forest.shift
        languages = forest.labels("language").otherwise(forest.labels("scope").mapped(language_of))
        keys = forest.process
        for key, rows in zip(keys.values, members(keys.codes, len(keys.values)), strict=True):
            service, instance, host = (forest.labels(n)[rows[0]] for n in ("service", "instance", "host"))
            process = processes.setdefault(
                key, _Process(key, str(service), instance, host, pid[rows[0]].as_py())
            )
            process.languages.update(filter(None, languages.at(rows).pruned().values))
            process.start = min(process.start, int(start[rows].min()))
            process.end = max(process.end, int(end[rows].max()))
            rows = rows[thread[rows] >= 0]
            process.spans.append(
                SpanStarts(thread[rows], start[rows], end[rows], forest.trace[rows] + traces)
            )
        traces += len(forest.trace_ids)
    return [processes[key] for key in sorted(processes)]


def _recordings(chunks: Sequence[tuple[str | None, Chunk]]) -> list[_Recording]:
    # A file can be both named and in a folder that is a source.
    named = {(chunk.jvm, chunk.start) for name, chunk in chunks if name}
    # A chunk can lack the events that say whose it is, and is then its file's.
    in_file = defaultdict(set)
    for _, chunk in chunks:
        if chunk.jvm.started_ms:
            in_file[chunk.source].add(chunk.jvm)
    recordings: dict[object, _Recording] = {}
    for name, chunk in chunks:
        if name or (chunk.jvm, chunk.start) not in named:
            jvm = next(iter(in_file[chunk.source])) if len(in_file[chunk.source]) == 1 else chunk.jvm
            key = name, jvm, None if jvm.started_ms else chunk.source
            recordings.setdefault(key, _Recording(jvm, name, [])).chunks.append(chunk)
    return list(recordings.values())


def _candidates(recording: _Recording, processes: list[_Process]) -> list[_Process]:
    if name := recording.named:
        if found := [each for each in processes if name in (each.service, each.instance, each.host)]:
            return found
        services = _listed(each.service for each in processes)
        raise InputError(
            f"--profile {name}: the traces have no such service or instance; they have {services}"
        )
    jvms = [each for each in processes if each.languages & JVM_LANGUAGES]
    unstated = [each for each in processes if not each.languages]
    return jvms + [each for each in unstated if not jvms or (each.pid and each.pid == recording.jvm.pid)]


def _owners(recording: _Recording, candidates: list[_Process]) -> list[_Process]:
    """Empty if pid or host rule out each candidate. Several only if they are services of one JVM."""
    pid, host = recording.jvm.pid, recording.jvm.host
    possible = [each for each in candidates if not (pid and each.pid) or each.pid == pid]
    possible = [each for each in possible if each.is_on(host) is not False]
    possible = [each for each in possible if pid and each.pid] or possible
    possible = [each for each in possible if each.is_on(host)] or possible
    if len({each.service for each in possible}) == 1:  # its restarts are told apart by their times
        possible = list(filter(recording.overlaps, possible)) or possible[:1]
    places = {(each.pid, each.host) for each in possible}
    services = {each.service for each in possible}
    is_one_jvm = len(places) == 1 and len(services) == len(possible) and all(*places) and pid
    if len(possible) < 2 or is_one_jvm:
        return possible
    if len(services) == len(possible):
        raise InputError(
            f"{recording.source}: it could be of {_listed(services)}: "
            f"say whose it is, as in --profile {min(services)}={recording.source}"
        )
    instances = _listed(each.instance or f"{each.service} with pid {each.pid}" for each in possible)
    raise InputError(
        f"{recording.source}: it could be of several instances of {_listed(services)} ({instances}): "
        f"say which with --profile INSTANCE={recording.source}, or give only that one's traces"
    )


def _each_once(chunks: list[Chunk], process: _Process) -> list[Chunk]:
    """Two dumps of one recording share chunks. Of those, the longer is kept."""
    by_start = {chunk.start: chunk for chunk in sorted(chunks, key=lambda chunk: (chunk.start, chunk.end))}
    for one, other in pairwise(by_start.values()):
        if other.start < one.end - _MAX_OVERLAP_NS:
            raise InputError(
                f"{one.source} and {other.source} are of two JVMs that ran at once, and the traces do not "
                f"tell which is {process.service}'s: give only that one, or name each with --profile"
            )
    return list(by_start.values())


def _other_time(recording: _Recording, process: _Process) -> str:
    start, end = min(each.start for each in recording.chunks), max(each.end for each in recording.chunks)
    return (
        f"{recording.source}: it runs from {format_time(start)} to {format_time(end)}, but the spans of "
        f"{process.service} from {format_time(process.start)} to {format_time(process.end)}"
    )


def _short(host: str) -> str:
    return host.lower() if host.replace(".", "").isdigit() else host.lower().partition(".")[0]


def _listed(names: Iterable[str]) -> str:
    distinct = sorted(set(names))
    return ", ".join(distinct[:_MAX_LISTED]) + (" and more" if distinct[_MAX_LISTED:] else "")
