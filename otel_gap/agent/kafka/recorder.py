"""Turns what a client's hooks saw into wait spans, deliver spans and the delivery histogram."""

from collections.abc import Mapping
from functools import cached_property
from itertools import dropwhile, takewhile
from time import monotonic_ns, time_ns
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context, get_current
from opentelemetry.trace import Link, NonRecordingSpan, Span, SpanContext, StatusCode

from otel_gap import conventions as names
from otel_gap.agent.guard import guarded, logger, raise_if_interrupt, warn_once
from otel_gap.agent.kafka.progress import NOT_YET, BatchProgress, Phases, SentRecord
from otel_gap.agent.observe.stacks import line_attributes, main_package, own_stack
from otel_gap.agent.runtime import Runtime
from otel_gap.conventions import Basis, Cause, Phase
from otel_gap.waits.modules import TRACING, is_within
from otel_gap.waits.own_frame import own_frame

TO_THE_COORDINATOR = (
    "init_transactions",
    "send_offsets_to_transaction",
    "commit_transaction",
    "abort_transaction",
)
_CLOSING = ("close", "stop")
_DRAINING = ("flush", *_CLOSING, "commit_transaction", "abort_transaction")  # these wait for records

_PHASE_ATTRIBUTES = {phase: names.phase_attribute(phase) for phase in Phase}
_EVIDENCE = {names.CAUSE: Cause.KAFKA_WAIT.value, names.BASIS: Basis.MEASURED.value}
_NOT_THE_CALLER = ("kafka", "aiokafka", "confluent_kafka", "asyncio.tasks", *TRACING)
_RUNNERS = ("asyncio", "uvloop", "concurrent.futures")  # whoever called these is not the one who waits


