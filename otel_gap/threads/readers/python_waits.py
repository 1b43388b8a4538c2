"""What each thread of a Python dump waits for, and who owns that."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.readers.pools import add_pools, pool_name
from otel_gap.threads.readers.python_source import LockName, Sources
from otel_gap.waits.model import Frame, On, Wait
from otel_gap.waits.modules import standard_module
from otel_gap.waits.python import in_kafka_callback, standard_call, thread_wait, worker_depth

_CROWD = 3  # threads on one line, before that line is taken for a lock without its source


def resolve(snapshot: Snapshot, folders: list[Path], *, named: bool) -> None:
    """Fills in the waits and pools. Without `named`, workers cannot be told apart, and count as one pool."""
    threads = list(snapshot.threads.values())
    workers = []
    for thread in threads:
        depth = worker_depth(thread.stack)
        thread.idle = depth == 0
        if depth is not None:
            workers.append((pool_name(thread.name) if named else "its thread pool", thread))
        if parked := thread_wait(thread.stack):
            thread.wait, thread.running = parked.wait, False
    add_pools(snapshot, workers)
    _link_kafka_waits(threads)
    unexplained = _link_locks(threads, Sources(folders))
    crowds = [crowd for crowd in unexplained.values() if len(crowd) >= _CROWD]
    for home in {_home(crowd[0].stack[0]) for crowd in crowds}:
        _guess_holder(
            [crowd for crowd in crowds if _home(crowd[0].stack[0]) == home], [each for _, each in workers]
        )
    if missing := sorted({frame.file for frame, crowd in unexplained.items() if len(crowd) >= _CROWD}):
        snapshot.warnings.append(
            f"a Python dump names no locks, and the source that would ({', '.join(missing[:3])}) was not "
            "found or has changed: run this in the application's folder"
        )


def _link_kafka_waits(threads: list[Thread]) -> None:
    for thread in threads:
        if thread.wait and thread.wait.on is On.KAFKA and in_kafka_callback(thread.stack):
            # The dump does not show that the awaited record is this producer's own.
            thread.wait = replace(thread.wait, owner=thread.id, proven=False)


def _link_locks(threads: list[Thread], sources: Sources) -> dict[Frame, list[Thread]]:
    """Returns, by their frame, the threads that are still and whose source is not at hand."""
    holders: dict[LockName, set[str]] = defaultdict(set)
    takers = []
    unexplained = defaultdict(list)
    for thread in threads:
        own = [frame for frame in thread.stack if not standard_module(frame.file)]
        places = [sources.place(frame) for frame in own]
        held = [lock for place in places if place for lock in place.holds]
        if thread.wait and thread.wait.on is On.CONDITION:  # which gave up the innermost lock
            released = next((place.holds[-1] for place in places if place and place.holds), None)
            held = [lock for lock in held if lock != released]
        for lock in held:
            holders[lock].add(thread.id)
        if thread.wait or thread.running or thread.idle or not own:
            continue
        if own[0] != thread.stack[0] and standard_call(thread.stack[0]) != "threading.__enter__":
            continue
        if not (place := places[0]):
            unexplained[own[0]].append(thread)
        elif place.takes:
            takers.append((thread, place.takes))
        elif place.sleeps:
            thread.wait = Wait(On.SLEEP, "a sleep to end")
    for thread, lock in takers:
        owner = next(iter(holders[lock])) if len(holders[lock]) == 1 else None
        # One global name is one object, but `self.lock` may be another instance's. A thread that seems
        # to wait for itself may be passing through a re-entrant lock.
        proven = not owner or (not lock.scope and owner != thread.id)
        thread.wait = Wait(On.LOCK, f"the lock {lock.text}", owner, proven)
    return unexplained


def _guess_holder(crowds: list[list[Thread]], workers: list[Thread]) -> None:
    """A crowd in one class, and one worker that went into the same class and parked there."""
    crowd = max(crowds, key=len)
    if 2 * len(crowd) <= sum(map(len, crowds)):  # some may be asleep, and nothing tells which
        return
    home = _home(crowd[0].stack[0])
    parked = [
        worker
        for worker in workers
        if worker.wait and worker.wait.on in (On.SEMAPHORE, On.FUTURE) and home in map(_home, worker.stack)
    ]
    if len(parked) == 1:
        for thread in crowd:
            thread.wait = Wait(On.LOCK, "what seems to be a lock", parked[0].id, proven=False)


def _home(frame: Frame) -> tuple[str, str]:
    return frame.file, frame.function.rpartition(".")[0]
