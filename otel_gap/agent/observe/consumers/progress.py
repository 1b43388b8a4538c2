"""Consumers that have taken records and not come back for more. It knows no client: hooks call it."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from otel_gap.agent.guard import guarded
from otel_gap.agent.observe.consumers.deaths import ConsumerDeaths
from otel_gap.agent.observe.idle_threads import known_threads
from otel_gap.agent.observe.open_spans import TaskHandle, handle_of

Headers = Sequence[tuple[str, bytes | None]]


class ConsumerState(NamedTuple):
    """What a consumer is doing since it last entered or left its client."""

    thread_id: int
    task: TaskHandle | None  # if the client is asynchronous
    since: float | None  # None while it is in the client, waiting for records
    operation: str | None  # set while it has records
    headers: Headers  # of the first of them


class _Entry(NamedTuple):
    """A `ConsumerState` as the hooks note it, with weak references."""

    consumer: "weakref.ref[Any]"
    thread: threading.Thread
    task: "weakref.ref[Any] | None"
    since: float | None
    operation: str | None = None
    headers: Headers = ()


class ConsumerProgress:
    """The state of every Kafka consumer. It takes no lock: each step is one operation on a dictionary."""

    def __init__(self, record_operation: Callable[[str, float], None]) -> None:
        self.deaths = ConsumerDeaths()
        self._record_operation = record_operation
        self._entries: dict[int, _Entry] = {}

    @guarded
    def asks(self, consumer: object, task: object = None) -> None:
        """It has come back for records."""
        self._finish(consumer)
        self._begin(consumer, task, None)
        self.deaths.note_asking(consumer, threading.current_thread() if task is None else task)

    @guarded
    def took(self, consumer: object, record: Any, task: object = None) -> None:
        """The client has returned records, of which this one has a `topic` and `headers`; or None."""
        if record is None:
            self._begin(consumer, task, monotonic())
        else:
            self._begin(consumer, task, monotonic(), f"consume {record.topic}", record.headers or ())

    @guarded
    def leaves(self, consumer: object) -> None:
        """It is closed or has unsubscribed, so it is not expected back."""
        self._finish(consumer)

    def states(self) -> Iterator[ConsumerState]:
        alive = known_threads()
        for key, entry in self._entries.copy().items():
            ident = entry.thread.ident or 0
            if entry.consumer() is not None and alive.get(ident) is entry.thread:
                task = None if entry.task is None else handle_of(entry.task())
                if entry.task is None or task is not None:
                    yield ConsumerState(ident, task, entry.since, entry.operation, entry.headers)
            elif self._entries.get(key) is entry:
                self._entries.pop(key, None)

    def _begin(self, consumer: object, task: object, *state: Any) -> None:
        task_ref = None if task is None else weakref.ref(task)
        self._entries[id(consumer)] = _Entry(
            weakref.ref(consumer), threading.current_thread(), task_ref, *state
        )

    def _finish(self, consumer: object) -> None:
        entry = self._entries.pop(id(consumer), None)
        if entry and entry.operation and entry.since is not None and entry.consumer() is consumer:
            self._record_operation(entry.operation, monotonic() - entry.since)


@guarded
def first_record(batches: Mapping[Any, Sequence[Any]] | None) -> Any:
    """Of the first topic by name, so that one subscription makes few names."""
    firsts = [records[0] for records in (batches or {}).values() if records]
    return min(firsts, key=lambda record: record.topic, default=None)
