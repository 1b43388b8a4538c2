"""What the samples of one quiet stretch add up to."""

from collections import Counter
from copy import copy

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
        self._stacks: Counter[tuple[Cause, Calls]] = Counter()

    def copy(self) -> "Trail":
        return copy(self)

    def add(self, until: int, shares: Shares, calls: Calls, cpu: int | None = None) -> None:
        self.shares, self.until = merged(self.shares, shares), until
        self.last = shares, calls
        if cpu is not None:
            self.cpu = (self.cpu or 0) + cpu
        stacks = self._stacks.copy()
        stacks.update({(cause, calls): length for cause, length in shares.items() if calls})
        if len(stacks) > _MOST_STACKS:
            stacks = Counter(dict(stacks.most_common(_MOST_STACKS - 4)))
        self._stacks = stacks

    def stacks_of(self, cause: Cause) -> dict[Calls, int]:
        return {calls: length for (seen, calls), length in self._stacks.items() if seen is cause}


def merged(first: Shares, second: Shares) -> Shares:
    return dict(Counter(first) + Counter(second))


def scaled(shares: Shares, total: int) -> Shares:
    """The same proportions, adding up to `total`."""
    whole = sum(shares.values())
    if whole <= 0:
        return {Cause.UNKNOWN: total}
    return {cause: length * total // whole for cause, length in shares.items()}
