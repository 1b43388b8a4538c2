"""What the samples of one quiet stretch add up to."""

from copy import copy
from typing import Any
from weakref import ref

from otel_gap.agent.live.clocks import ThreadClock
from otel_gap.agent.live.kernel import State
from otel_gap.agent.live.stacks import Calls
from otel_gap.conventions import Cause

Shares = dict[Cause, int]  # nanoseconds
_MOST_STACKS = 16


class Trail:
    """The watchdog writes it, and the thread that ends the gap reads it, each in whole copies."""

    def __init__(self, since: int) -> None:
        self.since = since
        self.until = since  # the time up to which it accounts
        self.next_look = 0
        self.shares: Shares = {}
        self.cpu: int | None = None
        self.last: tuple[Shares, Calls] = {}, ()
        self.was_current = False  # else the samples count only if the gap ends where they were taken
        self.thread: ThreadClock | None = None  # whose clock was last read
        self.clock: int | None = None
        self.state: State | None = None
        self.waiter: ref[Any] | None = None  # the future that its task last awaited
        self._stacks: list[tuple[Calls, Shares]] = []

    def copy(self) -> "Trail":
        return copy(self)

    def add(self, until: int, shares: Shares, calls: Calls, cpu: int | None = None) -> None:
        self.shares, self.until = merged(self.shares, shares), until
        self.last = shares, calls
        if cpu is not None:
            self.cpu = (self.cpu or 0) + cpu
        if not calls:
            return
        # A list, as it is far quicker to compare code objects than to hash them.
        others = [each for each in self._stacks if each[0] != calls]
        earlier = next((each[1] for each in self._stacks if each[0] == calls), {})
        if len(others) >= _MOST_STACKS:
            others.remove(min(others, key=lambda each: sum(each[1].values())))
        self._stacks = [*others, (calls, merged(earlier, shares))]

    def stacks_of(self, cause: Cause) -> list[tuple[Calls, int]]:
        return [(calls, shares[cause]) for calls, shares in self._stacks if shares.get(cause)]


def merged(first: Shares, second: Shares) -> Shares:
    total = first.copy()
    for cause, length in second.items():
        total[cause] = total.get(cause, 0) + length
    return {cause: length for cause, length in total.items() if length > 0}


def scaled(shares: Shares, total: int) -> Shares:
    """The same proportions, adding up to `total`."""
    whole = sum(shares.values())
    if whole <= 0:
        return {Cause.UNKNOWN: total}
    return {cause: length * total // whole for cause, length in shares.items()}
