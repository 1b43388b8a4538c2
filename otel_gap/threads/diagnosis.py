"""Describes a blocked group of threads as a stall: its kind, its chain and its cure."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from otel_gap.threads.advice import advise
from otel_gap.threads.connections import ConnectionHolders, awaits_connection, connection_holders
from otel_gap.threads.graph import BlockedGroup, by_name, owner_of
from otel_gap.threads.model import Snapshot, Thread, ThreadPool
from otel_gap.threads.result import ChainLink, Proof, Stall, StallKind
from otel_gap.waits.clients import peer_called, peer_of_pool
from otel_gap.waits.model import On
from otel_gap.waits.own_frame import own_frame

# Waits that some other work must end, though nobody can be named as their owner.
_NEEDS_OTHER_WORK = (On.SEMAPHORE, On.FUTURE, On.LATCH, On.CONDITION, On.QUEUE)
_MAX_LINKS = 16  # of the waiters, and again of a cycle
_MAX_PLACES = 4
_SEVERITY = (StallKind.DEADLOCK, StallKind.POOL_STARVATION, StallKind.BLOCKED)


def describe(group: BlockedGroup, snapshot: Snapshot, *, lasted: bool) -> Stall:
    """The stall that this group is. `lasted` says that it was seen for more than a moment."""
    chain = _waiter_links(group, snapshot) + _core_links(group, snapshot)
    holders = connection_holders(group.root, snapshot) if awaits_connection(group.root) else None
    if holders is not None:
        chain += _holder_links(len(group.core), holders, snapshot)
    pool = starved_pool(group, snapshot)
    if pool:
        kind = StallKind.POOL_STARVATION
        chain.append(_pool_link(pool, group, snapshot))
    elif group.cycle:
        kind = StallKind.DEADLOCK
    else:
        kind = StallKind.BLOCKED
        if pool := _captive_pool(group, snapshot):
            chain.append(_pool_link(pool, group, snapshot))
    if group.cycle:
        proven = _all_proven(group.cycle) is Proof.PROVEN
    else:
        proven = all(link.basis is Proof.PROVEN for link in chain)
    endless = bool(group.cycle) and proven and not any(each.wait and each.wait.timed for each in group.cycle)
    return Stall(
        kind=kind,
        root=group.root.name,
        blocked=len(group.behind) + len(group.cycle[1:]),
        peers=len(group.peers),
        basis=_proof(proven),
        confirmed=lasted or endless,
        chain=tuple(chain),
        advice=advise(group, pool, holders),
        stack=tuple(map(str, group.root.stack)),
    )


def severity(stall: Stall) -> tuple[bool, int, int, str]:
    """Sorts the worst first: what is certain, then what holds up the most threads."""
    doubtful = stall.kind is StallKind.BLOCKED and not stall.confirmed
    return doubtful, -stall.blocked - stall.peers, _SEVERITY.index(stall.kind), stall.root


def starved_pool(group: BlockedGroup, snapshot: Snapshot) -> ThreadPool | None:
    root = group.root
    if group.cycle or not root.pool or not root.wait or root.wait.on not in _NEEDS_OTHER_WORK:
        return None
    if awaits_connection(root) or peer_called(root.stack):  # which no job of this pool has to provide
        return None
    pool = snapshot.pools[root.pool]
    return pool if not pool.free and pool.queued != 0 else None


def _captive_pool(group: BlockedGroup, snapshot: Snapshot) -> ThreadPool | None:
    """The same cycle, entered elsewhere: the pool that may owe the root something is itself behind it."""
    if group.cycle or not group.root.wait or group.root.wait.on not in (On.SEMAPHORE, On.LATCH):
        return None
    if awaits_connection(group.root):
        return None
    behind = Counter(thread.pool for thread in group.behind if thread.pool and thread.pool != group.root.pool)
    pools = [
        snapshot.pools[key] for key, count in behind.items() if count == len(snapshot.pools[key].workers)
    ]

    def has_work(
        pool: ThreadPool,
    ) -> bool:  # a dump shows no queue, but a scheduler is there to run other jobs
        stack = snapshot.threads[pool.workers[0]].stack
        return bool(pool.queued) or any("ScheduledThreadPoolExecutor" in frame.function for frame in stack)

    return min(filter(has_work, pools), key=lambda pool: (len(pool.workers), pool.name), default=None)


def _waiter_links(group: BlockedGroup, snapshot: Snapshot) -> list[ChainLink]:
    place: dict[str, object] = {thread.id: thread.id if group.cycle else "root" for thread in group.core}
    depth = dict.fromkeys(place, 0)
    numbers: dict[object, int] = {}
    alike: dict[int, list[Thread]] = defaultdict(list)
    for thread in group.behind:
        assert thread.wait and thread.wait.owner
        owner = thread.wait.owner
        number = numbers.setdefault((thread.stack, thread.wait.what, place[owner]), len(numbers))
        place[thread.id], depth[thread.id] = number, depth[owner] + 1
        alike[number].append(thread)
    # A group weighs as much as all that are behind it, so the heaviest alike are connected to the root.
    weight: Counter[str | None] = Counter()
    for thread in reversed(group.behind):
        weight[thread.id] += 1
        weight[thread.wait.owner if thread.wait else None] += weight[thread.id]
    ranked = sorted(alike.values(), key=lambda threads: -sum(weight[thread.id] for thread in threads))
    shown = sorted(ranked[:_MAX_LINKS], key=lambda threads: -depth[threads[0].id])
    rest = [thread for threads in ranked[_MAX_LINKS:] for thread in threads]
    return [*_summary(rest, "behind these"), *(link_of(threads, snapshot) for threads in shown)]


def _core_links(group: BlockedGroup, snapshot: Snapshot) -> list[ChainLink]:
    if not group.cycle:
        return _links_by_place(group.core, snapshot, "like them")
    shown = [link_of([thread], snapshot) for thread in group.cycle[:_MAX_LINKS]]
    return [*shown, *_summary(group.cycle[_MAX_LINKS:], "in the cycle")]


def _links_by_place(threads: list[Thread], snapshot: Snapshot, others: str) -> list[ChainLink]:
    """A link for each of the commonest lines that these threads are at. The first thread's comes last."""
    places = defaultdict(list)
    for thread in threads:
        places[own_frame(thread.stack, snapshot.package)].append(thread)
    own, *rest = places.values()
    rest.sort(key=len, reverse=True)
    return [
        *_summary([thread for alike in rest[_MAX_PLACES - 1 :] for thread in alike], others),
        *(link_of(alike, snapshot) for alike in reversed(rest[: _MAX_PLACES - 1])),
        link_of(own, snapshot, first=own[0]),
    ]


