"""Dumps -> the stalls in them. One dump shows who waits; several tell stuck from merely busy."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from heapq import nsmallest
from itertools import takewhile

from otel_gap.threads.diagnosis import describe, severity, starved_pool
from otel_gap.threads.graph import BlockedGroup, find_groups, merge_alike, semaphore_of
from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.readers.files import read_file
from otel_gap.threads.result import Diagnosis, Group, Stall
from otel_gap.waits.model import On

_CROWD = 3  # in a single dump, fewer than this behind a running thread are a moment's contention
_NAMES_SHOWN = 3
_MAX_GROUPS = 100


def diagnose_files(names: Iterable[str]) -> Diagnosis:
    return diagnose([snapshot for name in names for snapshot in read_file(str(name))])


def diagnose(snapshots: Sequence[Snapshot]) -> Diagnosis:
    warnings = [warning for snapshot in snapshots for warning in snapshot.warnings]
    processes = _by_process(snapshots, warnings)
    stalls: list[Stall] = []
    busy: list[str] = []
    for *earlier, last in processes:
        for group in _candidates(last):
            if not earlier:
                if not _is_momentary(group):
                    stalls.append(describe(group, last, lasted=False))
                continue
            seen = len(list(takewhile(bool, (_stood_still(group, other) for other in reversed(earlier)))))
            # Two dumps out of more can match by chance, unless the CPU clocks show that nothing ran.
            lasted = seen == len(earlier) or (seen > 0 and group.root.cpu_ms is not None)
            stall = describe(group, last, lasted=lasted)
            if seen or stall.confirmed:
                stalls.append(stall)
            else:
                busy.append(stall.root)
    threads = [thread for series in processes for thread in series[-1].threads.values()]
    return Diagnosis(
        threads=len(threads),
        dumps=sum(map(len, processes)),
        stalls=tuple(sorted(stalls, key=severity)),
        busy=tuple(sorted(busy)),
        groups=_groups(threads),
        warnings=tuple(dict.fromkeys(warnings)),
    )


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
        warnings.append(f"the dumps are of {len(processes)} different processes, so each is judged by itself")
    return processes


def _same_process(one: Snapshot, other: Snapshot) -> bool:
    if one.process and other.process:
        return one.process == other.process
    return not one.threads.keys().isdisjoint(other.threads)


def _candidates(snapshot: Snapshot) -> list[BlockedGroup]:
    groups = find_groups(snapshot)
    found = [group for group in groups if group.cycle or group.behind]
    roots = {group.root.id for group in found}
    pools = {group.root.pool for group in found if starved_pool(group, snapshot)}
    # With nobody behind them, only two kinds of wait are worth a word: for a lock whose holder is
    # not in the dump, and of a whole pool for work that may be its own.
    alone = [group for group in groups if group.root.id not in roots and group.root.wait]
    on_semaphore = {key: group for group in found if (key := semaphore_of(group.root))}
    for group in merge_alike(alone, snapshot):
        wait, pool = group.root.wait, starved_pool(group, snapshot)
        assert wait
        if wait.semaphore in on_semaphore:
            on_semaphore[wait.semaphore].peers += group.core
            continue
        if wait.on is On.LOCK:
            found.append(group)
            continue
        core = {thread.id for thread in group.core}
        whole_pool = pool and group.root.pool not in pools and core.issuperset(pool.workers)
        # A lone worker on a latch or a semaphore is how many services wait for their shutdown.
        gated = group.peers and wait.on in (On.SEMAPHORE, On.LATCH) and not wait.timed
        if whole_pool and (wait.on is On.FUTURE or gated):
            found.append(group)
    return found


def _is_momentary(group: BlockedGroup) -> bool:
    if group.cycle:
        return False
    if group.root.wait and group.root.wait.on is On.LOCK:  # between two holders, perhaps
        return len(group.members) < _CROWD
    return group.root.running and len(group.behind) < _CROWD


def _stood_still(group: BlockedGroup, earlier: Snapshot) -> bool:
    def unmoved(thread: Thread) -> bool:
        before = earlier.threads.get(thread.id)
        return before is not None and _unmoved(before, thread)

    if group.cycle:
        return all(map(unmoved, group.cycle))
    return any(map(unmoved, group.core)) and (not group.behind or any(map(unmoved, group.behind)))


def _unmoved(before: Thread, now: Thread) -> bool:
    # Locks are compared by their owners, since a collection changes their addresses.
    if (before.wait and before.wait.owner) != (now.wait and now.wait.owner):
        return False
    if before.cpu_ms is None or now.cpu_ms is None:
        return before.stack == now.stack
    used = now.cpu_ms - before.cpu_ms
    seconds = (now.age_s or 0) - (before.age_s or 0)
    if now.running:  # an endless loop moves from line to line, but stays in its function
        spins = used > 100 * seconds > 0 and [frame.function for frame in before.stack] == [
            frame.function for frame in now.stack
        ]
        return spins or before.stack == now.stack
    # A waiting thread that used the CPU has been woken, though it is back at the same line. A few
    # wake-ups are the runtime's own, and a loop around a timed wait can be endless too.
    polls = (
        now.wait is not None and (now.wait.timed or now.wait.on is On.SLEEP) and now.wait.on is not On.LOCK
    )
    return before.stack == now.stack and (polls or used <= 0.3 + 0.1 * seconds)


def _groups(threads: Iterable[Thread]) -> tuple[Group, ...]:
    alike = defaultdict(list)
    for thread in threads:
        if thread.stack:
            alike[thread.stack, _state(thread)].append(thread.name)
    largest = nsmallest(_MAX_GROUPS, alike.items(), key=lambda group: (-len(group[1]), min(group[1])))
    return tuple(
        Group(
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
