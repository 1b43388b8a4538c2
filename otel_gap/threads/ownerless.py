"""Judges waits that no thread owns: for a pool's connection, for Kafka, or for a server's reply.

A healthy service has such waits at every moment. They are a stall when nothing is seen to be working
towards their end, when they fill a pool of threads, or when the same threads stay in them:

- A pool's connection: no thread uses one, or a crowd waits that is twice as large as those that do. Over
  several dumps, the waiters or the holders have not moved.
- Kafka's metadata: any thread. Its buffer: a crowd.
- A reply, room in a queue, or anything in a request: a crowd at one line that fills its pool of threads, or
  that has not moved. One thread is enough if it is the main one, or a request that has taken ten seconds.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from otel_gap.conventions import Phase
from otel_gap.threads.connections import awaits_connection, connection_holders
from otel_gap.threads.graph import BlockedGroup, by_name, resource_of
from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.progress import has_clock, seconds_between, stayed_parked
from otel_gap.threads.readers.pools import pool_name
from otel_gap.waits.clients import is_listening, peer_called, serves_request
from otel_gap.waits.model import CARRIED, QUEUE_ROOM, SOCKET, On
from otel_gap.waits.own_frame import application_frame, own_frame

CROWD = 3  # fewer threads than this at one wait are a moment's bad luck
_MAJORITY = 0.75
_NEARLY_ALL = 0.9  # without CPU clocks, a busy thread can be at the same line twice
_SLOW_CALL_SECONDS = 10


class Verdict(Enum):
    """What the dumps say of one group of threads."""

    STUCK = auto()  # in several dumps
    LOOKS_STUCK = auto()  # in one
    UNDECIDED = auto()  # a healthy service could look the same
    MOVING = auto()

    @property
    def is_stall(self) -> bool:
        return self in (Verdict.STUCK, Verdict.LOOKS_STUCK)


def gather(threads: Iterable[Thread]) -> list[BlockedGroup]:
    """Groups those of these threads whose wait could be a stall, by what they wait for and where."""
    alike = defaultdict(list)
    for thread in threads:
        if _may_be_stall(thread):
            assert thread.wait
            alike[resource_of(thread) or (thread.wait.what, own_frame(thread.stack))].append(thread)
    crowds = (sorted(crowd, key=by_name) for crowd in alike.values())
    return [BlockedGroup(first, peers=others) for first, *others in crowds]


class OwnerlessJudge:
    """Judges the groups of one process's last dump."""

    def __init__(self, last: Snapshot, earlier: Sequence[Snapshot]) -> None:
        self._last, self._earlier = last, earlier
        self._pool_sizes = Counter(map(_pool_of, last.threads.values()))
        self._has_idle = {_pool_of(thread) for thread in last.threads.values() if thread.idle}
        self._before: dict[object, list[Thread]] = defaultdict(list)
        for group in gather(earlier[-1].threads.values()) if earlier else ():
            self._before[_key(group.root)] = group.core

    def verdict(self, group: BlockedGroup) -> Verdict:
        if not (before := self._before.get(_key(group.root))):
            return Verdict.LOOKS_STUCK if self._looks_stuck(group) else Verdict.UNDECIDED
        if awaits_connection(group.root):
            return Verdict.STUCK if self._pool_stayed_empty(group.root, before) else Verdict.MOVING
        assert group.root.wait
        if group.root.wait.phase is Phase.METADATA:  # its waiters wake at each failed update
            waiting = {thread.id for thread in before}
            return Verdict.STUCK if any(each.id in waiting for each in group.core) else Verdict.MOVING
        if not self._stayed(before):
            return Verdict.MOVING
        return Verdict.STUCK if self._matters(group, before) else Verdict.UNDECIDED

    def _looks_stuck(self, group: BlockedGroup) -> bool:
        root, count = group.root, len(group.core)
        assert root.wait
        if awaits_connection(root):
            using = len(connection_holders(root, self._last).using)
            return (count >= CROWD and count >= 2 * using) or not (using or self._last.is_partial)
        if root.wait.phase:
            return root.wait.phase is Phase.METADATA or count >= CROWD
        # A sender that waits for its ack, and virtual threads that wait at all, are how such code works.
        if root.wait.on is On.KAFKA or root.is_virtual or root.wait is CARRIED:
            return False
        return count >= CROWD and _is_at_work(root) and self._fills_pool(group)

    def _matters(self, group: BlockedGroup, before: list[Thread]) -> bool:
        """Whether threads that have not moved are stuck, and not idle or in one slow call."""
        root = group.root
        assert root.wait
        if root.wait.phase:
            return len(before) >= CROWD or has_clock(root)
        if root.wait is CARRIED:
            return has_clock(root) and self._fills_pool(group)
        if len(before) >= CROWD:
            return _is_at_work(root) or (root.pool is not None and self._fills_pool(group))
        if not (has_clock(root) and _is_at_work(root)):
            return False
        is_slow = seconds_between(before[0], root) >= _SLOW_CALL_SECONDS
        return root.name in ("main", "MainThread") or (is_slow and serves_request(root.name, root.stack))

    def _pool_stayed_empty(self, waiter: Thread, before: list[Thread]) -> bool:
        using = connection_holders(waiter, self._earlier[-1]).using
        if self._stayed(before):
            return len(before) >= CROWD or not using or self._stayed(using)
        # Waiters time out and others take their place, so it is the holders that tell.
        if using:
            return has_clock(using[0]) and self._stayed(using)
        is_unused = not self._last.is_partial and not connection_holders(waiter, self._last).using
        return is_unused and not any(self._got_one(thread) for thread in before)

    def _got_one(self, before: Thread) -> bool:
        """A wait that is over sooner than any pool's timeout ended with a connection."""
        now = self._last.threads.get(before.id)
        return now is None or not has_clock(now) or seconds_between(before, now) < _SLOW_CALL_SECONDS

    def _stayed(self, threads: list[Thread]) -> bool:
        """Whether these threads of the dump before are still where they were."""
        now = self._last.threads
        stayed = [each for each in threads if each.id in now and stayed_parked(each, now[each.id])]
        return len(stayed) >= len(threads) * (_MAJORITY if has_clock(threads[0]) else _NEARLY_ALL)

    def _fills_pool(self, group: BlockedGroup) -> bool:
        pool, count = Counter(map(_pool_of, group.core)).most_common(1)[0]
        return pool not in self._has_idle and count >= _MAJORITY * self._pool_sizes[pool]


