"""What the samples of one quiet stretch add up to."""

from typing import NamedTuple

from otel_gap.conventions import Cause
from otel_gap.waits.model import Stack

Shares = dict[Cause, int]  # nanoseconds
_MAX_STACKS = 16


class GapSamples(NamedTuple):
    """It never changes, so the watchdog can go on while another thread judges it."""

    since: int
    until: int  # the time up to which it accounts
    shares: Shares
    cpu: int | None
    last: tuple[Shares, Stack]
    stacks: tuple[tuple[Stack, Shares], ...]

    def plus(self, until: int, shares: Shares, stack: Stack = (), cpu: int | None = None) -> "GapSamples":
        """With the time up to `until` shared out in this way."""
        stacks = self.stacks
        if stack:
            others = [each for each in stacks if each[0] != stack]
            earlier = next((each[1] for each in stacks if each[0] == stack), {})
            if len(others) >= _MAX_STACKS:
                others.remove(min(others, key=lambda each: sum(each[1].values())))
            stacks = (*others, (stack, merged(earlier, shares)))
        total_cpu = self.cpu if cpu is None else (self.cpu or 0) + cpu
        return GapSamples(self.since, until, merged(self.shares, shares), total_cpu, (shares, stack), stacks)

    def stacks_of(self, cause: Cause) -> list[tuple[Stack, int]]:
        return [(stack, shares[cause]) for stack, shares in self.stacks if shares.get(cause)]


def no_samples(since: int, seen_from: int = 0) -> GapSamples:
    """A span's start can be back-dated, and then nothing is known of the time before `seen_from`."""
    samples = GapSamples(since, since, {}, None, ({}, ()), ())
    return samples.plus(seen_from, {Cause.UNKNOWN: seen_from - since}) if seen_from > since else samples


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
