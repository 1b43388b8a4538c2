"""What each thread of a Python dump waits for, and who owns that.

A module's global lock has a proven holder. That of `self.lock` is inferred, since it may be another
instance's. Without the source, only a crowd in the same class as a parked worker is linked to it.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.readers.pools import add_pools, pool_name
from otel_gap.threads.readers.python_source import LockName, SourceLine, Sources
from otel_gap.threads.readers.python_stdlib_locks import stdlib_locks
from otel_gap.waits.clients import holds_connection, peer_called
from otel_gap.waits.model import SOCKET, Frame, On, Stack, Wait
from otel_gap.waits.modules import library_module, standard_module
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
    if missing := sorted(
        {
            frame.file
            for frame in unexplained
            if not library_module(frame) or len(unexplained[frame]) >= _CROWD
        }
    ):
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
        lines = [sources.line_of(frame) for frame in own]
        thread.holds_connection = holds_connection([call for line in lines if line for call in line.opened])
        takes, held = stdlib_locks(thread.stack)
        for lock in (*held, *_held_in_source(thread, lines)):
            holders[lock].add(thread.id)
        if thread.wait or thread.running or thread.idle:
            continue
        if takes:
            takers.append((thread, takes, False))
        elif own and (own[0] == thread.stack[0] or standard_call(thread.stack[0]) == "threading.__enter__"):
            if (line := lines[0]) and line.takes:
                takers.append((thread, line.takes, True))
            elif wait := (line.waits if line else None) or _wait_by_frames(thread, has_source=bool(line)):
                thread.wait = wait
            elif not line:
                unexplained[own[0]].append(thread)
    for thread, lock, is_sure in takers:
        thread.wait = _lock_wait(thread, lock, holders[lock], is_sure=is_sure)
    return unexplained


def _wait_by_frames(thread: Thread, *, has_source: bool) -> Wait | None:
    """What a thread that stands still inside C code seems to wait for."""
    if library_module(thread.stack[0]) and peer_called(thread.stack[:4]):
        return replace(SOCKET, proven=False)
    if not has_source and _reenters_from_finalizer(thread.stack):
        return Wait(On.LOCK, "what seems to be a lock", thread.id, proven=False)
    return None


def _reenters_from_finalizer(stack: Stack) -> bool:
    """Whether a thread stands still in a function or class that a `__del__` has interrupted."""
    finalizer = next((depth for depth, frame in enumerate(stack) if frame.function.endswith("__del__")), 0)
    file, owner = _home(stack[0])
    return finalizer > 0 and any(
        frame.file == file and (frame.function == stack[0].function or (owner and _home(frame)[1] == owner))
        for frame in stack[finalizer + 1 :]
    )


def _held_in_source(thread: Thread, lines: list[SourceLine | None]) -> list[LockName]:
    held = [lock for line in lines if line for lock in line.holds]
    if thread.wait and thread.wait.on is On.CONDITION:  # which gave up the innermost lock
        released = next((line.holds[-1] for line in lines if line and line.holds), None)
        return [lock for lock in held if lock != released]
    return held


def _lock_wait(thread: Thread, lock: LockName, holders: set[str], *, is_sure: bool) -> Wait | None:
    """`is_sure` says that the line takes the lock. A function of the standard library only may."""
    others = len(holders) - (thread.id in holders)
    if others == 1:
        # One global name is one object, but `self.lock` may be another instance's.
        owner = next(holder for holder in holders if holder != thread.id)
        return Wait(On.LOCK, lock.text, owner, proven=not lock.scope)
    if thread.id in holders and not others:
        return None if lock.reentrant else Wait(On.LOCK, lock.text, thread.id, proven=False)
    return Wait(On.LOCK, lock.text, proven=is_sure)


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
