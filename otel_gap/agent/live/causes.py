"""Works out what each sample's time went to, and the causes of a whole gap when it ends.

It reads no clock.
"""

from math import inf

from otel_gap.agent.live.gap_samples import GapSamples, Shares, merged, scaled
from otel_gap.agent.live.thread_causes import BUSY, held_loop_shares, thread_shares
from otel_gap.agent.observe.gc_log import GcLog
from otel_gap.agent.observe.samples import BlindSample, GapEnd, Sample, TaskSample, ThreadSample
from otel_gap.conventions import Cause, Detail
from otel_gap.waits.python import in_loop_itself, standard_wait


def with_sample(samples: GapSamples, sample: Sample, gc: GcLog, tick: int) -> GapSamples:
    match sample:
        case BlindSample():
            return samples.plus(sample.end, {Cause.UNKNOWN: sample.end - samples.until})
        case ThreadSample():
            shares, cpu = thread_shares(sample, gc)
            is_connecting = sample.c_call == "connect" and not standard_wait(sample.stack)
            detail = (
                Detail.CPU_QUOTA if sample.cpu.was_throttled else Detail.CONNECT if is_connecting else None
            )
            return samples.plus(sample.cpu.end, shares, sample.stack, cpu, detail)
        case TaskSample(ready_for=None):
            return samples.plus(sample.end, _awaiting(sample, sample.end - samples.until, gc), sample.stack)
    return _with_ready_task(samples, sample, gc, tick)


def with_end(samples: GapSamples, noted: GapEnd, gc: GcLog, tick: int) -> GapSamples:
    """The whole account of a gap: the time since its last sample is added."""
    end = noted.end
    if (tail := end - samples.until) <= 0:
        return samples
    if noted.held and noted.is_loops_cpu:
        return samples.plus(end, held_loop_shares(noted.held, gc), noted.stack)
    if noted.held:
        shares, cpu = thread_shares(ThreadSample(cpu=noted.held), gc)
        return samples.plus(end, shares, noted.stack, cpu)
    last_shares, last_stack, detail = samples.last
    own_gc = min(tail, gc.between(samples.until, end, noted.thread)[0]) if noted.is_here else 0
    if last_shares and own_gc < tick:
        # The last sample stands for a while. The watchdog's budget can leave a longer tail.
        reach = min(tail, 4 * tick + (end - samples.since) // 4)
        samples = samples.plus(
            samples.until + reach, scaled(last_shares, reach), last_stack, noted.cpu, detail
        )
        own_gc = 0
    own_gc = 0 if noted.is_task else own_gc
    return samples.plus(end, merged({Cause.GC: own_gc}, {Cause.UNKNOWN: end - samples.until - own_gc}))


def _awaiting(sample: TaskSample, length: int, gc: GcLog) -> Shares:
    """After the interpreter was held, the loop may get to run first, and the task to wait anew."""
    waited = 0 if sample.waited_for is None else min(length, int(sample.waited_for * 1e9))
    if sample.held is None or sample.is_same_wait or waited == length:
        return {sample.cause: length}
    shares = held_loop_shares(sample.held, gc)
    kept_out = {each: shares.get(each, 0) for each in (Cause.GIL, Cause.GC)}
    total = min(sum(kept_out.values()), length - waited)
    # Without a sign that it has moved, the loop may have wanted to run for another task's sake.
    is_sure = sample.is_same_wait is False or sample.waited_for is not None
    return merged(scaled(kept_out if is_sure else {}, total), {sample.cause: length - total})


def _with_ready_task(samples: GapSamples, sample: TaskSample, gc: GcLog, tick: int) -> GapSamples:
    """For a task that could go on, and waits for its loop."""
    now, cause, ready_for = sample.end, sample.cause, sample.ready_for or 0
    length = now - samples.until
    # Where the budget has kept the looks far apart, it may have been ready for a moment only.
    reach = sample.lateness + 2 * tick + (now - samples.since) // 10
    is_turning = in_loop_itself(sample.loop_stack)
    if is_turning and sample.held is None:
        if sample.is_scheduled and length <= reach:
            cause = _between_turns(sample, length) or cause
        return samples.plus(now, {cause: length}, () if cause is Cause.EVENT_LOOP else sample.stack)
    late = int(min(length, reach if ready_for == inf else ready_for * 1e9))
    start = now - late
    if late < length and ready_for == inf:
        samples = samples.plus(start, scaled(samples.last[0], length - late), samples.last[1])
    elif late < length:
        samples = samples.plus(start, {cause: length - late}, sample.stack)
    if is_turning and sample.held:  # so the loop itself was kept from running
        return samples.plus(now, scaled(held_loop_shares(sample.held, gc), late), sample.stack)
    collecting = min(late, sum(gc.between(start, now, sample.loop_thread)))
    shares = merged({Cause.GC: collecting}, {Cause.EVENT_LOOP: late - collecting})
    return samples.plus(now, shares, sample.loop_stack)


def _between_turns(sample: TaskSample, length: int) -> Cause | None:
    """For a task that is ready on a busy loop; None if the loop is not busy.

    A loop lets go of the interpreter between its turns, so short callbacks are never caught running.
    """
    if not sample.loop_cpu or sample.loop_cpu < BUSY * length:
        return None
    if sample.loop_queue is None:  # uvloop does not show its queue
        return Cause.UNKNOWN
    return Cause.EVENT_LOOP if sample.loop_queue > 1 else Cause.CPU
