"""Accounts for a span's short stretches together, from the few of them that a sample fell into."""

from dataclasses import dataclass, field

from otel_gap.agent.live.gap_samples import GapSamples, KindOfTime, no_samples, summed, with_kinds
from otel_gap.conventions import SCATTERED_MIN_SHARE, Cause
from otel_gap.waits.model import Stack

MAX_SAMPLED = 200
_MIN_SAMPLED = 2  # one sample is chance
_MAX_FUNCTIONS = 64
_MAX_CALLS = 8
_TINY_PIECE = 2_000_000  # nanoseconds. The watchdog never gets the interpreter in a busy one.
_ALL_CPU = 0.9


@dataclass(slots=True)
class Pieces:
    """The short stretches of a span since the watchdog first found it open. Times are nanoseconds."""

    watched_from: int
    first: int = 0
    last: int = 0
    count: int = 0
    length: int = 0
    long_gaps: int = 0  # the time of its other stretches
    timed: int = 0  # the part of `length` for which the thread's CPU clock was read
    cpu: int = 0
    calls: dict[Stack, int] = field(default_factory=dict)  # that ended some of the pieces, and how often
    sampled: list[tuple[GapSamples, int]] = field(default_factory=list)  # each with its piece's length

    def note_call(self, stack: Stack) -> None:
        self.calls = summed(self.calls, {stack: 1}, _MAX_CALLS)

    def estimate(self, start: int, end: int) -> int:
        """Their sum over the whole span, if the time before they were counted was like the rest."""
        counted_from = min(self.watched_from, self.first)
        pace = self.length / max(1, end - counted_from - self.long_gaps)
        return self.length + int(min(1, pace) * max(0, counted_from - start))

    def add_up_to_a_gap(self, start: int, end: int, min_gap: int) -> bool:
        return self.count > 1 and self.estimate(start, end) >= max(
            min_gap, SCATTERED_MIN_SHARE * (end - start)
        )


def scattered_samples(pieces: Pieces, total: int, tick: int, is_shared_thread: bool) -> GapSamples:
    """An account of `total` nanoseconds. On a shared thread, the CPU clock counts other tasks' work too."""
    samples = no_samples(pieces.first)
    kinds, functions = samples.kinds, samples.functions
    for each, length in pieces.sampled:
        # A piece that is shorter than a tick stands for the others that no sample fell into.
        weight = max(length, tick) / max(1, each.until - each.since)
        kinds = with_kinds(kinds, ((kind, _weighted(time, weight)) for kind, time in each.kinds.items()))
        functions = summed(functions, each.functions, _MAX_FUNCTIONS)
    computing = {kind: time for kind, time in kinds.items() if kind[0] is Cause.CPU}
    others = {kind: time for kind, time in kinds.items() if kind[0] is not Cause.CPU}
    are_tiny = pieces.length < _TINY_PIECE * pieces.count
    cpu_share = min(1, pieces.cpu / pieces.timed) if pieces.timed * 2 > pieces.length else None
    if is_shared_thread and not (are_tiny and (cpu_share or 0) >= _ALL_CPU):
        cpu_share = None
    if cpu_share is None:
        parts = [(kinds if len(pieces.sampled) >= _MIN_SAMPLED else {}, total, Cause.UNKNOWN)]
    else:
        cpu = int(total * cpu_share)
        if are_tiny and cpu:  # such as an ORM's work between its queries, which all lies beneath the call
            call = max(pieces.calls, key=pieces.calls.__getitem__, default=())
            computing = samples.plus(1, {Cause.CPU: cpu}, call).kinds
        parts = [(computing, cpu, Cause.CPU)]
        parts += [(others if len(pieces.sampled) >= _MIN_SAMPLED else {}, total - cpu, Cause.UNKNOWN)]
        samples = samples._replace(cpu=cpu)
    for seen, length, otherwise in parts:
        whole = sum(time.length for time in seen.values())
        shared_out = {kind: _weighted(time, length / whole) for kind, time in seen.items()}
        shared_out = shared_out or {(otherwise, None): KindOfTime(pieces.first, length, {})}
        samples = samples._replace(kinds=with_kinds(samples.kinds, shared_out.items()))
    return samples._replace(until=pieces.last, functions=functions)


def _weighted(time: KindOfTime, weight: float) -> KindOfTime:
    stacks = {stack: int(length * weight) for stack, length in time.stacks.items()}
    return KindOfTime(time.first_seen, int(time.length * weight), stacks)
