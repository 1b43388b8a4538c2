"""The wait-for graph: each thread waits for at most one other, so each wait ends at a root or in a cycle."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf

from otel_gap.threads.connections import awaits_connection
from otel_gap.threads.model import Snapshot, Thread
from otel_gap.waits.clients import peer_of_pool


@dataclass(slots=True)
class BlockedGroup:
    """A root and all that wait on it."""

    root: Thread
    cycle: list[Thread] = field(default_factory=list)  # from the root, each waiting for the next
    behind: list[Thread] = field(default_factory=list)  # outside the cycle; each comes after its owner
    peers: list[Thread] = field(default_factory=list)  # roots of other groups, merged into this one

    @property
    def core(self) -> list[Thread]:
        return self.cycle or [self.root, *self.peers]

    @property
    def members(self) -> list[Thread]:
        return self.core + self.behind


def by_name(thread: Thread) -> tuple[str, str]:
    return thread.name, thread.id


def owner_of(thread: Thread, snapshot: Snapshot) -> Thread | None:
    return snapshot.threads.get(thread.wait.owner) if thread.wait and thread.wait.owner else None


def find_groups(snapshot: Snapshot) -> list[BlockedGroup]:
    """Every thread is in exactly one; most are a group of their own."""
    waiters = defaultdict(list)
    groups = []
    for thread in snapshot.threads.values():
        if owner := owner_of(thread, snapshot):
            waiters[owner.id].append(thread)
        else:
            groups.append(BlockedGroup(thread))
    groups += [BlockedGroup(cycle[0], cycle) for cycle in _cycles(snapshot)]
    for group in groups:
        core = {thread.id for thread in group.core}
        group.behind = [
            waiter for thread in group.core for waiter in waiters[thread.id] if waiter.id not in core
        ]
        for thread in group.behind:  # grows as it is read
            group.behind.extend(waiters[thread.id])
    return groups


def _cycles(snapshot: Snapshot) -> Iterable[list[Thread]]:
    reached_from: dict[str, str] = {}
    for start in snapshot.threads.values():
        path = []
        thread: Thread | None = start
        while thread and thread.id not in reached_from:
            reached_from[thread.id] = start.id
            path.append(thread)
            thread = owner_of(thread, snapshot)
        if path and thread and reached_from[thread.id] == start.id:
            cycle = path[path.index(thread) :]
            first = cycle.index(min(cycle, key=by_name))
            yield cycle[first:] + cycle[:first]


def merge_alike(groups: Iterable[BlockedGroup], snapshot: Snapshot) -> list[BlockedGroup]:
    """One group for all whose roots wait for one resource or at one place, such as a dead socket."""

    def rank(group: BlockedGroup) -> tuple[int, float, tuple[str, str]]:
        pool = snapshot.pools.get(group.root.pool or "")  # the smallest pool is the likeliest to starve
        return -len(group.behind), len(pool.workers) if pool else inf, by_name(group.root)

    alike: dict[object, list[BlockedGroup]] = defaultdict(list)
    merged = []
    for group in groups:
        if group.cycle:
            merged.append(group)
        else:
            alike[resource_of(group.root) or (group.root.stack, group.root.pool)].append(group)
    for similar in alike.values():
        first, *others = sorted(similar, key=rank)
        behind = [thread for group in similar for thread in group.behind]
        peers = [*first.peers, *(thread for group in others for thread in group.core)]
        merged.append(BlockedGroup(first.root, behind=behind, peers=peers))
    return merged


def resource_of(thread: Thread) -> str | None:
    """The same for all that wait for one semaphore, one kind of connection, or Kafka's metadata or buffer."""
    if awaits_connection(thread):
        return peer.connection if (peer := peer_of_pool(thread.stack)) else "a connection"
    return (thread.wait.phase or thread.wait.semaphore) if thread.wait else None
