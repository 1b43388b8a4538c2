"""Wraps the public calls in which a kafka-python producer makes its caller wait."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import partial
from inspect import unwrap
from time import monotonic_ns
from types import ModuleType
from typing import Any

from otel_gap.agent.guard import guarded
from otel_gap.agent.kafka.kafka_python_internals import KafkaPythonInternals, sending
from otel_gap.agent.kafka.progress import NOT_YET, SentRecord, new_record
from otel_gap.agent.kafka.recorder import TO_THE_COORDINATOR, Recorder
from otel_gap.agent.patches import Method, Patches

_HEADERS = 3  # their position among the arguments of `send`
_in_call = ContextVar("otel_gap.kafka.in_call", default=False)  # `close` calls `flush`: that is one wait


class KafkaPythonHooks:
    """The wrappers on kafka-python's producer and its futures."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._settled = recorder.settled  # bound once: each object per send is work for the collector
        self._patches = Patches()
        self._send_patch = Patches()
        self._internals = KafkaPythonInternals(recorder, self._patches)
        self._kafka: ModuleType | None = None

    def install(self, kafka: ModuleType) -> None:
        self._kafka = kafka
        self._wrap_send()
        for name in ("flush", "close", "begin_transaction", *TO_THE_COORDINATOR):
            if hasattr(kafka.KafkaProducer, name):  # transactions came with 2.2
                self._patches.wrap(kafka.KafkaProducer, name, partial(self._around_call, name))
        future = kafka.producer.future.FutureRecordMetadata
        self._patches.wrap(future, "__init__", self._around_new_future)
        self._patches.wrap(future, "get", self._around_get)
        self._internals.install(kafka)

    def remove(self) -> None:
        self._kafka = None
        self._send_patch.undo()
        self._patches.undo()

    @contextmanager
    def send_lifted(self) -> Iterator[None]:
        """Lets the stock wrapper come or go beneath ours, which must see the headers first."""
        self._send_patch.undo()
        try:
            yield
        finally:
            self._wrap_send()

    def _wrap_send(self) -> None:
        if self._kafka is not None:
            around = partial(self._around_send, self._kafka.errors.KafkaError)
            self._send_patch.wrap(self._kafka.KafkaProducer, "send", around)

    def _around_send(self, kafka_error: type[Exception], send: Any) -> Method:
        def wrapper(producer: Any, /, *args: Any, **kwargs: Any) -> Any:
            # The stock wrapper appends to the caller's own list, and trips over a positional None.
            positional = len(args) > _HEADERS
            headers = args[_HEADERS] if positional else kwargs.get("headers")
            if headers is not None and not isinstance(headers, list):
                return unwrap(send)(producer, *args, **kwargs)  # for the client's own error
            if positional:
                args = (*args[:_HEADERS], [] if headers is None else copy(headers), *args[_HEADERS + 1 :])
            elif headers is not None:
                kwargs["headers"] = copy(headers)

            record = new_record(args[0] if args else kwargs.get("topic"))
            token = sending.set((producer, record))
            try:
                return send.__get__(producer, type(producer))(*args, **kwargs)
            except kafka_error as error:
                if record.queued == NOT_YET:
                    self._settled(record, error)
                raise
            finally:
                sending.reset(token)

        return wrapper

    def _around_new_future(self, initialize: Method) -> Method:
        """The one place that is inside the `send` span, yet before the I/O thread can see the record."""

        def wrapper(future: Any, /, *args: Any, **kwargs: Any) -> None:
            initialize(future, *args, **kwargs)
            if (call := sending.get()) is not None:
                self._follow(future, *call)

        return wrapper

    @guarded
    def _follow(self, future: Any, producer: Any, record: SentRecord) -> None:
        self._recorder.watch(record)
        self._internals.attach(record, future, producer)
        settle = partial(self._settled, record)
        future.add_callback(settle)
        future.add_errback(settle)

    def _around_get(self, get: Method) -> Method:
        def wrapper(future: Any, /, *args: Any, **kwargs: Any) -> Any:
            record = self._awaited_record(future)
            if record is None:
                return get(future, *args, **kwargs)
            started = monotonic_ns()
            record.waiters += 1
            try:
                result = get(future, *args, **kwargs)
            except BaseException as error:
                self._recorder.waited(record.topic, started, record, error)
                raise
            finally:
                record.waiters -= 1
            self._recorder.waited(record.topic, started, record, None)
            return result

        return wrapper

    @guarded
    def _awaited_record(self, future: Any) -> SentRecord | None:
        if future.succeeded():
            return None
        # A record that was sent before the agent started is timed all the same.
        return self._internals.record_of(future) or new_record(self._internals.topic_of(future))

    def _around_call(self, name: str, call: Method) -> Method:
        def wrapper(producer: Any, /, *args: Any, **kwargs: Any) -> Any:
            # A finalizer closes every producer once more, at any moment, and that waits for nothing.
            if _in_call.get() or (name == "close" and getattr(producer, "_closed", False)):
                return call(producer, *args, **kwargs)
            pending = self._internals.pending_batches(producer)
            token = _in_call.set(True)
            started = monotonic_ns()
            try:
                result = call(producer, *args, **kwargs)
            except BaseException as error:
                self._call_ended(name, started, pending, error)
                raise
            finally:
                _in_call.reset(token)
            self._call_ended(name, started, pending, None)
            return result

        return wrapper

    def _call_ended(
        self, name: str, started: int, pending: list[Any] | None, error: BaseException | None
    ) -> None:
        record = self._internals.last_record(pending) if pending else None
        self._recorder.called(name, started, record, error, had_records=pending is None or bool(pending))
