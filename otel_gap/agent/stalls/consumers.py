"""Consumers that have taken records and not come back for more. It knows no client: hooks call it."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any, NamedTuple

from otel_gap.agent.guard import guarded
from otel_gap.agent.stalls.stillness import known_threads

Headers = Sequence[tuple[str, bytes | None]]


class Turn(NamedTuple):
    """What a consumer is doing since it last entered or left its client."""

    consumer: "weakref.ref[Any]"
    thread: threading.Thread
    task: "weakref.ref[Any] | None"  # if the client is asynchronous
    since: float | None  # None while it is in the client, waiting for records
    operation: str | None = None  # set while it has records
    headers: Headers = ()  # of the first of them

    def live_task(self) -> Any:
        task = None if self.task is None else self.task()
        return None if task is None or task.done() else task


class Consumers:
    """Takes no lock: each step is one operation on a dictionary."""

    def __init__(self, record_operation: Callable[[str, float], None]) -> None:
        self._record_operation = record_operation
        self._turns: dict[int, Turn] = {}

    @guarded
    def asks(self, consumer: object, task: object = None) -> None:
        """It has come back for records."""
        self._finish(consumer)
        self._begin(consumer, task, None)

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

    def turns(self) -> Iterator[Turn]:
        alive = known_threads()
        for key, turn in self._turns.copy().items():
            if turn.consumer() is not None and alive.get(turn.thread.ident or 0) is turn.thread:
                if turn.task is None or turn.live_task() is not None:
                    yield turn
            elif self._turns.get(key) is turn:
                self._turns.pop(key, None)

    def _begin(self, consumer: object, task: object, *state: Any) -> None:
        task_ref = None if task is None else weakref.ref(task)
        self._turns[id(consumer)] = Turn(weakref.ref(consumer), threading.current_thread(), task_ref, *state)

    def _finish(self, consumer: object) -> None:
        turn = self._turns.pop(id(consumer), None)
        if turn and turn.operation and turn.since is not None and turn.consumer() is consumer:
            self._record_operation(turn.operation, monotonic() - turn.since)


@guarded
def first_record(batches: Mapping[Any, Sequence[Any]] | None) -> Any:
    """Of the first topic by name, so that one subscription makes few names."""
    firsts = [records[0] for records in (batches or {}).values() if records]
    return min(firsts, key=lambda record: record.topic, default=None)
