"""Has ddtrace print the spans of DD_SERVICE in trace.tsv, as it does in a Lambda function with no agent."""

import os

os.environ.update(
    AWS_LAMBDA_FUNCTION_NAME="shop",
    DD_ENV="staging",
    DD_INSTRUMENTATION_TELEMETRY_ENABLED="false",
    DD_REMOTE_CONFIGURATION_ENABLED="false",
    DD_CRASHTRACKING_ENABLED="false",
    DD_TRACE_STATS_COMPUTATION_ENABLED="false",
    DD_TRACE_GIT_METADATA_ENABLED="false",
    DD_EXPERIMENTAL_PROPAGATE_PROCESS_TAGS_ENABLED="false",
)

from ddtrace.trace import Context, tracer
from rows import START, by_service

rows, spans = by_service()[os.environ["DD_SERVICE"]], []
for row in rows:
    remote = Context(trace_id=int(row.trace, 16), span_id=row.parent and int(row.parent, 16))
    # Its integrations give a call's span the name of the system that is called, as its service.
    called = row.attributes.get("db.system") or row.attributes.get("messaging.system")
    span = tracer.start_span(
        f"{called or 'shop'}.{row.kind.lower()}",
        child_of=spans[0] if spans else remote,
        service=called,
        resource=row.name,
    )
    span.span_id, span.start_ns = int(row.span, 16), (START * 1000 + int(row.start_ms)) * 10**6
    span.error = int(row.status == "error")
    span.set_tags({"span.kind": row.kind.lower(), "version": "1.4.2", **row.attributes})
    if row.link:
        span.set_link(*(int(part, 16) for part in row.link.split("-")))
    spans.append(span)
for span, row in reversed(list(zip(spans, rows, strict=True))):
    span.finish(row.end)
