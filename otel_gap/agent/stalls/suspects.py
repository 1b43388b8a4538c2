"""Which threads and tasks have gone too long without progress."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase

from opentelemetry.trace import SpanContext

from otel_gap.agent.observe.consumers.progress import ConsumerState, Headers
from otel_gap.agent.observe.open_spans import OpenSpan, TaskHandle, thread_key
from otel_gap.agent.observe.span_roles import awaits_a_client


class StallSign(Enum):
    """Why a thread or task is suspected of a stall."""

    OVERDUE = auto()  # its current span or its consumer has made no progress: a stall, whatever it does
    ABANDONED = auto()  # it is idle, and a span that it started, but is not in, has made no progress
    IDLE = auto()  # it has not run, and that is all


@dataclass(slots=True)
class StallSuspect:
    """A thread or task that has made no progress since a given time."""

    ident: int  # of its thread
    since: float
    sign: StallSign
    task: TaskHandle | None = None
    headers: list[Headers] = field(default_factory=list)
    own_key: str | None = None  # for one that is no living thread or task

    @property
    def key(self) -> str:
        return self.own_key or _key(self.ident, self.task)


def _key(ident: int, task: TaskHandle | None) -> str:
    return thread_key(ident) if task is None else task.key


def deadline_at(now: float, patience: float, stops: Iterable[tuple[float, float]]) -> float:
    """The moment since which the process has run for `patience` seconds. `stops` are when it did not."""
    deadline = now - patience
    for start, end in sorted(stops, reverse=True):
        if end > deadline:
            deadline -= end - start
    return deadline


class StallSuspects:
    """The threads and tasks that are overdue at one moment, found by their spans and consumers."""

    def __init__(self, deadline: float, exempt: tuple[str, ...]) -> None:
        self._deadline = deadline  # progress before this moment is too long ago
        self._exempt = exempt
        self.overdue: dict[str, StallSuspect] = {}
        self.abandoned: set[int] = set()
        self.excused: set[int] = set()

    def add_consumers(self, consumers: Iterable[ConsumerState]) -> set[str]:
        """Returns the threads and tasks that are consuming as they should, if only from an empty topic."""
        consuming = set()
        for ident, task, since, operation, headers in consumers:
            if since is None or since > self._deadline:
                consuming.add(_key(ident, task))
            elif operation and not self._is_exempt(operation):
                self._add(StallSuspect(ident, since, StallSign.OVERDUE, task)).headers.append(headers)
            elif operation and task is None:
                self.excused.add(ident)
        return consuming

    def add_spans(self, spans: Iterable[OpenSpan], consuming: set[str]) -> None:
        for span in spans:
            if span.thread_id is None:
                continue
            if awaits_a_client(span.name) or (self._exempt and self._is_exempt(span.name)):
                if span.task is None and span.is_current:
                    self.excused.add(span.thread_id)
            elif span.progressed_at > self._deadline:
                continue
            elif not span.is_current:
                self.abandoned.add(span.thread_id)
            elif _key(span.thread_id, span.task) not in consuming:
                self._add(StallSuspect(span.thread_id, span.progressed_at, StallSign.OVERDUE, span.task))

    def _add(self, suspect: StallSuspect) -> StallSuspect:
        return self.overdue.setdefault(suspect.key, suspect)

    def _is_exempt(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self._exempt)


def contexts_by_key(spans: Iterable[OpenSpan]) -> dict[str, list[SpanContext]]:
    """The innermost spans of each thread and task, overdue or not."""
    contexts = defaultdict(list)
    for span in spans:
        if span.thread_id is not None:
            task = None if span.task is None or span.task.is_running else span.task
            contexts[_key(span.thread_id, task)].append(span.context)
    return contexts
