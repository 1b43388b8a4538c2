"""The stall watch: a cheap check twice a second, and a look at the stacks only when something is overdue."""

import time
from collections.abc import Callable

from otel_gap.agent.live.view import OpenSpan
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.stalls.actors import thread_key
from otel_gap.agent.stalls.clients import hook_consumers
from otel_gap.agent.stalls.consumers import Consumers
from otel_gap.agent.stalls.episodes import Episodes, Mark, marks_of
from otel_gap.agent.stalls.findings import find_stalls
from otel_gap.agent.stalls.handed import Handed
from otel_gap.agent.stalls.loops import Loops
from otel_gap.agent.stalls.reporter import Reporter
from otel_gap.agent.stalls.stillness import Stillness
from otel_gap.agent.stalls.survey import survey, worth_a_look
from otel_gap.agent.stalls.suspects import Sign, Suspect, Suspects, contexts_by_key
from otel_gap.agent.stalls.tasks import is_running, loop_of

_SHARE = 0.02  # of a core, that repeated looks may take from the application
_FIRST_SHARE = 0.2  # while a stall may be waiting for its first report
_LOOK_AGAIN = 2.0  # seconds, while the suspects stay the same


class StallWatch:
    """All but `close` is for the watchdog thread."""

    def __init__(
        self,
        runtime: Runtime,
        *,
        open_spans: Callable[[], list[OpenSpan]],
        record_operation: Callable[[str, float], None],
    ) -> None:
        self._after = runtime.stall_after
        self._exempt = runtime.stall_exempt
        self._open_spans = open_spans
        self._consumers = Consumers(record_operation)
        self._stillness = Stillness()
        self._handed = Handed()
        self._loops = Loops(patience=self._after / 4)
        self._episodes = Episodes(Reporter(runtime))
        self._unhook = hook_consumers(self._consumers)
        self._harmless: dict[tuple[int, float], float] = {}  # still threads, and when to ask again
        self._seen: set[Mark] = set()
        self._looked_at = self._look_cost = 0.0
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._unhook()
        Reporter.show(None)

    def check(self) -> None:
        if self._is_closed:
            return
        now = time.monotonic()
        self._stillness.read(now)
        deadline = now - self._after
        spans = self._handed.follow(self._open_spans(), self._stillness.still_since(deadline), deadline)
        suspects = self._suspects(spans, now)
        marks = marks_of(suspects.values())
        self._episodes.keep(marks, now)
        if marks and self._is_time_to_look(marks, now):
            started = time.thread_time()
            try:
                self._look(suspects, spans, now)
            finally:
                self._seen, self._looked_at, self._look_cost = marks, now, time.thread_time() - started
        if self._is_closed:  # meanwhile
            Reporter.show(None)

    def _is_time_to_look(self, marks: set[Mark], now: float) -> bool:
        pause = now - self._looked_at
        if marks == self._seen and pause < _LOOK_AGAIN:
            return False
        may_be_the_first = marks - self._seen and not self._episodes.marks()
        return pause >= self._look_cost / (_FIRST_SHARE if may_be_the_first else _SHARE)

    def _suspects(self, spans: list[OpenSpan], now: float) -> dict[str, Suspect]:
        found = Suspects(now - self._after, self._exempt)
        turns = list(self._consumers.turns())
        found.add_spans(spans, found.add_consumers(turns))
        # Asked early, a loop has had time to answer when its task falls due.
        tasks = [(span.task, span.progressed_at) for span in spans]
        tasks += [(turn.live_task(), turn.since) for turn in turns if turn.operation and turn.since]
        waning = [task for task, since in tasks if task is not None and now - since >= self._after / 2]
        loops = {id(loop): loop for loop in map(loop_of, waning) if loop is not None}
        self._loops.ping([loop for loop in loops.values() if loop.is_running()], now)
        overdue = {
            key: suspect
            for key, suspect in found.overdue.items()
            if suspect.task is None or self._loops.is_blocked(loop_of(suspect.task), now) is not None
        }
        return self._still_threads(found, now) | overdue

    def _still_threads(self, found: Suspects, now: float) -> dict[str, Suspect]:
        still = self._stillness.still_since(now - self._after)
        still = {ident: since for ident, since in still.items() if ident not in found.excused}
        self._harmless = {
            (ident, since): until
            for (ident, since), until in self._harmless.items()
            if still.get(ident) == since and until > now
        }
        unsettled = {ident for ident, since in still.items() if (ident, since) not in self._harmless}
        known = self._episodes.marks()
        kept = {i for i in unsettled if i in found.abandoned or (thread_key(i), still[i]) in known}
        if new := unsettled - kept:
            kept |= worth_a_look(new)
        # A thread that does not run cannot change its stack, so one glance is enough.
        self._harmless |= {(ident, still[ident]): float("inf") for ident in unsettled - kept}
        return {
            thread_key(ident): Suspect(
                ident,
                still[ident],
                Sign.ABANDONED if ident in found.abandoned else Sign.STILL,
            )
            for ident in kept
        }

    def _look(self, suspects: dict[str, Suspect], spans: list[OpenSpan], now: float) -> None:
        tasks = [suspect for suspect in suspects.values() if suspect.task is not None]
        blocked = [suspect for suspect in tasks if self._loops.is_blocked(loop_of(suspect.task), now)]
        stopped = {id(loop_of(suspect.task)) for suspect in blocked}
        turning = {id(loop): loop for suspect in tasks if id(loop := loop_of(suspect.task)) not in stopped}
        located = dict(suspects)
        for suspect in blocked:
            if is_running(suspect.task):  # its frames are the thread's
                located[thread_key(suspect.ident)] = located.pop(suspect.key)
        snapshot = survey(
            self._stillness.running(), turning.values(), {suspect.task: suspect.ident for suspect in blocked}
        )
        still = set(map(thread_key, self._stillness.still_since(now - self._after)))
        findings = find_stalls(snapshot, located, contexts_by_key(spans), still)
        self._episodes.update(findings, now)
        stuck = {suspect.key for finding in findings for suspect in finding.suspects}
        for key, suspect in suspects.items():
            if suspect.sign is not Sign.OVERDUE and key not in stuck:
                self._harmless[suspect.ident, suspect.since] = now + self._after
