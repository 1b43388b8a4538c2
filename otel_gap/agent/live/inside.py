"""Picks out the time within a childless span that was not its own work."""

from collections.abc import Iterator

from otel_gap.agent.live.gap_samples import GapSamples, Kind, no_samples
from otel_gap.conventions import Cause, Detail

_NEVER_OWN_WORK = (
    *(Cause.LOCK, Cause.SLEEP, Cause.POOL_QUEUE),
    *(Cause.GC, Cause.GIL, Cause.EVENT_LOOP, Cause.STARVED),
)
_BEFORE_THE_CALL = (Detail.DNS, Detail.CONNECT, Detail.TLS)


def is_own_work(kind: Kind, *, calls_a_peer: bool) -> bool:
    """A span that calls a peer is there to wait for its reply, and any other to compute or do I/O."""
    cause, detail = kind
    if cause in _NEVER_OWN_WORK:
        return False
    return not (calls_a_peer and (cause is Cause.CPU or detail in _BEFORE_THE_CALL))


def waits_inside(samples: GapSamples, min_gap: int, *, calls_a_peer: bool) -> Iterator[GapSamples]:
    """One account for each cause that took the minimum, from about when it was first seen.

    A cause that came and went, such as a back-off between attempts, is given as one stretch.
    """
    by_cause: dict[Cause, GapSamples] = {}
    shares = samples.shares
    # Collections are a part of computing, unless they take longer than the rest of it.
    hides_gc = shares.get(Cause.GC, 0) < shares.get(Cause.CPU, 0)
    for kind, time in samples.kinds.items():
        if not (is_own_work(kind, calls_a_peer=calls_a_peer) or (hides_gc and kind[0] is Cause.GC)):
            known = by_cause.get(kind[0]) or no_samples(time.first_seen)
            by_cause[kind[0]] = known._replace(
                until=known.until + time.length, kinds=known.kinds | {kind: time}
            )
    found = sorted((each for each in by_cause.values() if each.until - each.since >= min_gap), key=_start)
    free_from, left = samples.since, sum(each.until - each.since for each in found)
    for each in found:  # moved just enough that they neither overlap nor pass the span's end
        start, length = max(free_from, min(each.since, samples.until - left)), each.until - each.since
        free_from, left = start + length, left - length
        yield each._replace(since=start, until=free_from, functions=samples.functions)


def _start(samples: GapSamples) -> int:
    return samples.since
