"""The time that each sample stands for.

Once a period, the JVM samples up to five threads that run Java code, and one that is in native code.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from otel_gap.analysis.arrays import Bools, Ints, run_starts, sort_by
from otel_gap.recording import Chunk, Event

_REACH = 1.2  # periods, since the sampler sleeps for one after each round
_MAX_PERIODS = 15  # for which one sample can stand
_MAX_NATIVE_PERIODS = 5  # between two native samples: their period can be longer, and the sampler late
_FULL_ROUND = 4  # samples a period, on average, at which threads must be taking turns
_NEIGHBOURS = 4  # on either side


def event_starts(chunk: Chunk) -> Ints:
    """The start of each event. That of a sample is the start of the time that it stands for."""
    events, period = chunk.events, chunk.sample_period
    starts: Ints = events["start"].copy()
    rows = np.flatnonzero(events["kind"] >= Event.JAVA_SAMPLE)
    rows = rows[np.argsort(starts[rows], kind="stable")]
    thread, time, is_java = events["thread"][rows], starts[rows], events["kind"][rows] == Event.JAVA_SAMPLE
    if is_java.any():
        starts[rows[is_java]] = _java_starts(thread, time, is_java, period)
    if not is_java.all():
        starts[rows[~is_java]] = _native_starts(thread[~is_java], time[~is_java], period)
    return starts


def _previous(thread: Ints) -> Ints:
    """The row of the same thread's sample before each; its own if there is none."""
    order = sort_by(thread)
    previous = np.empty(len(order), np.int64)
    previous[order] = np.where(run_starts(thread[order]), order, np.roll(order, 1))
    return previous


def _native_starts(thread: Ints, time: Ints, period: int) -> Ints:
    """The thread's sample before, if it cannot have missed a turn since; else the sample's own time."""
    previous, row = _previous(thread), np.arange(len(thread))
    came_twice = np.maximum.accumulate(np.where(previous < row, previous, -1)) > previous
    in_time = time - time[previous] <= (row - previous) * period * _MAX_NATIVE_PERIODS
    return np.where(in_time & ~came_twice, time[previous], time)


def _java_starts(thread: Ints, time: Ints, is_java: Bools, period: int) -> Ints:
    """When the time of each Java sample begins; it ends at the sample. Takes all samples, in order of time.

    A sample stands for about one period, and for more only where the sampler could not have come sooner.
    """
    since = (time - time[0]).astype(np.float64)
    clock = _without_stalls(since, is_java, period)
    own_clock = clock[is_java]
    start = np.interp(own_clock - _REACH * period, clock, since, left=-_REACH * period)

    # Where threads take turns, a sample stands for the whole turn, unless its thread missed one.
    previous = _previous(thread[is_java])
    turn, waited = np.arange(len(previous)) - previous, own_clock - own_clock[previous]
    usual = np.median(sliding_window_view(np.pad(turn, _NEIGHBOURS, "edge"), 2 * _NEIGHBOURS + 1), axis=1)
    took_turns = (turn > 0) & (turn * period >= _FULL_ROUND * waited) & (turn <= 1.5 * usual)
    start = np.where(took_turns, since[is_java][previous], start)
    reach = np.minimum(since[is_java] - start, _MAX_PERIODS * period)
    starts: Ints = time[is_java] - reach.astype(np.int64)
    return starts


def _without_stalls(since: np.ndarray, is_java: Bools, period: int) -> np.ndarray:
    """A clock that stands still while the sampler is late, as it is on a busy machine.

    A thread that stays in native code, as a server's acceptor does, gives a sample every round. Without
    one, a silence may just as well mean that no thread ran.
    """
    step = np.diff(since, prepend=0)
    last_native = np.maximum.accumulate(np.where(is_java, -np.inf, since))
    next_native = np.minimum.accumulate(np.where(is_java, np.inf, since)[::-1])[::-1]
    is_late = next_native - np.append(-np.inf, last_native[:-1]) <= _MAX_PERIODS * period
    return np.cumsum(np.where(is_late, np.minimum(step, period), step))
