"""A request that spends its second in 50 pieces."""

import time

from opentelemetry import trace

tracer = trace.get_tracer("app")
with tracer.start_as_current_span("GET /cuts", kind=trace.SpanKind.SERVER):
    for _ in range(50):
        tracer.start_span("SELECT", kind=trace.SpanKind.CLIENT).end()
        time.sleep(0.02)  # <-
