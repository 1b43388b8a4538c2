"""Sees a confluent-kafka producer's delivery reports on their way to the application's callbacks.

Callbacks get the same reports on the same thread. A record without one is counted when the `poll` or `flush`
that served it returns: no Python runs inside the client for it, so a signal handler may flush. If a report
was already there, the time since the previous poll is left out of its latency, so that rare polling does not
pass for a slow broker. A slow record needs no `deliver` span if a `flush` in its own trace waits for it.
"""

import os
import weakref
from collections import deque
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from threading import get_ident
from time import monotonic_ns
from typing import Any

from opentelemetry.trace import get_current_span

from otel_gap.agent.guard import guarded, tolerating
from otel_gap.agent.kafka.progress import ProducerNotes, SentRecord
from otel_gap.agent.kafka.recorder import CodedError, Recorder

# A call that goes this long without a report has served all those that were lying in wait for it.
# It is twice the interval at which threads take turns.
_IDLE = 10_000_000

Callback = Callable[[Any, Any], object]

_catching_up: set[int] = set()  # threads, which a signal's handler may interrupt inside the histogram's lock
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_catching_up.clear)


class DeliveryReports:
    """What is known of one producer's delivery reports. Like a batch's progress, it takes no lock."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        acks = str(config.get("acks", config.get("request.required.acks")))
        linger = config.get("linger.ms", config.get("queue.buffering.max.ms"))
        self.producer = ProducerNotes(int(acks) if acks.isdigit() else -1, _number(linger, default=5))
        self.default_callback: Callback | None = config.get("on_delivery")
        self.newest: SentRecord | None = None
        self.is_full = False  # it refused a record, and nothing has left its queue since
        self.calls = 0  # under way, and so serving reports as they come
        self.attended_until = 0
        self._awaited: dict[weakref.ref[Any], tuple[Recorder, SentRecord, dict[Any, Any]]] = {}
        self._arrived: deque[weakref.ref[Any]] = deque()
        self._arrive = self._arrived.append

    def callback_for(self, recorder: Recorder, record: SentRecord, own: Callback | None) -> Callback:
        """What the client is given in place of the application's own callback.

        Where there is none, ours runs no Python, or a signal's handler could run inside it, where a
        `flush` hangs or crashes. The client drops it once called, which leaves the report for `catch_up`.
        """
        if (callback := self.default_callback if own is None else own) is not None:
            return partial(self._serve, recorder, record, callback)
        report: dict[Any, Any] = {}
        keep = report.setdefault
        self._awaited[weakref.ref(keep, self._arrive)] = recorder, record, report
        return keep

    @guarded
    def catch_up(self, call: "ProducerCall | None") -> None:
        if not self._arrived or (thread := get_ident()) in _catching_up:
            return
        try:
            _catching_up.add(thread)
            with tolerating(IndexError):  # another thread took the last
                while self._arrived:
                    recorder, record, report = self._awaited.pop(self._arrived.popleft())
                    for error, message in report.items():  # none, if the client refused the record
                        served = record.queued + int((message.latency() or 0) * 1e9)
                        self._note(recorder, record, call, error, message, served)
                        if call is not None and served > call.busy_until:
                            call.busy_until = served
        finally:
            _catching_up.discard(thread)

    def _serve(
        self, recorder: Recorder, record: SentRecord, callback: Callback, error: Any, message: Any
    ) -> None:
        call, served = serving.get(), monotonic_ns()
        if self._arrived:
            self.catch_up(call)
        if get_ident() not in _catching_up:
            self._note(recorder, record, call, error, message, served)
        started = monotonic_ns()
        try:
            callback(error, message)
        finally:
            if call is not None:
                call.busy_until = monotonic_ns()
                call.in_callbacks += call.busy_until - started

    @guarded
    def _note(
        self,
        recorder: Recorder,
        record: SentRecord,
        call: "ProducerCall | None",
        error: Any,
        message: Any,
        served: int,
    ) -> None:
        self.is_full = False
        if (progress := record.progress) is not None:
            partition = message.partition()
            progress.partition = partition if partition is not None and partition >= 0 else None
            progress.answer(call.date_of(record, served) if call else served)
            # `flush` is this client's `get()`, except that it raises nothing: a failure still needs a span.
            if error is None and call is not None and call.waited_for(record, progress.answered):
                record.waiters += 1
        recorder.settled(record, None if error is None else coded(error))


class ProducerCall:
    """One call that may serve reports."""

    def __init__(self, reports: DeliveryReports | None, *, had_records: bool, drains: bool) -> None:
        self._drains = drains
        self.reports = reports
        self.had_records = had_records
        self.was_full = reports is not None and reports.is_full
        self.started = self.ended = self.busy_until = self._known_until = monotonic_ns()
        self.served: SentRecord | None = None  # the last one
        self.in_callbacks = self._callbacks_when_idle = 0
        if reports is not None:
            if not reports.calls:
                self._known_until = reports.attended_until
            reports.calls += 1

    def date_of(self, record: SentRecord, now: int) -> int:
        """When its ack came, given that its report was served at `now`.

        A report that was lying in wait does not say for how long. The time since the producer was last
        polled is then left out, since an application that seldom polls would look like a slow broker.
        """
        self.served = record
        if now - self.busy_until >= _IDLE:
            self._known_until, self._callbacks_when_idle = self.started, self.in_callbacks
        behind_callbacks = self.in_callbacks - self._callbacks_when_idle
        unattended = self.started - max(self._known_until, record.queued)
        return max(record.queued, now - behind_callbacks - max(unattended, 0))

    def waited_for(self, record: SentRecord, answered: int) -> bool:
        """Whether this call's span shows the ack in the record's own trace."""
        if not self._drains or answered < self.started:
            return False
        ours, its = (get_current_span(each).get_span_context() for each in (None, record.caller))
        return ours.trace_id == its.trace_id

    def end(self) -> None:
        self.ended = monotonic_ns()
        if self.reports is not None:
            self.reports.calls -= 1
            self.reports.attended_until = self.ended


serving: ContextVar[ProducerCall | None] = ContextVar("otel_gap.confluent.serving", default=None)


def coded(error: Any) -> CodedError:
    return CodedError(error.name(), error.str())


def _number(setting: object, default: float) -> float:
    try:
        return float(str(setting))
    except ValueError:
        return default
