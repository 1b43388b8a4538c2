"""Who has the connections that a thread waits for. No pool says so, so this is inferred from the stacks."""

from typing import NamedTuple

from otel_gap.conventions import Detail
from otel_gap.threads.model import Snapshot, Thread
from otel_gap.waits.clients import DATABASE, Peer, peer_called, peer_of_pool, transaction_depth


class ConnectionHolders(NamedTuple):
    """The threads that seem to have the connections of one pool."""

    using: list[Thread]  # they have one, or are opening one, and wait for no other
    asking_again: list[Thread]  # they have one, and wait for a second


def awaits_connection(thread: Thread) -> bool:
    return thread.wait is not None and thread.wait.detail is Detail.CONNECTION_POOL


def connection_holders(waiter: Thread, snapshot: Snapshot) -> ConnectionHolders:
    peer = peer_of_pool(waiter.stack)
    holders = ConnectionHolders([], [])
    for thread in snapshot.threads.values():
        if awaits_connection(thread):
            # Its innermost transaction is the one that waits.
            if _has_one(thread, peer, transactions=2) and peer_of_pool(thread.stack) is peer:
                holders.asking_again.append(thread)
        elif not thread.idle and (_has_one(thread, peer, transactions=1) or _uses_one(thread, peer)):
            holders.using.append(thread)
    return holders


def _has_one(thread: Thread, peer: Peer | None, *, transactions: int) -> bool:
    return peer is DATABASE and (thread.holds_connection or transaction_depth(thread.stack) >= transactions)


def _uses_one(thread: Thread, peer: Peer | None) -> bool:
    """For a pool of an unknown kind, any call may."""
    called = peer_called(thread.stack)
    return called is not None and peer in (None, called)