def _key(thread: Thread) -> object:
    """The same for one wait in every dump, though a collection moves the object that it is on."""
    assert thread.wait
    has_address = thread.wait.semaphore and not awaits_connection(thread)
    return (None if has_address else resource_of(thread)) or (thread.wait.what, own_frame(thread.stack))


def _pool_of(thread: Thread) -> str:
    return thread.pool or pool_name(thread.name)


def _may_be_stall(thread: Thread) -> bool:
    wait = thread.wait
    if wait is None or wait.owner or thread.idle or wait.on in (On.LOCK, On.SLEEP, On.THREAD):
        return False
    if awaits_connection(thread) or wait.on is On.KAFKA or wait is CARRIED:
        return True
    if not (application_frame(thread.stack) or peer_called(thread.stack)) or is_listening(thread.stack):
        return False
    return wait.what == SOCKET.what or _is_at_work(thread)


def _is_at_work(thread: Thread) -> bool:
    """Whether it surely waits in the middle of some work, and not for work."""
    assert thread.wait
    if thread.wait.on is On.KAFKA or thread.wait.detail or thread.wait.what == QUEUE_ROOM.what:
        return True
    if thread.wait.on is On.IO and thread.name.lower().startswith(("request", "http")):
        return True  # by a name that a worker on a queue could have too
    return bool(peer_called(thread.stack)) or serves_request(thread.name, thread.stack)
