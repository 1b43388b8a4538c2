"""The stall watch: a cheap check twice a second, and a look at the stacks only when something is overdue."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from otel_gap.agent.observe.consumers.hooks import hook_consumers
from otel_gap.agent.observe.consumers.progress import ConsumerProgress
from otel_gap.agent.observe.idle_threads import IdleThreads
from otel_gap.agent.observe.loops import LoopPings
from otel_gap.agent.observe.objects import LOCALS_ARE_SAFE
from otel_gap.agent.observe.open_spans import OpenSpan, thread_key
from otel_gap.agent.observe.stacks import main_package
from otel_gap.agent.observe.survey.snapshot import may_be_stuck, take_snapshot
from otel_gap.agent.observe.survey.span_handover import SpanHandoverFinder
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.stalls.dead_consumers import dead_consumer_stall
from otel_gap.agent.stalls.episodes import Episodes, Mark, marks_of
from otel_gap.agent.stalls.findings import FoundStall, find_stalls
from otel_gap.agent.stalls.reporter import StallReporter
from otel_gap.agent.stalls.suspects import (
    StallSign,
    StallSuspect,
    StallSuspects,
    contexts_by_key,
    deadline_at,
)

_SHARE = 0.02  # of a core, that repeated looks may take from the application
_FIRST_SHARE = 0.2  # while a stall may be waiting for its first report
_LOOK_AGAIN = 2.0  # seconds, while the suspects stay the same


class StallWatch:
    """Checks for overdue work, and has it diagnosed and reported.

    All but `close` is for the watchdog thread.
    """

    def __init__(
        self,
        runtime: Runtime,
        clock: WatchdogClock,
        *,
        open_spans: Callable[[], list[OpenSpan]],
        record_operation: Callable[[str, float], None],
    ) -> None:
        self._after = runtime.stall_after
        self._exempt = runtime.stall_exempt
        self._clock = clock
        self._open_spans = open_spans
        self._consumers = ConsumerProgress(record_operation)
        self._threads = IdleThreads()
        self._handovers = SpanHandoverFinder()
        self._loops = LoopPings(patience=self._after / 4)
        self._reporter = StallReporter(runtime)
        self._episodes = Episodes(self._reporter)
        self._unhook = hook_consumers(self._consumers)
        self._harmless: dict[tuple[int, float], float] = {}  # idle threads, and when to ask again
        self._seen: set[Mark] = set()
        self._checked_at = self._looked_at = self._look_cost = 0.0
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._unhook()
        self._reporter.close()

    def check(self) -> None:
        if self._is_closed:
            return
        now, stops = self._clock.now(), self._clock.stops
        self._threads.read(now, was_stopped=bool(stops) and stops[-1][1] > self._checked_at)
        self._checked_at = now
        deadline = deadline_at(now, self._after, stops)
        idle = self._threads.idle_since(deadline)
        spans = self._handovers.follow(self._open_spans(), idle, deadline)
        suspects = self._suspects(spans, idle, now, deadline)
        deaths = (each for each in self._consumers.deaths.found() if each.since <= deadline)
        dead = [dead_consumer_stall(each, main_package()) for each in deaths]
        marks = marks_of(suspects.values()) | {mark for each in dead for mark in marks_of(each.suspects)}
        self._episodes.keep(marks, now)
        if marks and self._is_time_to_look(marks, now):
            started = time.thread_time()
            try:
                self._episodes.update([*dead, *self._look(suspects, spans, idle, now)], now)
            finally:
                self._seen, self._looked_at, self._look_cost = marks, now, time.thread_time() - started
        if self._is_closed:  # meanwhile
            self._reporter.close()

    def _is_time_to_look(self, marks: set[Mark], now: float) -> bool:
        pause = now - self._looked_at
        if marks == self._seen and pause < _LOOK_AGAIN:
            return False
        may_be_the_first = marks - self._seen and not self._episodes.marks()
        return pause >= self._look_cost / (_FIRST_SHARE if may_be_the_first else _SHARE)

    def _suspects(
        self, spans: list[OpenSpan], idle: Mapping[int, float], now: float, deadline: float
    ) -> dict[str, StallSuspect]:
        found = StallSuspects(deadline, self._exempt)
        consumers = list(self._consumers.states())
        found.add_spans(spans, found.add_consumers(consumers))
        # Asked early, a loop has had time to answer when its task falls due.
        tasks = [(span.task, span.progressed_at) for span in spans]
        tasks += [(each.task, each.since) for each in consumers if each.operation and each.since]
        self._loops.ping([task for task, since in tasks if task and now - since >= self._after / 2], now)
        overdue = {
            key: suspect
            for key, suspect in found.overdue.items()
            if suspect.task is None or self._loops.is_blocked(suspect.task, now) is not None
        }
        return self._idle_suspects(found, idle, now) | overdue

    def _idle_suspects(
        self, found: StallSuspects, idle: Mapping[int, float], now: float
    ) -> dict[str, StallSuspect]:
        idle = {ident: since for ident, since in idle.items() if ident not in found.excused}
        self._harmless = {
            key: until for key, until in self._harmless.items() if idle.get(key[0]) == key[1] and until > now
        }
        unsettled = {ident for ident, since in idle.items() if (ident, since) not in self._harmless}
        known = self._episodes.marks()
        kept = {i for i in unsettled if i in found.abandoned or (thread_key(i), idle[i]) in known}
        if new := unsettled - kept:
            kept |= may_be_stuck(new)
        # A thread that does not run cannot change its stack, so one look is enough.
        self._harmless |= {(ident, idle[ident]): float("inf") for ident in unsettled - kept}
        return {
            thread_key(ident): StallSuspect(
                ident, idle[ident], StallSign.ABANDONED if ident in found.abandoned else StallSign.IDLE
            )
            for ident in kept
        }

    def _look(
        self, suspects: dict[str, StallSuspect], spans: list[OpenSpan], idle: Mapping[int, float], now: float
    ) -> list[FoundStall]:
        if not suspects:
            return []
        tasks = {suspect.task: suspect.ident for suspect in suspects.values() if suspect.task}
        blocked = {task: ident for task, ident in tasks.items() if self._loops.is_blocked(task, now)}
        located = dict(suspects)
        for task, ident in blocked.items():
            if task.is_running:  # its frames are the thread's
                located[thread_key(ident)] = located.pop(task.key)
        snapshot = partial(take_snapshot, self._threads.running(), tasks.keys() - blocked.keys(), blocked)
        find = partial(
            find_stalls, suspects=located, contexts=contexts_by_key(spans), idle=set(map(thread_key, idle))
        )
        # Where reading variables leaves a trace, a thread that is merely idle must first prove to be stuck.
        may_read_all = LOCALS_ARE_SAFE or any(each.sign is StallSign.OVERDUE for each in suspects.values())
        findings = find(snapshot()) if may_read_all or find(snapshot(only_idle=idle)) else []
        stuck = {suspect.key for finding in findings for suspect in finding.suspects}
        for key, suspect in suspects.items():
            if suspect.sign is not StallSign.OVERDUE and key not in stuck:
                self._harmless[suspect.ident, suspect.since] = now + self._after
        return findings
