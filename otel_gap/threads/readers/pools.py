"""Finds a dump's thread pools: the workers whose names differ only in a trailing number."""

import re
from collections import defaultdict
from collections.abc import Iterable

from otel_gap.threads.model import Snapshot, Thread, ThreadPool

_TRAILING_NUMBER = re.compile(r"(?<!\d)[-_# ]?\d+(?=[\])]?$)")


def pool_name(thread_name: str) -> str:
    return _TRAILING_NUMBER.sub("", thread_name) or thread_name


def add_pools(snapshot: Snapshot, workers: Iterable[tuple[str, Thread]]) -> None:
    """Each worker comes with the name of its pool."""
    members = defaultdict(list)
    for name, thread in workers:
        thread.pool = name
        members[name].append(thread)
    for name, threads in members.items():
        # One pool gives no number twice, so an idle namesake of a busy worker is another pool's.
        busy = {thread.name for thread in threads if not thread.idle} - {name}
        own = [thread for thread in threads if not (thread.idle and thread.name in busy)]
        snapshot.pools[name] = ThreadPool(
            name, tuple(thread.id for thread in own), sum(thread.idle for thread in own)
        )
