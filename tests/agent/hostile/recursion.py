"""Makes spans and garbage all the way to the recursion limit."""

import gc

import host
from opentelemetry import trace

host.start(min_gap=1e-9)
gc.set_threshold(1)
root = host.tracer.start_span("request", kind=trace.SpanKind.SERVER)
under_root = trace.set_span_in_context(root)


def garbage(kept):
    garbage([*kept[:1], [], []])


def deepest(depth=0):
    try:
        return deepest(depth + 1)
    except RecursionError:
        host.tracer.start_span("step", under_root).end()
        return depth


try:
    garbage([])
except RecursionError as error:
    print(type(error).__name__)
print(deepest())
root.end()
with host.request():
    pass
host.expect("gap")
