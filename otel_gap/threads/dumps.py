"""Finds the stalls in dumps. One dump shows who waits; several tell stuck from merely busy.

A process's dumps are ordered by their times, or else as given. A stall in the last stands if its root and a
waiter were at the same place, behind the same owner, in the one before.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest
from itertools import takewhile

from otel_gap.threads.connections import awaits_connection, connection_holders
from otel_gap.threads.diagnosis import describe, link_of, severity, starved_pool
from otel_gap.threads.graph import BlockedGroup, find_groups, merge_alike, resource_of
from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.ownerless import CROWD, OwnerlessJudge, Verdict, gather
from otel_gap.threads.progress import has_clock, stood_still
from otel_gap.threads.readers.files import read_file
from otel_gap.threads.result import ChainLink, Diagnosis, StackGroup, Stall
from otel_gap.waits.model import FILE, On
from otel_gap.waits.own_frame import application_frame

_NAMES_SHOWN = 3
_MAX_GROUPS = 100
_MAX_UNDECIDED = 20


def diagnose_files(names: Iterable[str]) -> Diagnosis:
    return diagnose([snapshot for name in names for snapshot in read_file(str(name))])


def diagnose(snapshots: Sequence[Snapshot]) -> Diagnosis:
    warnings = [warning for snapshot in snapshots for warning in snapshot.warnings]
    processes = _by_process(snapshots, warnings)
    stalls: list[Stall] = []
    busy: list[str] = []
    undecided: list[ChainLink] = []
    for *earlier, last in processes:
        for group, verdict in _verdicts(last, earlier):
            if verdict is Verdict.MOVING:
                busy.append(group.root.name)
            elif verdict is Verdict.UNDECIDED:
                undecided.append(link_of(group.behind[:1] or group.core, last))
            else:
                stalls.append(describe(group, last, lasted=verdict is Verdict.STUCK))
    threads = [thread for series in processes for thread in series[-1].threads.values()]
    return Diagnosis(
        threads=len(threads),
        dumps=sum(map(len, processes)),
        stalls=tuple(sorted(stalls, key=severity)),
        busy=tuple(sorted(busy)),
        groups=_groups(threads),
        warnings=tuple(dict.fromkeys(warnings)),
        undecided=tuple(nsmallest(_MAX_UNDECIDED, undecided, key=lambda link: (-link.count, link.thread))),
    )


def _verdicts(last: Snapshot, earlier: Sequence[Snapshot]) -> Iterator[tuple[BlockedGroup, Verdict]]:
    candidates, others = _candidates(last)
    unowned = [group for group in candidates if group.root.wait and group.root.wait.on is On.LOCK]
    # Where owners are hidden, two locks that are waited for while nothing runs are the sign of a deadlock.
    is_frozen = len(unowned) > 1 and last.hides_owners and not any(map(_computes, last.threads.values()))
    for group in candidates:
        verdict = _over_time(group, earlier) if earlier else _at_once(group, is_frozen=is_frozen)
        is_measured = verdict is Verdict.STUCK and has_clock(group.root)
        if not _may_be_by_design(group) or is_measured:
            yield group, verdict
        elif verdict.is_stall:
            yield group, Verdict.UNDECIDED
    judge = OwnerlessJudge(last, earlier)
    verdicts = [(group, judge.verdict(group)) for group in gather(others)]
    # The holders of an empty pool's connections are told with that stall.
    empty = [group.root for group, verdict in verdicts if verdict.is_stall and awaits_connection(group.root)]
    told = {thread.id for waiter in empty for thread in connection_holders(waiter, last).using}
    for group, verdict in verdicts:
        if group.root.id not in told and (verdict is not Verdict.MOVING or len(group.core) >= CROWD):
            yield group, verdict


def _by_process(snapshots: Sequence[Snapshot], warnings: list[str]) -> list[list[Snapshot]]:
    """Each process's dumps, oldest first."""
    processes: list[list[Snapshot]] = []
    for snapshot in snapshots:
        series = next((series for series in processes if _same_process(series[-1], snapshot)), None)
        if series is None:
            processes.append([snapshot])
        elif snapshot.taken and any(
            other.taken == snapshot.taken and other.threads == snapshot.threads for other in series
        ):
            warnings.append(f"the dump of {snapshot.taken} was given twice, and counts once")
        else:
            series.append(snapshot)
    for series in processes:
        if all(snapshot.taken for snapshot in series):
            series.sort(key=lambda snapshot: snapshot.taken or "")
    if len(processes) > 1:
        warnings.append(
            f"the dumps are of {len(processes)} different processes or formats, so each is judged by itself"
        )
    return processes