def _holder_links(waiting: int, holders: ConnectionHolders, snapshot: Snapshot) -> list[ChainLink]:
    using, asking = sorted(holders.using, key=by_name), holders.asking_again
    text = f"{waiting:,} {'waits' if waiting == 1 else 'wait'} for a connection, and "
    again = f"{len(asking):,} of them {'has' if len(asking) == 1 else 'have'} one already"
    if using:
        text += (
            "1 has one or is opening one"
            if len(using) == 1
            else f"{len(using):,} have one or are opening one"
        )
        text += f"; {again}" if asking else ""
    elif asking:
        text += f"{again}: every holder of a pooled connection waits for another"
    elif snapshot.is_partial:
        text += "no thread is seen using one, though the dump is not whole"
    else:
        text += "no thread is using one: they have leaked, or their holders do something else"
    holder = min(using or asking, key=by_name, default=None)
    pool = ChainLink(
        thread="the connection pool",
        count=0,
        waits_for="a connection to be given back",
        held_by=holder.name if holder else None,
        at=None,
        basis=Proof.INFERRED,
        text=text,
    )
    return [pool, *(_links_by_place(using, snapshot, "that have one") if using else ())]


def link_of(threads: Sequence[Thread], snapshot: Snapshot, first: Thread | None = None) -> ChainLink:
    """One sentence for threads that wait alike, named after `first`."""
    first = first or min(threads, key=by_name)
    wait, owner = first.wait, owner_of(first, snapshot)
    many = len(threads) > 1
    subject = f"{len(threads):,} {_noun(threads)} ({first.name}, ...)" if many else first.name
    verb = "are" if many else "is"
    if wait is None and first.blocked_in_c and not first.idle:
        text = f"{subject} {'wait' if many else 'waits'} inside C code"
    elif wait is None:
        text = f"{subject} {verb} {'idle' if first.idle else 'running' if first.running else 'at work'}"
    elif wait.on is On.SLEEP:
        text = f"{subject} {verb} asleep"
    else:
        text = f"{subject} {'wait' if many else 'waits'} for {_awaited(first)}"
        if owner:
            others = len({thread.wait.owner for thread in threads if thread.wait}) - 1
            text += ", held by " if wait.on is On.LOCK else ", which depends on "
            text += "itself" if owner is first else owner.name
            text += f" and {others:,} like it" if others else ""
        elif wait.on is On.LOCK or wait.on in _NEEDS_OTHER_WORK:
            is_explained = wait.queued_on or awaits_connection(first) or peer_called(first.stack)
            text += "" if is_explained else ", which has no known owner"
    at = own_frame(first.stack, snapshot.package)
    return ChainLink(
        thread=first.name,
        count=len(threads),
        waits_for=_awaited(first) if wait else None,
        held_by=owner.name if owner else None,
        at=str(at) if at else None,
        basis=_all_proven(threads),
        text=text,
    )


