"""Takes samples of the spans that have been quiet for a while, and only of those."""

import asyncio
import sys
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from math import inf
from types import FrameType
from typing import Any, NamedTuple
from weakref import ref

from otel_gap.agent.observe import kernel
from otel_gap.agent.observe.awaits import Awaiting, inspect_task, with_awaiters
from otel_gap.agent.observe.bytecode import c_call_at
from otel_gap.agent.observe.clocks import ThreadClock
from otel_gap.agent.observe.coroutines import loop_of
from otel_gap.agent.observe.execution_context import ExecutionContext
from otel_gap.agent.observe.greenlets import inspect_greenlet
from otel_gap.agent.observe.objects import attribute, is_a
from otel_gap.agent.observe.queued_futures import QueuedFutures
from otel_gap.agent.observe.samples import BlindSample, CpuUse, GapEnd, Sample, TaskSample, ThreadSample
from otel_gap.agent.observe.stacks import outwards, own_stack, read_stack, thread_frames
from otel_gap.agent.observe.tracker import TrackedSpan
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.agent.unpatched import get_ident
from otel_gap.conventions import Cause
from otel_gap.waits.model import Stack
from otel_gap.waits.modules import is_within, library_module
from otel_gap.waits.python import awaits_async_to_sync

_MAX_CLOCKS = 512
_MAX_WAKE_COUNTS = 4  # in one tick, since each reads a file
_MAX_WORKERS = 1024
_FEW_WAKES = 2  # as the watchdog's own looks cause
_RUNNABLE = (kernel.ThreadState.RUNNING, kernel.ThreadState.WANTS_INTERPRETER)


class SamplingCursor(NamedTuple):
    """Where the sampling of one gap has got to. The next sample starts from it."""

    until: int
    was_current: bool = False  # else the samples count only if the gap ends where they were taken
    thread: ThreadClock | None = None  # if the last sample was of a thread
    cpu: int | None = None  # that thread's clock
    stack: Stack = ()
    state: kernel.ThreadState | None = None
    waiter: "ref[Any] | None" = None  # the future that its task last awaited
    run_delay: int | None = None  # that thread's, in all
    call: tuple[int, int] = (0, 0)  # the id of its greenlet's innermost frame, and when that was first seen

    @classmethod
    def at(cls, start: int, tracked: TrackedSpan) -> "SamplingCursor":
        """For a stretch's first sample."""
        (since, ident, cpu), context = tracked.clock, tracked.context
        if since == start and ident == context.ident and context.is_plain_stack and kernel.HAS_THREAD_CLOCKS:
            return cls(start, thread=context.thread, cpu=cpu)
        return cls(start)


class SamplingRound:
    """The stacks and readings that all samples of one moment share.

    Its frames are good only until it ends.
    """

    def __init__(
        self, frames: dict[int, FrameType], spans: Iterable[TrackedSpan], clock: WatchdogClock
    ) -> None:
        self.now = time.time_ns()
        self.lateness, self.was_held = clock.lateness(self.now), clock.was_held(self.now)
        self.was_locked_out = self.was_held and clock.was_locked_out(self.now)
        self.pools = QueuedFutures()
        self._clock = clock
        self.frames = frames
        self._spans = spans
        self._stacks: dict[int, Stack] = {}

    @cached_property
    def was_throttled(self) -> bool:
        return self._clock.was_throttled()

    def stack(self, ident: int) -> Stack:
        if ident not in self._stacks:
            self._stacks[ident] = read_stack(outwards(self.frames.get(ident)))
        return self._stacks[ident]

    def is_crowded(self, context: ExecutionContext) -> bool:
        """Whether more than one innermost span was started there."""
        return self._innermost[_place_of(context)] > 1

    @cached_property
    def _innermost(self) -> Counter[tuple[int, int, int]]:
        return Counter(_place_of(each.context) for each in self._spans if not each.running)


