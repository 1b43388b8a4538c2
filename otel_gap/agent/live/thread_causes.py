"""Shares out a stretch of one thread's time among the causes."""

from dataclasses import replace

from otel_gap.agent.live.gap_samples import Shares, merged
from otel_gap.agent.observe.gc_log import GcLog
from otel_gap.agent.observe.kernel import ThreadState
from otel_gap.agent.observe.samples import CpuUse, ThreadSample
from otel_gap.conventions import Cause
from otel_gap.waits.python import in_idle_loop, library_wait, standard_wait
from otel_gap.waits.python_catalog import C_WAITS

BUSY = 0.15  # of a core. It is low, since the process may have only a part of one.
_STARVED = 0.1  # of a stretch; any thread waits a little for its core
_SYSTEM_CALLS = {
    ThreadState.SLEEPING: Cause.SLEEP,
    ThreadState.IO: Cause.IO,
    ThreadState.FILE_LOCK: Cause.LOCK,
}


def thread_shares(sample: ThreadSample, gc: GcLog) -> tuple[Shares, int | None]:
    """Also the CPU time that was the span's own."""
    use = sample.cpu
    if sample.runs_other_tasks and use.own and sample.state is not None and sample.state.is_blocked:
        sample = replace(sample, cpu=replace(use, own=1))  # that was their work, before this one's call
    return _share_out(sample, *gc.between(use.start, use.end, use.thread)), sample.cpu.own


def held_loop_shares(use: CpuUse, gc: GcLog) -> Shares:
    """For a stretch in which a loop could not run. What its thread did itself may be any task's work."""
    shares, _ = thread_shares(ThreadSample(cpu=use), gc)
    return merged({Cause.UNKNOWN: shares.pop(Cause.CPU, 0)}, shares)


def _share_out(sample: ThreadSample, own_gc: int, other_gc: int) -> Shares:
    use = sample.cpu
    own_gc = min(own_gc, use.length)
    rest = use.length - own_gc
    shown = _shown_wait(sample)
    waiting = _waiting_for(sample, shown)
    if use.own is None:
        return merged({Cause.GC: own_gc}, {waiting or Cause.UNKNOWN: rest})
    cpu = min(rest, max(0, use.own - own_gc))
    if use.run_delay and use.run_delay >= _STARVED * rest:
        # A thread that waits for the interpreter wakes often, and queues for a core each time in vain.
        others = 0 if waiting or sample.state is ThreadState.RUNNING else use.others
        if (starved := min(use.run_delay, rest - cpu - others)) > 0:
            ran = replace(sample, cpu=replace(use, end=use.end - starved, run_delay=None))
            return merged(_share_out(ran, own_gc, other_gc), {Cause.STARVED: starved})
    if sample.state is ThreadState.RUNNING and use.wakes == 0 and cpu > 0:
        # It never waited, not even for the interpreter, though a hypervisor may have taken its core.
        return merged({Cause.GC: own_gc}, {Cause.CPU: rest})
    # A C call can hold the interpreter while it blocks, and then it uses no CPU.
    others_ran = (use.others >= BUSY * rest or use.was_locked_out) and use.own > 0
    if cpu >= BUSY * rest and not waiting:
        # The system may have kept it off the CPU for a part, which is not another cause.
        cpu = max(cpu, rest * cpu // max(1, cpu + use.others))
    rest -= cpu
    kept_out = 0
    if others_ran and use.was_held:
        kept_out = rest
        if use.wakes is not None:
            # Each round of waiting lasts the switch interval, or longer on a busy machine.
            rounds = use.wakes * use.switch_interval
            kept_out = rest if rounds > rest * 0.6 else rounds
    elif others_ran and not waiting:
        kept_out = rest
    other_gc = min(kept_out, other_gc)
    return merged(
        {Cause.GC: own_gc + other_gc, Cause.CPU: cpu, Cause.GIL: kept_out - other_gc},
        {waiting or shown or Cause.UNKNOWN: rest - kept_out},
    )


def _shown_wait(sample: ThreadSample) -> Cause | None:
    """The wait that the stack shows, provided that the thread is not running."""
    found = standard_wait(sample.stack)
    if found is None and sample.c_call == "get" and sample.cpu.own is None:
        return None  # nothing would tell a queue's from a dictionary's
    wait = found.wait if found else C_WAITS.get(sample.c_call or "")
    if wait is None:
        return None
    return Cause.POOL_QUEUE if wait.cause is Cause.FUTURE and sample.is_queued else wait.cause


def _waiting_for(sample: ThreadSample, shown: Cause | None) -> Cause | None:
    """None if the thread was running, or wanted to."""
    state, use = sample.state, sample.cpu
    if state in _SYSTEM_CALLS:
        cause = _SYSTEM_CALLS[state]
    elif state is ThreadState.PARKED or use.own == 0:
        cause = shown or Cause.UNKNOWN
    elif state is None and shown and (use.own or 0) < BUSY * use.length:
        cause = shown  # without the system's word, `get` may be a dictionary's, and the thread at work
    else:
        return None
    if in_idle_loop(sample.stack):  # a thread in `asyncio.run` waits for a task, whatever the system call
        return Cause.FUTURE
    library = library_wait(sample.stack, cause)
    return library.wait.cause if library else cause
