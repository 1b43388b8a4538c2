"""A subclass of confluent-kafka's producer, which times the calls that make its caller wait.

All that librdkafka tells of a record is its delivery report, and only inside a later `poll` or `flush`.

`poll` is a wait if it is inside a span, and blocks while records are outstanding or runs slow callbacks. A
`flush` that times out does not raise, so its span is no error. Each `BufferError` counts as a failed
delivery.
"""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from confluent_kafka import KafkaError, KafkaException, cimpl
from opentelemetry import trace

from otel_gap import conventions as names
from otel_gap.agent.extension_types import ExtensionSubclass, substitute
from otel_gap.agent.guard import guarded, tolerating
from otel_gap.agent.kafka.confluent_reports import DeliveryReports, ProducerCall, coded, serving
from otel_gap.agent.kafka.progress import NOTES, BatchProgress, Phases, SentRecord, new_record
from otel_gap.agent.kafka.recorder import TO_THE_COORDINATOR, Recorder
from otel_gap.agent.patches import Method
from otel_gap.agent.runtime import Runtime
from otel_gap.conventions import Phase

_CALLBACK = 4  # its position among the arguments of `produce`; `on_delivery` follows
_STOCK_SCOPE = "opentelemetry.instrumentation.confluent_kafka"

_recorder: Recorder | None = None  # the class outlives the agent, in its instances and subclasses


def install(package: ModuleType, runtime: Runtime) -> Callable[[], None]:
    global _recorder
    restore = substitute(package, cimpl.Producer, Producer)
    _recorder = recorder = Recorder(runtime, "confluent-kafka", shows_phases=False)

    def undo() -> None:
        global _recorder
        recorder.is_open = False
        _recorder = None
        restore()

    return undo


class Producer(ExtensionSubclass, cimpl.Producer):
    __slots__ = ()
    __doc__ = cimpl.Producer.__doc__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        _start_notes(self, args, kwargs)

    def produce(self, /, *args: Any, **kwargs: Any) -> None:
        # Without notes, its default callback is unknown, and ours would displace it.
        recorder, reports = _recorder, getattr(self, NOTES, None)
        if recorder is None or reports is None:
            return super().produce(*args, **kwargs)
        record = new_record(args[0] if args else kwargs.get("topic"))
        _follow(recorder, reports, record)
        # In the client's own order: the first one given counts, even if it is None.
        if len(args) > _CALLBACK:
            args = (
                *args[:_CALLBACK],
                reports.callback_for(recorder, record, args[_CALLBACK]),
                *args[_CALLBACK + 1 :],
            )
        elif args or "topic" in kwargs:
            name = "callback" if "callback" in kwargs else "on_delivery"
            kwargs[name] = reports.callback_for(recorder, record, kwargs.get(name))
        try:
            super().produce(*args, **kwargs)
        except (BufferError, KafkaException) as error:
            _refused(recorder, reports, record, error)
            raise
        reports.newest, reports.is_full = record, False
        return None


@guarded
def _start_notes(producer: Producer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    reports = DeliveryReports({**(args[0] if args and args[0] else {}), **kwargs})
    with tolerating(AttributeError):  # a subclass with slots
        setattr(producer, NOTES, reports)


@guarded
def _follow(recorder: Recorder, reports: DeliveryReports, record: SentRecord) -> None:
    record.queued = record.started
    record.progress = BatchProgress(reports.producer, record.topic, None)
    span = trace.get_current_span(record.caller)
    scope = getattr(span, "instrumentation_scope", None)
    if scope and scope.name == _STOCK_SCOPE and getattr(span, "kind", None) is trace.SpanKind.PRODUCER:
        record.send = recorder.claim(span)


@guarded
def _refused(recorder: Recorder, reports: DeliveryReports, record: SentRecord, error: Exception) -> None:
    reports.catch_up(None)  # or refusals would pile up in a program that does not poll
    record.waiters += 1  # the caller hears of it, so it needs no `deliver` span
    recorder.settled(record, _described(error))
    if isinstance(error, BufferError):
        reports.is_full = True
        recorder.blocked(record.topic, None, Phase.BUFFER, record.started, error)


def _timed(name: str, method: Method) -> Method:
    @wraps(method)
    def wrapper(producer: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder = _recorder
        if recorder is None:
            return method(producer, *args, **kwargs)
        reports = getattr(producer, NOTES, None)
        had_records = reports is not None and cimpl.Producer.__len__(producer) > 0
        call = ProducerCall(reports, had_records=had_records, drains=name != "poll")
        token = serving.set(call)
        result = error = None
        try:
            result = method(producer, *args, **kwargs)
            return result
        except BaseException as raised:
            error = _described(raised)
            raise
        finally:
            serving.reset(token)
            call.end()
            if reports is not None:
                reports.catch_up(call)
            timeout = args[0] if args else kwargs.get("timeout")
            _call_ended(recorder, name, call, timeout, result, error)
            del error  # its traceback refers to this frame

    return wrapper


@guarded
def _call_ended(
    recorder: Recorder,
    name: str,
    call: ProducerCall,
    timeout: object,
    result: object,
    error: BaseException | None,
) -> None:
    reports, elapsed = call.reports, call.ended - call.started
    waits_for_records = call.had_records and timeout != 0
    if name == "poll":
        # Polling is also how a thread idles, which is no wait for Kafka.
        is_wait = waits_for_records or call.in_callbacks >= recorder.slow or error is not None
        if not is_wait or not trace.get_current_span().is_recording():
            return
    timed: Phases = {Phase.CALLBACK: call.in_callbacks} if call.in_callbacks else {}
    if name == "poll" and call.was_full:
        timed[Phase.BUFFER] = elapsed - call.in_callbacks
    elif name in TO_THE_COORDINATOR and reports and (error is None or not call.had_records):
        timed[Phase.IN_FLIGHT] = call.ended - call.busy_until
    gave_up = name == "flush" and bool(result)
    record = call.served if call.served and not gave_up else None
    if record is None and reports and call.had_records:
        record = reports.newest
    if name == "poll":
        recorder.waited(name, call.started, record, error, timed=timed)
    else:
        details = {names.KAFKA_PENDING_RECORDS: result} if gave_up else None
        recorder.called(
            name, call.started, record, error, had_records=waits_for_records, timed=timed, details=details
        )


def _described(error: BaseException) -> BaseException:
    if isinstance(error, KafkaException) and error.args and isinstance(error.args[0], KafkaError):
        return coded(error.args[0])
    return error


for _name in ("poll", "flush", "close", "__exit__", "begin_transaction", *TO_THE_COORDINATOR):
    if _method := getattr(cimpl.Producer, _name, None):  # older versions cannot be closed
        setattr(Producer, _name, _timed("close" if _name == "__exit__" else _name, _method))
