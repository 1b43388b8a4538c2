"""Wraps the public calls in which an aiokafka producer makes its caller wait."""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from time import monotonic_ns
from types import ModuleType
from typing import Any

from opentelemetry.trace import Span, SpanContext

from otel_gap.agent.guard import guarded, tolerating
from otel_gap.agent.kafka.aiokafka_future import DeliveryFuture
from otel_gap.agent.kafka.aiokafka_internals import AiokafkaInternals, sending
from otel_gap.agent.kafka.internals import after_noting
from otel_gap.agent.kafka.progress import SentRecord, new_record, slowest
from otel_gap.agent.kafka.recorder import TO_THE_COORDINATOR, Recorder
from otel_gap.agent.patches import Method, Patches, when_imported
from otel_gap.agent.runtime import Runtime

# The stock `send` span has ended when `send` begins. This function of theirs sees it while it is open.
_STOCK_MODULE, _STOCK_FUNCTION = "opentelemetry.instrumentation.aiokafka.utils", "_enrich_send_span"
_send_span: ContextVar[SpanContext | None] = ContextVar("otel_gap.aiokafka.send_span", default=None)


def install(aiokafka: ModuleType, runtime: Runtime) -> Callable[[], None]:
    return _AiokafkaHooks(aiokafka, Recorder(runtime, "aiokafka")).remove


class _AiokafkaHooks:
    """The wrappers on aiokafka's producer, which `Patches` can undo."""

    def __init__(self, aiokafka: ModuleType, recorder: Recorder) -> None:
        self._recorder = recorder
        self._kafka_error: type[Exception] = aiokafka.errors.KafkaError
        self._patches = patches = Patches()
        self._internals = AiokafkaInternals(recorder, patches)
        producer = aiokafka.AIOKafkaProducer
        patches.wrap_beneath(producer, "send", partial(self._around_send, 0))
        patches.wrap(producer, "send_batch", partial(self._around_send, 1))
        for name in ("flush", "stop", "begin_transaction", *TO_THE_COORDINATOR):
            if hasattr(producer, name):
                patches.wrap(producer, name, partial(self._around_call, name))
        self._internals.install(aiokafka)
        self._leave_stock = when_imported(_STOCK_MODULE, _STOCK_FUNCTION, self._follow_stock)

    def remove(self) -> None:
        self._recorder.is_open = False
        self._leave_stock()
        self._patches.undo()

    def _follow_stock(self, stock: ModuleType) -> Callable[[], None]:
        patches = Patches()
        patches.wrap(stock, _STOCK_FUNCTION, partial(after_noting, self._note_send_span))
        return patches.undo

    @guarded
    def _note_send_span(self, span: Span, *_: Any, **__: Any) -> None:
        _send_span.set(self._recorder.claim(span))

    def _around_send(self, topic_position: int, send: Method) -> Method:
        async def wrapper(producer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._recorder.is_open:
                return await send(producer, *args, **kwargs)
            record = new_record(args[topic_position] if len(args) > topic_position else kwargs.get("topic"))
            if (span := _send_span.get()) is not None:
                record.send = span
                _send_span.set(None)
            token = sending.set((producer, record))
            try:
                future = await send(producer, *args, **kwargs)
            except self._kafka_error as error:
                self._recorder.settled(record, error)
                raise
            finally:
                with tolerating(ValueError):  # the collector closes an abandoned coroutine in any context
                    sending.reset(token)
            return self._follow(future, record) or future

        return wrapper

    @guarded
    def _follow(self, future: asyncio.Future[Any], record: SentRecord) -> DeliveryFuture:
        record.queued = monotonic_ns()
        return DeliveryFuture(future, record, self._recorder)

    def _around_call(self, name: str, call: Method) -> Method:
        async def wrapper(producer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if name == "stop" and getattr(producer, "_closed", False):
                return await call(producer, *args, **kwargs)
            pending = self._internals.pending_records(producer)
            started = monotonic_ns()
            try:
                result = await call(producer, *args, **kwargs)
            except (Exception, asyncio.CancelledError) as error:
                self._call_ended(name, started, pending, error)
                raise
            self._call_ended(name, started, pending, None)
            return result

        return wrapper

    def _call_ended(
        self, name: str, started: int, pending: list[SentRecord | None] | None, error: BaseException | None
    ) -> None:
        record = slowest(filter(None, pending or ()))
        self._recorder.called(name, started, record, error, had_records=pending is None or bool(pending))
