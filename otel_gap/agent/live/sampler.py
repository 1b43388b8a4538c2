"""Looks at the spans that have been quiet for a while, and only at those."""

import asyncio
import sys
import time
from collections import deque
from itertools import islice
from math import inf
from types import FrameType
from typing import Any
from weakref import ref

from otel_gap.agent.live import awaits, kernel, stacks
from otel_gap.agent.live.clocks import History, ThreadClock
from otel_gap.agent.live.gc_timer import GcTimer
from otel_gap.agent.live.place import Place
from otel_gap.agent.live.pools import Pools
from otel_gap.agent.live.schedule import choose, crowd_of, next_look
from otel_gap.agent.live.snapshot import held_frames
from otel_gap.agent.live.tracker import Node
from otel_gap.agent.live.trail import Shares, Trail, merged, scaled
from otel_gap.agent.live.verdict import Stretch, share_out
from otel_gap.agent.live.waits import purpose_of, thread_wait
from otel_gap.agent.stalls.actors import outwards
from otel_gap.agent.stalls.objects import attribute, is_a
from otel_gap.conventions import Cause

_MOST_CLOCKS = 512
_MOST_COUNTS = 4  # of wakes in one tick, since each reads a file
_BUSY_LOOP = 0.15  # of a core
_LOOP_MODULES = ("asyncio.", "selectors", "uvloop.")


class Look:
    """One moment. The frames are good only until it ends."""

    def __init__(self, frames: dict[int, FrameType], spans: dict[int, Node]) -> None:
        self.now = time.time_ns()
        self.pools = Pools()
        self.crowd = crowd_of(spans, self.now)
        self._spans = spans
        self._crowded: dict[tuple[int, int], bool] = {}
        self._frames = frames
        self._calls: dict[int, stacks.Calls] = {}

    def frames(self, ident: int) -> list[FrameType]:
        return list(outwards(self._frames.get(ident)))

    def calls(self, ident: int) -> stacks.Calls:
        if ident not in self._calls:
            self._calls[ident] = stacks.read(outwards(self._frames.get(ident)))
        return self._calls[ident]

    def is_crowded(self, place: Place) -> bool:
        """Whether more than one innermost span was started there."""
        key = place.ident, id(place.task)
        if key not in self._crowded:
            there = (node for node in self._spans.values() if node.place.ident == place.ident)
            own = (node for node in there if node.place.task is place.task and not node.running)
            self._crowded[key] = len(list(islice(own, 2))) > 1
        return self._crowded[key]


