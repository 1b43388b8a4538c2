"""A fork while another thread is inside the metrics SDK."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, threading, time
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import SpanKind
from otel_gap import GapInstrumentor

provider, reader = TracerProvider(), InMemoryMetricReader()
if sys.argv[1] == "first":
    metrics.set_meter_provider(MeterProvider([reader]))
GapInstrumentor().instrument(tracer_provider=provider, detect="all")
if sys.argv[1] == "late":
    metrics.set_meter_provider(MeterProvider([reader]))

def request(name):
    now = time.time_ns()
    provider.get_tracer("app").start_span(name, kind=SpanKind.SERVER, start_time=now - 10**9).end(now)

def fork_and_measure():
    if not (child := os.fork()):
        signal.alarm(20)
        request("known")
        request("new")
        os._exit(0)
    return os.waitpid(child, 0)[1]

# One thread stops at each line that it runs in the SDK, and the other forks there.
statuses = []

def at_each_line(frame, event, _):
    if "/sdk/metrics/" not in frame.f_code.co_filename:
        return None
    if "_lock" in frame.f_code.co_names and (frame.f_code, frame.f_lineno) not in seen and not any(statuses):
        seen.add((frame.f_code, frame.f_lineno))
        forker = threading.Thread(target=lambda: statuses.append(fork_and_measure()))
        forker.start()
        forker.join()
    return at_each_line

seen = set()
sys.settrace(at_each_line)
request("known")
reader.collect(timeout_millis=600_000)  # it has to outlast all the forks
sys.settrace(None)
print(len(statuses) > 20, set(statuses))
"""


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["first", "late"])
def test_a_child_measures_whichever_lock_its_parent_held(provider):
    result = subprocess.run([sys.executable, "-c", PROGRAM, provider], capture_output=True, text=True)
    assert result.stdout == "True {0}\n", result.stderr