def _awaited(thread: Thread) -> str:
    """What it waits for, with the kind of server where its stack shows that."""
    assert thread.wait
    wait = thread.wait
    if awaits_connection(thread):
        return f"{peer.connection} from a pool" if (peer := peer_of_pool(thread.stack)) else wait.what
    if wait.on in (On.LOCK, On.KAFKA) or wait.owner or not (peer := peer_called(thread.stack)):
        return wait.what
    return f"{wait.what}, in a call to {peer.name}" if wait.on is On.IO else f"a reply from {peer.name}"


def _summary(threads: Sequence[Thread], where: str) -> list[ChainLink]:
    if not threads:
        return []
    link = ChainLink(
        thread=min(threads, key=by_name).name,
        count=len(threads),
        waits_for=None,
        held_by=None,
        at=None,
        basis=_all_proven(threads),
        text=f"{len(threads):,} more {where}",
    )
    return [link]


def _pool_link(pool: ThreadPool, group: BlockedGroup, snapshot: Snapshot) -> ChainLink:
    size = len(pool.workers)
    holder = (group.root if group.root.id in pool.workers else snapshot.threads[pool.workers[0]]).name
    workers = f"its only worker is {holder}" if size == 1 else f"none of its {size:,} workers is free"
    # The cycle is closed only when the awaited work is seen in the queue, and no worker can ever come free.
    proven = all(each.pool and each.wait and each.wait.queued_on == each.pool for each in group.core)
    proven = proven and set(pool.workers) <= {thread.id for thread in group.members}
    if pool.queued is None:
        text = f"if the work that would end this wait is queued on {pool.name}, it cannot start: {workers}"
    else:
        jobs = "1 job is" if pool.queued == 1 else f"{pool.queued:,} jobs are"
        text = f"{jobs} queued on {pool.name} and cannot start: {workers}"
    return ChainLink(
        thread=f"the queue of {pool.name}",
        count=0,
        waits_for="a free worker",
        held_by=holder,
        at=None,
        basis=_proof(proven),
        text=text,
    )


def _noun(threads: Iterable[Thread]) -> str:
    return "tasks" if all(thread.is_task for thread in threads) else "threads"


def _all_proven(threads: Iterable[Thread]) -> Proof:
    return _proof(all(thread.wait.proven for thread in threads if thread.wait))


def _proof(proven: bool) -> Proof:
    return Proof.PROVEN if proven else Proof.INFERRED