class Sampler:
    def __init__(self, tick: int, gc_timer: GcTimer) -> None:
        self._tick = tick
        self._gc_timer = gc_timer
        self._process = History(128)
        self._workers: dict[int, ThreadClock] = {}
        self.watchdog_id: int | None = None
        self.due_at = 0  # when the watchdog means to wake; 0 without one
        self._watchdog_wakes: int | None = None

    def note_pause(self, seconds: float) -> None:
        """For the watchdog thread, as it goes to sleep."""
        self._watchdog_wakes = kernel.own_wakes()
        self.due_at = time.time_ns() + int(seconds * 1e9)

    def sample(self, spans: dict[int, Node]) -> None:
        """For the watchdog thread."""
        if due := choose(spans, time.time_ns(), self._tick):
            with held_frames() as frames:
                look = Look(frames, spans)
                for key, node in due:
                    self._sample(key, node, look)
        self._note_clocks({node.place.thread for node in islice(reversed(spans.values()), _MOST_CLOCKS)})

    def _note_clocks(self, threads: set[ThreadClock]) -> None:
        now = time.time_ns()
        self.note_process_clock()
        counts = _MOST_COUNTS
        for thread in threads:
            if thread.has_ended or (cpu := kernel.cpu_ns(thread.native_id)) is None:
                continue
            # A long request's earlier wakes must not pass for waits for the interpreter in its gap.
            if counts and now > thread.stale_at + self._tick and cpu != thread.history.latest():
                counts -= 1
                _count_wakes(thread, now, now)
            thread.history.add(now, cpu)

    def note_process_clock(self) -> None:
        self._process.add(time.time_ns(), self._process_cpu())

    def _process_cpu(self) -> int:
        """Without the watchdog's own."""
        watchdog = self.watchdog_id and kernel.cpu_ns(self.watchdog_id)
        return time.process_time_ns() - (watchdog or 0)

    def _sample(self, key: int, node: Node, look: Look) -> None:
        since, trail = node.since, node.trail
        if trail is None or trail.since != since:
            trail = node.trail = _new_trail(node)
        if look.now <= trail.until:  # the clock was set back
            return
        place = self._locate(key, node, trail, look)
        trail.next_look = next_look(since, look.now, place is not None, look.crowd)
        if place is None:
            trail.add(look.now, {Cause.UNKNOWN: look.now - trail.until}, ())
        elif place.task is None:
            self._sample_thread(place.thread, trail, look)
        else:
            self._sample_task(place, trail, look)

    def _locate(self, key: int, node: Node, trail: Trail, look: Look) -> Place | None:
        """Where the span's work is, if that is beyond doubt."""
        if place := node.current_place(key):
            trail.was_current = True
            return place
        # A span need not be made current, but then nothing else may be going on there.
        place = node.place
        if trail.was_current or not place.has_own_stack() or look.is_crowded(place):
            return None
        current, span = place.current_span(), node.span
        is_ours = not current.is_valid or current.trace_id == span.context.trace_id
        return place if is_ours else None

    def _sample_thread(self, thread: ThreadClock, trail: Trail, look: Look, is_shared: bool = False) -> None:
        calls = look.calls(thread.ident)
        cpu = kernel.cpu_ns(thread.native_id)
        if cpu is not None and cpu == trail.clock and trail.thread is thread and calls == trail.last[1]:
            state = trail.state  # it has not run
        else:
            state = trail.state = kernel.state_of(thread.native_id)
        stretch = self._stretch(trail, thread, look.now, cpu, self._was_held(look.now))
        stretch.state, stretch.wait, stretch.purpose = state, thread_wait(calls), purpose_of(calls)
        if stretch.wait is Cause.FUTURE and look.pools.keep_waiting(look.frames(thread.ident)):
            stretch.wait = Cause.POOL_QUEUE
        if stretch.own_cpu:
            stretch.wakes = _count_wakes(thread, trail.until, look.now)
        if is_shared and stretch.own_cpu and state is not None and state.is_blocked:
            stretch.own_cpu = min(stretch.own_cpu, 1)  # other tasks' work, before this one's call
        trail.add(look.now, share_out(stretch), calls, stretch.own_cpu)
        trail.thread, trail.clock = thread, cpu

    def _sample_task(self, place: Place, trail: Trail, look: Look) -> None:
        found = awaits.inspect(place.task, look.pools)
        if found.cause is None:
            thread = place.thread if found.worker is None else self._clock_of(found.worker)
            if found.worker is None or any(_is_own(call) for call in look.calls(thread.ident)):
                self._sample_thread(thread, trail, look, is_shared=found.worker is None)
                return
        trail.thread = None
        cause, length = found.cause or Cause.FUTURE, look.now - trail.until
        awaited_before = trail.waiter
        trail.waiter = ref(found.waiter) if is_a(found.waiter, asyncio.Future) else None
        was_held = self._was_held(look.now)
        if found.ready_for is None:
            shares = {cause: length}
            if was_held and not (awaited_before and awaited_before() is found.waiter):
                shares = self._before_this_wait(place.thread, trail, look, found, awaited_before is not None)
            trail.add(look.now, shares, found.calls)
            return
        blocker = look.calls(place.ident)
        # Where the budget has kept the looks far apart, it may have been ready for a moment only.
        reach = max(0, look.now - self.due_at) + 2 * self._tick + (look.now - trail.since) // 10
        if _is_turning(blocker) and not was_held:
            if found.is_scheduled and length <= reach:
                cause = _between_turns(place, trail.until, look.now) or cause
            trail.add(look.now, {cause: length}, () if cause is Cause.EVENT_LOOP else found.calls)
            return
        late = int(min(length, reach if found.ready_for == inf else found.ready_for * 1e9))
        start = look.now - late
        collecting = min(late, sum(self._gc_timer.between(start, look.now, place.ident)))
        if late < length:
            if found.ready_for == inf:
                trail.add(start, scaled(trail.last[0], length - late), trail.last[1])
            else:
                trail.add(start, {cause: length - late}, found.calls)
        if _is_turning(blocker):  # so the loop itself was kept from running
            shares = self._held_out(place.thread, start, look.now, kernel.cpu_ns(place.thread.native_id))
            trail.add(look.now, shares, found.calls)
        else:
            trail.add(
                look.now, merged({Cause.GC: collecting}, {Cause.EVENT_LOOP: late - collecting}), blocker
            )

    def _before_this_wait(
        self, thread: ThreadClock, trail: Trail, look: Look, found: awaits.Awaiting, has_moved: bool
    ) -> Shares:
        """After the interpreter was held, the loop may get to run first, and the task to wait anew."""
        length = look.now - trail.until
        cause = found.cause or Cause.FUTURE
        waited = 0 if found.waited_for is None else min(length, int(found.waited_for * 1e9))
        if waited == length:
            return {cause: length}
        shares = self._held_out(thread, trail.until, look.now, kernel.cpu_ns(thread.native_id))
        kept_out = {each: shares.get(each, 0) for each in (Cause.GIL, Cause.GC)}
        total = min(sum(kept_out.values()), length - waited)
        # Without a sign that it has moved, the loop may have wanted to run for another task's sake.
        is_sure = has_moved or found.waited_for is not None
        return merged(scaled(kept_out if is_sure else {}, total), {cause: length - total})

    def _held_out(self, thread: ThreadClock, start: int, end: int, cpu: int | None) -> Shares:
        """A stretch in which a loop could not run. What its thread did itself may be any task's work."""
        stretch = self._stretch(Trail(start), thread, end, cpu, True)
        stretch.wakes = _count_wakes(thread, start, time.time_ns())
        shares = share_out(stretch)
        return merged({Cause.UNKNOWN: shares.pop(Cause.CPU, 0)}, shares)

    def _clock_of(self, worker: Any) -> ThreadClock:
        clock = self._workers.get(worker.native_id)
        if clock is None:
            if len(self._workers) > 1024:
                self._workers.clear()
            clock = self._workers[worker.native_id] = ThreadClock(worker.ident, worker.native_id)
        return clock

    def _was_held(self, now: int) -> bool:
        return self.due_at > 0 and now - self.due_at > 2 * self._tick

    def _was_locked_out(self, now: int) -> bool:
        """Whether the late watchdog kept waking to ask for the interpreter, as a stopped one does not."""
        wakes = self.watchdog_id and kernel.wakes_of(self.watchdog_id)
        if wakes is None or self._watchdog_wakes is None:
            return False
        return (wakes - self._watchdog_wakes) * sys.getswitchinterval() * 1e9 > (now - self.due_at) / 2

    def _stretch(
        self, trail: Trail, thread: ThreadClock, end: int, cpu: int | None, was_held: bool
    ) -> Stretch:
        start = trail.until
        if cpu is None:
            own = None
        elif trail.thread is thread and trail.clock is not None:
            own = cpu - trail.clock
        else:
            own = thread.history.used_since(start, end, cpu)
        own_gc, other_gc = self._gc_timer.between(start, end, thread.ident)
        return Stretch(
            length=end - start,
            own_cpu=own,
            other_cpu=max(0, (self._process.used_since(start, end, self._process_cpu()) or 0) - (own or 0)),
            own_gc=own_gc,
            other_gc=other_gc,
            was_held=was_held,
            was_locked_out=was_held and self._was_locked_out(end),
        )

    def finish(self, node: Node, end: int, ident: int) -> Trail:
        """The whole account of a gap that has just ended, for the thread that ended it."""
        place, trail = node.place, node.trail
        is_here = place.is_here(ident)
        if trail is None or trail.since != node.since or not (trail.was_current or is_here):
            trail = _new_trail(node)
        trail = trail.copy()
        tail, now = end - trail.until, time.time_ns()
        if tail <= 0:
            return trail
        last_shares, last_calls = trail.last
        is_recent = is_here and abs(now - end) < self._tick
        own_gc = min(tail, self._gc_timer.between(trail.until, end, place.ident)[0]) if is_here else 0
        if is_recent and self._was_held(now) and not place.is_greenlet:
            self._finish_held(place, trail, end)
            return trail
        if last_shares and own_gc < self._tick:
            # The last sample stands for a while. The watchdog's budget can leave a longer tail.
            reach = min(tail, 4 * self._tick + (end - node.since) // 4)
            cpu = None
            if is_recent and trail.thread is place.thread and trail.clock is not None:
                cpu = time.thread_time_ns() - trail.clock
            trail.add(trail.until + reach, scaled(last_shares, reach), last_calls, cpu)
            own_gc = 0
        own_gc = own_gc if place.task is None else 0
        trail.add(end, merged({Cause.GC: own_gc}, {Cause.UNKNOWN: end - trail.until - own_gc}), ())
        return trail

    def _finish_held(self, place: Place, trail: Trail, end: int) -> None:
        """The watchdog has not had its turn yet, so the clocks and this thread's stack must do."""
        cpu = time.thread_time_ns() if kernel.HAS_THREAD_CLOCKS else None
        calls = self._gc_timer.stack_since(trail.until, place.ident) or stacks.read(outwards(sys._getframe()))
        if place.task is not None and trail.thread is not place.thread:
            trail.add(end, self._held_out(place.thread, trail.until, end, cpu), calls)
            return
        stretch = self._stretch(trail, place.thread, end, cpu, True)
        stretch.wakes = _count_wakes(place.thread, trail.until, end)
        trail.add(end, share_out(stretch), calls, stretch.own_cpu)


def _new_trail(node: Node) -> Trail:
    trail = Trail(node.since)
    if (unseen := node.place.made_at - node.since) > 0:  # the span's start was back-dated
        trail.add(node.place.made_at, {Cause.UNKNOWN: unseen}, ())
    return trail


def _count_wakes(thread: ThreadClock, start: int, now: int) -> int | None:
    if (wakes := kernel.wakes_of(thread.native_id)) is None:
        return None
    count = thread.wakes.burst_since(start, wakes)
    thread.wakes.add(now, wakes)
    return count


def _between_turns(place: Place, start: int, now: int) -> Cause | None:
    """For a task that is ready on a busy loop; None if the loop is not busy.

    A loop lets go of the interpreter between its turns, so short callbacks are never caught running.
    """
    cpu = kernel.cpu_ns(place.thread.native_id)
    used = cpu and place.thread.history.used_since(start, now, cpu)
    if not used or used < _BUSY_LOOP * (now - start):
        return None
    ready = attribute(place.loop, "_ready")
    if type(ready) is not deque:  # uvloop does not show its queue
        return Cause.UNKNOWN
    return Cause.EVENT_LOOP if len(ready) > 1 else Cause.CPU


def _is_own(call: stacks.Call) -> bool:
    module = stacks.module_of(call.code.co_filename)
    return module is None or not module.startswith(("anyio.", "threading", "queue"))


def _is_turning(calls: stacks.Calls) -> bool:
    """Whether a loop's thread is in the loop's own code, and no callback's."""
    modules = (stacks.module_of(call.code.co_filename) or "" for call in calls[:2])
    return all(module.startswith(_LOOP_MODULES) for module in modules)
