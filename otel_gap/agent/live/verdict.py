"""Shares out a stretch of one thread's time among the causes."""

import sys
from dataclasses import dataclass

from otel_gap.agent.live.kernel import State
from otel_gap.agent.live.trail import Shares, merged
from otel_gap.conventions import Cause

_BUSY = 0.15  # of a core. It is low, since the process may have only a part of one.
_SYSTEM_CALLS = {State.SLEEPING: Cause.SLEEP, State.IO: Cause.IO, State.FILE_LOCK: Cause.LOCK}


@dataclass(slots=True, kw_only=True)
class Stretch:
    """Times are nanoseconds."""

    length: int
    own_cpu: int | None  # None where threads' clocks cannot be read
    other_cpu: int  # of the process's other threads
    own_gc: int
    other_gc: int
    was_held: bool  # the watchdog could not run in it
    was_locked_out: bool = False  # and that was for want of the interpreter
    wakes: int | None = None  # about how many the thread had in it
    # What was seen at its end:
    state: State | None = None
    wait: Cause | None = None  # that the stack shows
    purpose: Cause | None = None  # of that wait, if a library is known to have one


def share_out(stretch: Stretch) -> Shares:
    own_gc = min(stretch.own_gc, stretch.length)
    rest = stretch.length - own_gc
    if stretch.own_cpu is None:
        return merged({Cause.GC: own_gc}, {_waiting_for(stretch) or Cause.UNKNOWN: rest})
    cpu = min(rest, max(0, stretch.own_cpu - own_gc))
    waiting = _waiting_for(stretch)
    if stretch.state is State.RUNNING and stretch.wakes == 0 and cpu > 0:
        # It never waited, not even for the interpreter, though it may have had to share a core.
        return merged({Cause.GC: own_gc}, {Cause.CPU: rest})
    # A C call can hold the interpreter while it blocks, and then it uses no CPU.
    others_ran = (stretch.other_cpu >= _BUSY * rest or stretch.was_locked_out) and stretch.own_cpu > 0
    if cpu >= _BUSY * rest and not waiting:
        # The system may have kept it off the CPU for a part, which is not another cause.
        cpu = max(cpu, rest * cpu // max(1, cpu + stretch.other_cpu))
    rest -= cpu
    kept_out = 0
    if others_ran and stretch.was_held:
        kept_out = rest
        if stretch.wakes is not None:
            # Each round of waiting lasts the switch interval, or longer on a busy machine.
            rounds = round(stretch.wakes * sys.getswitchinterval() * 1e9)
            kept_out = rest if rounds > rest * 0.6 else rounds
    elif others_ran and not waiting:
        kept_out = rest
    other_gc = min(kept_out, stretch.other_gc)
    return merged(
        {Cause.GC: own_gc + other_gc, Cause.CPU: cpu, Cause.GIL: kept_out - other_gc},
        {waiting or stretch.wait or Cause.UNKNOWN: rest - kept_out},
    )


def _waiting_for(stretch: Stretch) -> Cause | None:
    """None if the thread was running, or wanted to."""
    state = stretch.state
    if state in _SYSTEM_CALLS:
        return stretch.purpose or _SYSTEM_CALLS[state]
    if state is State.PARKED or stretch.own_cpu == 0:
        return stretch.purpose or stretch.wait or Cause.UNKNOWN
    # Without the system's word, `get` may be a dictionary's, and the thread at work.
    if state is None and stretch.wait and (stretch.own_cpu or 0) < _BUSY * stretch.length:
        return stretch.purpose or stretch.wait
    return None