class GapSampler:
    """Samples the stack and clocks of a quiet span. All but `note_end` is for the watchdog thread."""

    def __init__(self, tick: int, clock: WatchdogClock) -> None:
        self._tick = tick
        self._clock = clock
        self._workers: dict[int, ThreadClock] = {}

    @contextmanager
    def round(self, spans: Iterable[TrackedSpan]) -> Iterator[SamplingRound]:
        with thread_frames() as frames:
            yield SamplingRound(frames, spans, self._clock)

    def read_clocks(self, newest_first: Iterable[TrackedSpan]) -> None:
        """So that a later sample can tell how much CPU these spans' threads had used at any moment."""
        now = time.time_ns()
        self._clock.read_process()
        counts = _MAX_WAKE_COUNTS
        for thread in {each.context.thread for each in islice(newest_first, _MAX_CLOCKS)}:
            if thread.has_ended or (cpu := kernel.cpu_ns(thread.native_id)) is None:
                continue
            # A long request's earlier wakes must not pass for waits for the interpreter in its gap.
            if counts and now > thread.stale_at + self._tick and cpu != thread.cpu.latest():
                counts -= 1
                _count_wakes(thread, now, now)
            thread.cpu.add(now, cpu)

    def sample(
        self, span_id: int, tracked: TrackedSpan, cursor: SamplingCursor, this_round: SamplingRound
    ) -> tuple[Sample, SamplingCursor]:
        context = tracked.current_context(span_id)
        if context is not None:
            cursor = cursor._replace(was_current=True)
        elif not cursor.was_current and _is_alone(tracked, this_round):
            context = tracked.context
        else:
            return BlindSample(end=this_round.now), SamplingCursor(this_round.now, cursor.was_current)
        if tracked.bridged and awaits_async_to_sync(this_round.stack(context.ident)):
            context = tracked.current_context(span_id, *tracked.bridged) or context
        if (greenlet := context.greenlet) is not None:
            return self._sample_greenlet(greenlet, context.thread, cursor, this_round)
        if (task := context.task) is None:
            return self._sample_thread(context.thread, cursor, this_round)
        found = inspect_task(task, this_round.pools)
        if found.cause is None and found.worker is None:
            return self._sample_thread(context.thread, cursor, this_round, runs_other_tasks=True)
        if found.worker is not None:
            worker = self._clock_of(found.worker)
            modules = map(library_module, this_round.stack(worker.ident))
            if not all(is_within(module, "anyio", "threading", "queue") for module in modules):
                return self._sample_thread(worker, cursor, this_round)
        found.stack = with_awaiters(task, found.stack)
        waiter = ref(found.waiter) if is_a(found.waiter, asyncio.Future) else None
        sample = self._sample_task(context.thread, loop_of(task), found, cursor, this_round)
        return sample, SamplingCursor(this_round.now, cursor.was_current, waiter=waiter)

    @staticmethod
    def is_here(tracked: TrackedSpan) -> bool:
        return tracked.context.is_here()

    @staticmethod
    def cpu_since_child(tracked: TrackedSpan) -> int | None:
        """The calling thread's CPU time since it ended the span's latest child, if it did."""
        since, ident, cpu = tracked.clock
        return time.thread_time_ns() - cpu if since == tracked.since and ident == get_ident() else None

    own_stack = staticmethod(own_stack)

    def note_end(self, context: ExecutionContext, cursor: SamplingCursor, end: int, is_here: bool) -> GapEnd:
        """For the thread that ends a gap. It reads little, unless the watchdog has not had its turn."""
        noted = GapEnd(end=end, thread=context.ident, is_here=is_here, is_task=not context.is_plain_stack)
        now, thread = time.time_ns(), context.thread
        if not is_here or abs(now - end) >= self._tick or end <= cursor.until:
            return noted
        if self._clock.was_held(now):
            cpu = time.thread_time_ns() if kernel.HAS_THREAD_CLOCKS else None
            noted.held = self._held_use(thread, cursor, end, cpu, self._clock.was_locked_out(now))
            noted.is_loops_cpu = noted.is_task and cursor.thread is not thread
            noted.stack = own_stack()
        elif cursor.thread is thread and cursor.cpu is not None:
            noted.cpu = time.thread_time_ns() - cursor.cpu
        return noted

    def _sample_thread(
        self,
        thread: ThreadClock,
        cursor: SamplingCursor,
        this_round: SamplingRound,
        runs_other_tasks: bool = False,
    ) -> tuple[Sample, SamplingCursor]:
        frame = this_round.frames.get(thread.ident)
        c_call = frame and c_call_at(frame.f_code, frame.f_lasti)
        stack = this_round.stack(thread.ident)
        cpu = kernel.cpu_ns(thread.native_id)
        has_run = cpu is None or cpu != cursor.cpu or cursor.thread is not thread or stack != cursor.stack
        state = kernel.state_of(thread.native_id) if has_run else cursor.state
        use = self._use(thread, cursor, this_round.now, cpu)
        use.was_held, use.was_locked_out = this_round.was_held, this_round.was_locked_out
        run_delay = cursor.run_delay if cursor.thread is thread else None
        if use.own:
            use.wakes = _count_wakes(thread, cursor.until, this_round.now)
            before, run_delay = run_delay, kernel.run_delay_ns(thread.native_id)
            if before is None and use.wakes is not None and use.wakes <= _FEW_WAKES and state in _RUNNABLE:
                before = 0  # it has not slept, so the time that it lacks was spent in the run queue
            if before is not None and run_delay is not None:
                use.run_delay = run_delay - before
                use.was_throttled = use.run_delay > use.own and this_round.was_throttled
        sample = ThreadSample(
            cpu=use,
            stack=stack,
            c_call=c_call,
            state=state,
            is_queued=this_round.pools.keep_waiting(outwards(frame)),
            runs_other_tasks=runs_other_tasks,
        )
        return sample, SamplingCursor(
            this_round.now, cursor.was_current, thread, cpu, stack, state, run_delay=run_delay
        )

    def _sample_greenlet(
        self, greenlet: Any, thread: ThreadClock, cursor: SamplingCursor, this_round: SamplingRound
    ) -> tuple[Sample, SamplingCursor]:
        if (frame := greenlet.gr_frame) is None:  # it is the one that runs
            return self._sample_thread(thread, cursor, this_round, runs_other_tasks=True)
        call = cursor.call if cursor.call[0] == id(frame) else (id(frame), this_round.now)
        found = inspect_greenlet(frame, (this_round.now - call[1]) / 1e9)
        if call is cursor.call and found.stack != cursor.stack:
            call, found.ready_for = (id(frame), this_round.now), None
        sample = self._sample_task(thread, None, found, cursor, this_round)
        return sample, SamplingCursor(this_round.now, cursor.was_current, stack=found.stack, call=call)

    def _sample_task(
        self,
        thread: ThreadClock,
        loop: object,
        found: Awaiting,
        cursor: SamplingCursor,
        this_round: SamplingRound,
    ) -> TaskSample:
        sample = TaskSample(
            end=this_round.now,
            stack=found.stack,
            cause=found.cause or Cause.FUTURE,
            ready_for=found.ready_for,
            waited_for=found.waited_for,
            is_scheduled=found.is_scheduled,
            is_same_wait=None if cursor.waiter is None else cursor.waiter() is found.waiter,
            lateness=this_round.lateness,
            loop_thread=thread.ident,
        )
        start = cursor.until
        if found.ready_for is not None:
            sample.loop_stack = this_round.stack(thread.ident)
            if found.ready_for != inf:
                start = max(start, this_round.now - int(found.ready_for * 1e9))
        if this_round.was_held and (found.ready_for is not None or not sample.is_same_wait):
            cpu = kernel.cpu_ns(thread.native_id)
            sample.held = self._held_use(
                thread, SamplingCursor(start), this_round.now, cpu, this_round.was_locked_out
            )
        elif found.is_scheduled and (cpu := kernel.cpu_ns(thread.native_id)):
            sample.loop_cpu = thread.cpu.used_since(cursor.until, this_round.now, cpu)
            ready = attribute(loop, "_ready")
            sample.loop_queue = len(ready) if type(ready) is deque else None
        return sample

    def _use(self, thread: ThreadClock, cursor: SamplingCursor, end: int, cpu: int | None) -> CpuUse:
        start = cursor.until
        if cpu is None:
            own = None
        elif cursor.thread is thread and cursor.cpu is not None:
            own = cpu - cursor.cpu
        else:
            own = thread.cpu.used_since(start, end, cpu)
        process = self._clock.process.used_since(start, end, self._clock.process_cpu()) or 0
        return CpuUse(
            start=start,
            end=end,
            thread=thread.ident,
            own=own,
            others=max(0, process - (own or 0)),
            switch_interval=int(sys.getswitchinterval() * 1e9),
        )

    def _held_use(
        self, thread: ThreadClock, cursor: SamplingCursor, end: int, cpu: int | None, was_locked_out: bool
    ) -> CpuUse:
        use = self._use(thread, cursor, end, cpu)
        use.was_held, use.was_locked_out = True, was_locked_out
        use.wakes = _count_wakes(thread, cursor.until, time.time_ns())
        return use

    def _clock_of(self, worker: Any) -> ThreadClock:
        clock = self._workers.get(worker.native_id)
        if clock is None:
            if len(self._workers) > _MAX_WORKERS:
                self._workers.clear()
            clock = self._workers[worker.native_id] = ThreadClock(worker.ident, worker.native_id)
        return clock


def _place_of(context: ExecutionContext) -> tuple[int, int, int]:
    return context.ident, id(context.task), id(context.greenlet)


def _is_alone(tracked: TrackedSpan, this_round: SamplingRound) -> bool:
    """A span need not be made current, but then nothing else may be going on where it began."""
    context = tracked.context
    if not context.has_own_stack() or this_round.is_crowded(context):
        return False
    current = context.current_span()
    return not current.is_valid or bool(current.trace_id == tracked.span.context.trace_id)


def _count_wakes(thread: ThreadClock, start: int, now: int) -> int | None:
    if (wakes := kernel.wakes_of(thread.native_id)) is None:
        return None
    count = thread.wakes.burst_since(start, wakes)
    thread.wakes.add(now, wakes)
    return count
