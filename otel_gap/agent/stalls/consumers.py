"""Consumers that have taken records and not come back for more. It knows no client: hooks call it."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

from otel_gap.agent.guard import guarded
from otel_gap.agent.stalls.stillness import known_threads

Headers = Sequence[tuple[str, bytes | None]]


class Turn(NamedTuple):
    """What a consumer is doing since it last entered or left its client."""

    consumer: "weakref.ref[Any]"
    thread: threading.Thread
    since: float | None  # None while it is in the client, waiting for records
    operation: str | None = None  # set while it has records
    headers: Headers = ()  # of the first of them


class Consumers:
    """Takes no lock: each step is one operation on a dictionary."""

    def __init__(self, record_operation: Callable[[str, float], None]) -> None:
        self._record_operation = record_operation
        self._turns: dict[int, Turn] = {}

    @guarded
    def asks(self, consumer: object) -> None:
        """It has come back for records."""
        self._finish(consumer)
        self._turns[id(consumer)] = Turn(weakref.ref(consumer), threading.current_thread(), None)

    @guarded
    def took(self, consumer: object, topic: str | None, headers: Headers | None = None) -> None:
        """The client has returned records of this topic, or with None, nothing."""
        operation = None if topic is None else f"consume {topic}"
        thread = threading.current_thread()
        self._turns[id(consumer)] = Turn(weakref.ref(consumer), thread, monotonic(), operation, headers or ())

    @guarded
    def leaves(self, consumer: object) -> None:
        """It is closed or has unsubscribed, so it is not expected back."""
        self._finish(consumer)

    def turns(self) -> Iterator[Turn]:
        alive = known_threads()
        for key, turn in self._turns.copy().items():
            if turn.consumer() is not None and alive.get(turn.thread.ident or 0) is turn.thread:
                yield turn
            elif self._turns.get(key) is turn:
                self._turns.pop(key, None)

    def _finish(self, consumer: object) -> None:
        turn = self._turns.pop(id(consumer), None)
        if turn and turn.operation and turn.since is not None and turn.consumer() is consumer:
            self._record_operation(turn.operation, monotonic() - turn.since)
