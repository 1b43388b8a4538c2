"""The sum of a gap's samples: its time by cause, with stacks."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from otel_gap.conventions import Cause, Detail
from otel_gap.waits.model import Stack
from otel_gap.waits.python import detail_of

T = TypeVar("T")
Shares = dict[Cause, int]  # nanoseconds
Kind = tuple[Cause, Detail | None]
_MAX_STACKS = 16
_MAX_FUNCTIONS = 64


class KindOfTime(NamedTuple):
    """The time that had one cause and detail."""

    first_seen: int
    length: int
    stacks: dict[Stack, int]  # the longest seen


class GapSamples(NamedTuple):
    """The sum of one gap's samples so far.

    It never changes, so the watchdog can go on while another thread judges it.
    """

    since: int
    until: int  # the time up to which it accounts
    kinds: dict[Kind, KindOfTime]
    cpu: int | None
    functions: dict[str, int]  # the innermost ones in which its `cpu` time was seen
    last: tuple[Shares, Stack, Detail | None]

    @property
    def shares(self) -> Shares:
        return merged(*({cause: each.length} for (cause, _), each in self.kinds.items()))

    def plus(
        self,
        until: int,
        shares: Shares,
        stack: Stack = (),
        cpu: int | None = None,
        detail: Detail | None = None,
    ) -> "GapSamples":
        """With the time up to `until` shared out in this way. `detail` is one that the stack cannot show."""
        added = (
            (
                (cause, _detail(stack, cause, detail)),
                KindOfTime(self.until, length, {stack: length} if stack else {}),
            )
            for cause, length in shares.items()
            if length > 0
        )
        functions = self.functions
        if stack and (computed := shares.get(Cause.CPU)):
            functions = summed(functions, {stack[0].qualified_name: computed}, _MAX_FUNCTIONS)
        total_cpu = self.cpu if cpu is None else (self.cpu or 0) + cpu
        kinds = with_kinds(self.kinds, added)
        return GapSamples(self.since, until, kinds, total_cpu, functions, (shares, stack, detail))


def no_samples(since: int, seen_from: int = 0) -> GapSamples:
    """A span's start can be back-dated, and then nothing is known of the time before `seen_from`."""
    samples = GapSamples(since, since, {}, None, {}, ({}, (), None))
    return samples.plus(seen_from, {Cause.UNKNOWN: seen_from - since}) if seen_from > since else samples


def with_kinds(
    kinds: dict[Kind, KindOfTime], added: Iterable[tuple[Kind, KindOfTime]]
) -> dict[Kind, KindOfTime]:
    kinds = kinds.copy()
    for kind, more in added:
        if known := kinds.get(kind):
            stacks = summed(known.stacks, more.stacks, _MAX_STACKS)
            more = KindOfTime(known.first_seen, known.length + more.length, stacks)
        kinds[kind] = more
    return kinds


def summed(first: dict[T, int], second: dict[T, int], limit: int) -> dict[T, int]:
    """Past the limit, the smallest of the first make room."""
    total = first.copy()
    for key, length in second.items():
        if key not in total and len(total) >= limit:
            del total[min(total, key=total.__getitem__)]
        total[key] = total.get(key, 0) + length
    return total


def merged(*several: Shares) -> Shares:
    total: Shares = {}
    for shares in several:
        for cause, length in shares.items():
            total[cause] = total.get(cause, 0) + length
    return {cause: length for cause, length in total.items() if length > 0}


def scaled(shares: Shares, total: int) -> Shares:
    """The same proportions, adding up to `total`."""
    whole = sum(shares.values())
    if whole <= 0:
        return {Cause.UNKNOWN: total}
    return {cause: length * total // whole for cause, length in shares.items()}


def _detail(stack: Stack, cause: Cause, given: Detail | None) -> Detail | None:
    if (cause, given) in ((Cause.STARVED, Detail.CPU_QUOTA), (Cause.IO, Detail.CONNECT)):
        return given
    return detail_of(stack, cause)