class CodedError(Exception):
    """Stands for an error that its client tells apart by a code, not by a class. It is never raised."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(description)
        self.code = code


class Recorder:
    """Makes the Kafka spans and metrics. A span is made once it is over, so none is left open or current."""

    def __init__(self, runtime: Runtime, client: str, *, shows_phases: bool = True) -> None:
        self.is_open = True
        self.shows_phases = shows_phases  # whether batches are followed inside the client
        self._client = client
        self.slow = round(runtime.min_gap * 1e9)
        self._runtime = runtime
        self._tracer = runtime.tracer
        self._deliveries = runtime.histogram(
            names.DELIVERY_DURATION, "Time from a Kafka producer's send to the broker's ack."
        )

    @cached_property
    def _labels(self) -> dict[str, str]:
        return self._runtime.labels()

    def give_up_phases(self) -> None:
        """Called while handling the error that the client's private parts caused."""
        raise_if_interrupt()
        if self.shows_phases:
            self.shows_phases = False
            warn_once(f"this version of {self._client} is new to us: waits are timed, but phases are missing")
            logger.debug("what differs in %s", self._client, exc_info=True)

    def claim(self, send: Span) -> SpanContext:
        """Marks a `send` span, so that the analyzer does not infer a wait where we saw none."""
        if self.is_open:
            send.set_attribute(names.KAFKA_WATCHED, True)
        return send.get_span_context()

    def watch(self, record: SentRecord) -> None:
        """Called inside `send`, at the moment that the client takes the record."""
        record.queued = monotonic_ns()
        if (span := _send_span(record)) is not None:
            record.send = self.claim(span)

    @guarded
    def blocked(
        self, topic: str, record: SentRecord | None, phase: Phase, started: int, error: BaseException | None
    ) -> None:
        """A call stood still in one phase. `record` is given if that call is `send`."""
        elapsed = monotonic_ns() - started
        if not self.is_open:
            return
        if record is not None:
            record.blocked = blocked = record.blocked or {}
            blocked[phase] = blocked.get(phase, 0) + elapsed
            if (span := _send_span(record)) is not None:
                span.set_attribute(_PHASE_ATTRIBUTES[phase], blocked[phase] / 1e6)
        # Every topic's first send fetches metadata, which is worth a span only if it is slow.
        if error is not None or elapsed >= self.slow:
            attributes = {names.DESTINATION: topic, **_phase_attributes({phase: elapsed}, elapsed)}
            self._wait_span(topic, elapsed, time_ns(), attributes, error)

    @guarded
    def called(
        self,
        name: str,
        started: int,
        record: SentRecord | None,
        error: BaseException | None,
        *,
        had_records: bool,
        timed: Phases | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        """A producer's `flush`, `close` or transaction call has ended, and may have been a wait."""
        # Even an idle `close` joins the client's I/O; but at exit, that would be a trace about nothing.
        joined = name in _CLOSING and trace.get_current_span().is_recording()
        blocked = joined or name in TO_THE_COORDINATOR or (had_records and name in _DRAINING)
        if blocked or error is not None or monotonic_ns() - started >= self.slow:
            record = record if name in _DRAINING else None
            afterwards = Phase.IN_FLIGHT if name in TO_THE_COORDINATOR else None
            self.waited(name, started, record, error, afterwards=afterwards, timed=timed, details=details)

    @guarded
    def waited(
        self,
        subject: str,
        started: int,
        record: SentRecord | None,
        error: BaseException | None,
        *,
        afterwards: Phase | None = None,
        timed: Phases | None = None,
        details: Mapping[str, Any] | None = None,
    ) -> None:
        """A call that blocked or failed has ended. `record` is the one that held it up longest.

        `afterwards` is the phase of whatever time its progress does not account for. `timed` are the
        phases of a client that does not show its batches.
        """
        ended, wall_end = monotonic_ns(), time_ns()
        if not self.is_open:
            return
        send = record.send if record else None
        caller = trace.get_current_span()
        parent = None
        if not caller.get_span_context().is_valid:
            parent = send and _context_of(send)  # rather than a trace of its own
        elif not caller.is_recording() and not caller.get_span_context().trace_flags.sampled:
            return
        attributes = dict(details) if details else {}
        phases = timed or {}
        if record is not None:
            attributes[names.DESTINATION] = record.topic
            if (progress := record.progress) is not None:
                self._describe(progress, attributes)
                if self.shows_phases:
                    phases = progress.phases(started, ended)
                    if error is not None and progress.answered > ended:
                        attributes[names.KAFKA_PENDING_PHASE] = str(progress.phase_at(ended))
        if afterwards is not None and self.shows_phases:
            phases[afterwards] = phases.get(afterwards, 0) + ended - started - sum(phases.values())
        attributes.update(_phase_attributes(phases, ended - started))
        self._wait_span(subject, ended - started, wall_end, attributes, error, send, parent)

    @guarded
    def settled(self, record: SentRecord, outcome: object) -> None:
        """The record has its ack or, if `outcome` is an exception, has failed for good."""
        if not self.is_open:
            return
        error = outcome if isinstance(outcome, BaseException) else None
        answered = monotonic_ns()
        if (progress := record.progress) is not None:
            progress.answer(answered)
            answered = progress.answered
        labels = {names.DESTINATION: record.topic, **self._labels}
        if error is not None:
            labels[names.ERROR_TYPE] = _error_type(error)
        seconds = (answered - record.started) / 1e9
        if error is None and answered - record.queued < self.slow:
            self._deliveries.record(seconds, labels)
            return
        parent = _context_of(record.send) if record.send else record.caller
        self._deliveries.record(seconds, labels, parent)  # the context gives the histogram an exemplar
        # A record that was never queued made `send` raise, which its own span shows.
        if not record.waiters and record.queued != NOT_YET:
            self._deliver_span(record, answered, parent, error)

    def _deliver_span(
        self, record: SentRecord, answered: int, parent: Context, error: BaseException | None
    ) -> None:
        phases = dict(record.blocked or {})
        elapsed = answered - record.queued + sum(phases.values())
        wall_end = time_ns() - (monotonic_ns() - answered)
        name = f"{names.DELIVER_SPAN} {record.topic}"
        span = self._tracer.start_span(name, parent, start_time=wall_end - elapsed)
        if span.is_recording():
            attributes = {names.MESSAGING_SYSTEM: "kafka", names.DESTINATION: record.topic}
            if (progress := record.progress) is not None:
                self._describe(progress, attributes)
                if self.shows_phases:
                    phases.update(progress.phases(record.queued, answered))
            span.set_attributes(attributes | _phase_attributes(phases, elapsed))
            if error is not None:
                _fail(span, error)
        span.end(wall_end)

    def _wait_span(
        self,
        subject: str,
        elapsed: int,
        wall_end: int,
        attributes: dict[str, Any],
        error: BaseException | None,
        send: SpanContext | None = None,
        parent: Context | None = None,
    ) -> None:
        attributes.update(_EVIDENCE)
        attributes[names.MESSAGING_SYSTEM] = "kafka"
        if (error is not None or elapsed >= self.slow) and names.CODE_FILE not in attributes:
            attributes.update(calling_line())
        span = self._tracer.start_span(
            f"{names.WAIT_SPAN} {subject}",
            parent,
            attributes=attributes,
            links=(Link(send),) if send else None,
            start_time=wall_end - elapsed,
        )
        if error is not None:
            _fail(span, error, attributes.get(names.KAFKA_PENDING_PHASE))
        span.end(wall_end)

    def _describe(self, progress: BatchProgress, attributes: dict[str, Any]) -> None:
        attributes[names.KAFKA_ACKS] = progress.producer.acks
        attributes[names.KAFKA_LINGER_MS] = progress.producer.linger_ms
        if progress.partition is not None:
            attributes[names.PARTITION] = str(progress.partition)
        if self.shows_phases:
            attributes[names.KAFKA_ATTEMPTS] = progress.attempts
            if (broker := progress.broker()) is not None:
                attributes[names.KAFKA_BROKER] = broker


def _send_span(record: SentRecord) -> Span | None:
    """Inside `send`: the span that the stock instrumentation has made current since the call began."""
    current = get_current()
    return None if current is record.caller else trace.get_current_span(current)


def _context_of(span: SpanContext) -> Context:
    return trace.set_span_in_context(NonRecordingSpan(span), Context())


def _phase_attributes(phases: Phases, elapsed: int) -> dict[str, Any]:
    attributes: dict[str, Any] = {_PHASE_ATTRIBUTES[phase]: spent / 1e6 for phase, spent in phases.items()}
    if phases and 2 * sum(phases.values()) >= elapsed:  # else the longest is one that we did not see
        attributes[names.KAFKA_PHASE] = str(max(phases, key=phases.__getitem__))
    return attributes


def _error_type(error: BaseException) -> str:
    return error.code if isinstance(error, CodedError) else type(error).__name__


def _fail(span: Span, error: BaseException, pending_phase: str | None = None) -> None:
    kind = _error_type(error)
    description = str(error) or kind
    if pending_phase:
        description += f" (the record's phase was {pending_phase})"
    span.set_attribute(names.ERROR_TYPE, kind)
    span.set_status(StatusCode.ERROR, description)


def calling_line() -> dict[str, Any]:
    """The `code.*` attributes of the line that made this thread call the client."""
    outside = dropwhile(lambda frame: is_within(frame.module, *_NOT_THE_CALLER), own_stack())
    callers = tuple(takewhile(lambda frame: not is_within(frame.module, *_RUNNERS), outside))
    return line_attributes(own_frame(callers, main_package()))
