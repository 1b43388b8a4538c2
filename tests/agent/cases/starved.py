"""A little work, on a core that four other processes want too."""

import os
import subprocess
import time

from opentelemetry import trace

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
others = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(4)]
try:
    with trace.get_tracer("app").start_as_current_span("GET /", kind=trace.SpanKind.SERVER):
        end = time.thread_time() + 0.2
        while time.thread_time() < end: ...  # <-  # fmt: skip
finally:
    for other in others:
        other.kill()