def _same_process(one: Snapshot, other: Snapshot) -> bool:
    if one.process and other.process:
        return one.process == other.process
    return not one.threads.keys().isdisjoint(other.threads)


def _candidates(snapshot: Snapshot) -> tuple[list[BlockedGroup], list[Thread]]:
    """The groups that locks or thread pools may hold up, and the other threads that wait."""
    groups = find_groups(snapshot)
    found = [group for group in groups if group.cycle or (group.behind and not resource_of(group.root))]
    sharing = [group for group in groups if group.behind and not group.cycle and resource_of(group.root)]
    by_resource = {resource_of(group.root): group for group in merge_alike(sharing, snapshot)}
    found += by_resource.values()
    pools = {group.root.pool for group in found if starved_pool(group, snapshot)}
    others = []
    alone = [group for group in groups if not (group.cycle or group.behind) and group.root.wait]
    for group in merge_alike(alone, snapshot):
        assert group.root.wait
        if (resource := resource_of(group.root)) in by_resource:
            by_resource[resource].peers += group.core
        elif group.root.wait.on is On.LOCK or (group.root.pool not in pools and _starves(group, snapshot)):
            found.append(group)
        else:
            others += group.core
    return found, others


def _starves(group: BlockedGroup, snapshot: Snapshot) -> bool:
    """Whether this is a whole pool that waits for work which may be its own."""
    wait, pool = group.root.wait, starved_pool(group, snapshot)
    if not wait or not pool or not {thread.id for thread in group.core}.issuperset(pool.workers):
        return False
    # A lone worker on a latch or a semaphore is how many services wait for their shutdown.
    gated = bool(group.peers) and wait.on in (On.SEMAPHORE, On.LATCH) and not wait.timed
    return wait.on is On.FUTURE or gated


def _may_be_by_design(group: BlockedGroup) -> bool:
    """A library's own threads take turns at a socket, as a Kafka consumer and its heartbeat do."""
    held_up = group.behind or group.core
    on = group.root.wait.on if group.root.wait else None
    is_few = not group.cycle and len(held_up) < CROWD and on in (On.IO, On.LOCK)
    return is_few and not any(application_frame(thread.stack) for thread in held_up)


def _computes(thread: Thread) -> bool:
    return thread.running and application_frame(thread.stack) is not None


def _at_once(group: BlockedGroup, *, is_frozen: bool) -> Verdict:
    """By a single dump, in which a few threads behind one that works are a moment's contention."""
    root = group.root
    if group.cycle:
        is_momentary = False
    elif root.wait and root.wait.on is On.LOCK:  # between two holders, perhaps
        is_momentary = not root.wait.proven or (len(group.members) < CROWD and not is_frozen)
    else:
        works = root.wait == FILE if root.wait else not root.idle
        is_momentary = works and len(group.behind) < CROWD
    return Verdict.UNDECIDED if is_momentary else Verdict.LOOKS_STUCK


def _over_time(group: BlockedGroup, earlier: Sequence[Snapshot]) -> Verdict:
    seen = len(list(takewhile(bool, (_stood_still(group, other) for other in reversed(earlier)))))
    # Two dumps out of more can match by chance, unless the CPU clocks show that nothing ran.
    if seen == len(earlier) or (seen and has_clock(group.root)):
        return Verdict.STUCK
    is_certain = group.cycle and all(
        each.wait and each.wait.proven and not each.wait.timed for each in group.cycle
    )
    return Verdict.LOOKS_STUCK if seen or is_certain else Verdict.MOVING


def _stood_still(group: BlockedGroup, earlier: Snapshot) -> bool:
    def unmoved(thread: Thread) -> bool:
        before = earlier.threads.get(thread.id)
        return before is not None and stood_still(before, thread)

    if group.cycle or (group.root.wait and not group.root.wait.proven):
        return all(map(unmoved, group.core))
    return any(map(unmoved, group.core)) and (not group.behind or any(map(unmoved, group.behind)))


def _groups(threads: Iterable[Thread]) -> tuple[StackGroup, ...]:
    alike = defaultdict(list)
    for thread in threads:
        if thread.stack:
            alike[thread.stack, _state(thread)].append(thread.name)
    largest = nsmallest(_MAX_GROUPS, alike.items(), key=lambda group: (-len(group[1]), min(group[1])))
    return tuple(
        StackGroup(
            count=len(names),
            names=tuple(sorted(names)[:_NAMES_SHOWN]),
            state=state,
            stack=tuple(map(str, stack)),
        )
        for (stack, state), names in largest
    )


def _state(thread: Thread) -> str:
    if thread.wait:
        return "asleep" if thread.wait.on is On.SLEEP else f"waiting for {thread.wait.what}"
    return "idle" if thread.idle else "running" if thread.running else "at work"
