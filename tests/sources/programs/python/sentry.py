"""Has Sentry's SDK write trace.tsv as envelopes: transactions with version 2, streamed spans with 3."""

import sys
from datetime import UTC, datetime

import sentry_sdk
from rows import by_service
from sentry_sdk.transport import Transport

OPS = {"SERVER": "http.server", "CLIENT": "http.client", "PRODUCER": "queue.publish"}
OPS |= {"CONSUMER": "queue.process", "INTERNAL": "function"}


class ToStandardOutput(Transport):
    def capture_envelope(self, envelope):
        sys.stdout.buffer.write(envelope.serialize())


def op_of(row):
    return "db" if "db.system" in row.attributes else OPS[row.kind]


def transaction(rows):
    spans = []
    for row in rows:
        start = datetime.fromtimestamp(row.start, UTC)
        common = {"op": op_of(row), "name": row.name, "span_id": row.span, "start_timestamp": start}
        if spans:
            span = spans[0].start_child(**common)
        else:
            span = sentry_sdk.start_transaction(trace_id=row.trace, parent_span_id=row.parent, **common)
        for key, value in row.attributes.items():
            span.set_data(key, value)
        span.set_status("internal_error" if row.status == "error" else "ok")
        spans.append(span)
    for span, row in reversed(list(zip(spans, rows, strict=True))):
        span.finish(end_timestamp=datetime.fromtimestamp(row.end, UTC))


def streamed(rows):
    spans = []
    for row in rows:
        span = sentry_sdk.traces.start_span(
            row.name,
            {"sentry.op": op_of(row), **row.attributes},
            parent_span=spans[0] if spans else None,
            active=False,
            links=row.link and [dict(zip(("trace_id", "span_id"), row.link.split("-"), strict=True))],
            start_timestamp=row.start,
        )
        span._trace_id, span._span_id, span._parent_span_id = row.trace, row.span, row.parent
        span.status = row.status
        spans.append(span)
    for span, row in reversed(list(zip(spans, rows, strict=True))):
        span.end(row.end)


for service, rows in by_service().items():
    sentry_sdk.init(
        dsn="http://key@127.0.0.1:9/1",
        transport=ToStandardOutput,
        release=f"{service}@1.4.2",
        environment="staging",
        server_name=f"{service}-1",
        traces_sample_rate=1.0,
        default_integrations=False,
        auto_enabling_integrations=False,
        attach_stacktrace=False,
        spotlight=False,
    )
    (transaction if sentry_sdk.VERSION.startswith("2.") else streamed)(rows)
    if service == "payments":
        sentry_sdk.capture_message("the card was declined", level="error")
    sentry_sdk.flush()
