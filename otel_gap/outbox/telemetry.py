"""The outbox's spans, and the trace context in a message's headers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from opentelemetry import context, propagate, trace

from otel_gap import conventions
from otel_gap.outbox.message import Headers

SCOPE = "otel_gap.outbox"
MESSAGE_ID = "messaging.message.id"


def context_in(headers: Iterable[tuple[str, bytes | None]]) -> context.Context:
    carrier = {name: value.decode(errors="replace") for name, value in headers if value is not None}
    return propagate.extract(carrier, context.get_current())


def current_headers() -> Headers:
    carrier: dict[str, str] = {}
    propagate.inject(carrier)
    return [(name, value.encode()) for name, value in carrier.items()]


@contextmanager
def attached(wanted: context.Context) -> Iterator[None]:
    token = context.attach(wanted)
    try:
        yield
    finally:
        context.detach(token)


@contextmanager
def storing(tracer: trace.Tracer, topic: str, message_id: str, headers: Headers) -> Iterator[trace.Span]:
    """The span of one `send`. Outside any span, it goes on with the trace that the headers name."""
    in_a_span = trace.get_current_span().get_span_context().is_valid
    attributes = {
        conventions.MESSAGING_SYSTEM: "kafka",
        conventions.DESTINATION: topic,
        MESSAGE_ID: message_id,
        # Nobody can wait for this record, so the analyzer must not blame Kafka for a gap after it.
        conventions.KAFKA_WATCHED: True,
    }
    with (
        attached(context.get_current() if in_a_span else context_in(headers)),
        tracer.start_as_current_span(
            f"outbox {topic}",
            kind=trace.SpanKind.PRODUCER,
            attributes=attributes,  # type: ignore[arg-type]
        ) as span,
    ):
        yield span
