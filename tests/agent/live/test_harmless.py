"""Bounds on memory, labels and output, and what must never leave the process."""

import gc
import subprocess
import sys
import threading
import time
import weakref

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import ConcurrentMultiSpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind

from otel_gap import GapInstrumentor
from otel_gap.agent import session
from otel_gap.agent.live import metrics, reporter, schedule
from otel_gap.agent.observe import tracker
from otel_gap.agent.observe.gc_hold import collections_held
from tests.agent.stalls.conftest import serve  # noqa: F401
from tests.servers import free_port
from tests.support import ROOT, eventually

pytestmark = pytest.mark.usefixtures("serve")


@pytest.fixture
def service(request):
    return request.getfixturevalue("serve")(stall_after=600)


def open_spans():
    (running,) = session._sessions
    return running._tracker.open


def past_request(service, name, seconds=1):
    now = time.time_ns()
    service.tracer.start_span(name, kind=SpanKind.SERVER, start_time=now - seconds * 10**9).end(now)


def exported(service):
    service.provider.force_flush()
    return service.exporter.get_finished_spans()


def points(service, name):
    return {tuple(point.attributes.values()): point for point in service.points(f"otel_gap.{name}.duration")}


def test_hidden_time_can_be_set_against_the_time_of_entry_spans(service):
    past_request(service, "GET /users/17", 2)
    with service.tracer.start_as_current_span("GET /users/18", kind=SpanKind.SERVER):
        service.tracer.start_span("step").end()
    (gaps,) = points(service, "gap").items()
    assert (gaps[0], gaps[1].count, gaps[1].sum) == (("GET /users/{id}", "unknown"), 1, 2)
    assert gaps[1].explicit_bounds[-3:] == (10, 30, 60)
    assert {key: point.count for key, point in points(service, "operation").items()} == {
        ("GET /users/{id}",): 2
    }


def test_unsampled_requests_are_not_seen(request):
    service = request.getfixturevalue("serve")(sampler=ALWAYS_OFF)
    past_request(service, "request")
    assert not open_spans() and not points(service, "gap") and not points(service, "operation")


def test_a_flood_of_gaps_has_bounded_spans_and_labels_and_is_counted_whole(service, caplog):
    started = time.monotonic()
    for number in range(4000):
        past_request(service, "".join(chr(ord("g") + int(digit)) for digit in str(number)))
        if number % 500 == 0:
            service.provider.force_flush()
    made = sum(span.name == "gap unknown" for span in exported(service))
    allowed = reporter.BURST + reporter.PER_SECOND * (time.monotonic() - started)
    assert reporter.BURST <= made <= allowed + 1
    gaps = points(service, "gap")
    assert len(gaps) == metrics.MAX_NAMES + 1 and ("other", "unknown") in gaps
    assert sum(point.count for point in gaps.values()) == 4000
    assert caplog.text.count("gaps a second") == 1


@pytest.mark.slow
def test_spans_that_never_end_are_bounded_and_new_gaps_are_still_explained(service):
    kept = [service.tracer.start_span("stuck") for _ in range(tracker.MAX_OPEN + 5000)]
    eventually(lambda: len(open_spans()) <= tracker.MAX_OPEN, "the limit, which is checked once a tick")
    assert len(open_spans()) > 10_000
    with service.tracer.start_as_current_span("request", kind=SpanKind.SERVER):
        time.sleep(2)
    assert [span.name for span in exported(service)] == ["request", "gap sleep"]
    kept.clear()
    eventually(lambda: not open_spans(), "dropped spans to be forgotten")


def test_no_value_is_exported_or_kept_alive_or_asked_anything(service):
    class Secret:
        def __getattribute__(self, name):
            raise AssertionError(f"asked for {name}")

        def __repr__(self):
            raise AssertionError("asked for its repr")

    with service.tracer.start_as_current_span("request", kind=SpanKind.SERVER):
        password, secret = "hunter2", Secret()
        alive = weakref.ref(secret)
        time.sleep(0.3 if password != "literal-token" else 0)
        del secret
        eventually(lambda: alive() is None, "the object to be freed", timeout=2)
    text = "".join(span.to_json() for span in exported(service))
    assert "gap sleep" in text and "hunter2" not in text and "literal-token" not in text


def test_a_span_ended_by_a_finalizer_is_reported_later(service):
    class Leak:
        def __del__(self):
            past_request(service, "request")

    leak = Leak()
    leak.cycle = leak
    del leak
    gc.collect()
    eventually(lambda: len(exported(service)) > 1, "the gap")
    assert [span.name for span in exported(service)] == ["request", "gap unknown"]
    assert [point.count for point in points(service, "operation").values()] == [1]


def test_a_threshold_that_the_application_saved_during_a_look_does_not_end_collections(service):
    before = gc.get_threshold()
    with collections_held():
        saved = gc.get_threshold()
    gc.set_threshold(50_000)
    with collections_held():
        pass
    gc.set_threshold(*saved)
    try:
        eventually(lambda: gc.get_threshold() == before, "the application's threshold", timeout=10)
    finally:
        gc.set_threshold(*before)


@pytest.mark.parametrize(("crowd", "looks"), [(1, 8), (150, 4)])
def test_a_gap_in_a_crowd_leaves_looks_for_the_others(crowd, looks):
    due, taken = 0, 0
    for now in range(20_000_000, 170_000_000, 20_000_000):
        if due <= now:
            due, taken = schedule.next_look(0, now, True, crowd), taken + 1
    assert taken == looks


def test_turning_it_off_leaves_nothing_behind():
    provider, callbacks = TracerProvider(shutdown_on_exit=False), list(gc.callbacks)
    GapInstrumentor().instrument(tracer_provider=provider, detect="all")
    assert "otel-gap-watchdog" in [thread.name for thread in threading.enumerate()]
    GapInstrumentor().uninstrument()
    eventually(lambda: "otel-gap-watchdog" not in [each.name for each in threading.enumerate()], "its end")
    assert gc.callbacks == callbacks and provider._active_span_processor._span_processors == ()


@pytest.mark.parametrize("reason", ["ConcurrentMultiSpanProcessor", "without the GIL"])
def test_it_stays_off_with_one_warning_where_it_cannot_be_safe(reason, caplog, monkeypatch):
    processors = ConcurrentMultiSpanProcessor() if "Multi" in reason else None
    monkeypatch.setattr(sys, "_is_gil_enabled", lambda: "GIL" not in reason, raising=False)
    provider = TracerProvider(shutdown_on_exit=False, active_span_processor=processors)
    GapInstrumentor().instrument(tracer_provider=provider, detect="all")
    try:
        assert not provider._active_span_processor._span_processors
    finally:
        GapInstrumentor().uninstrument()
    assert [reason in record.message for record in caplog.records] == [True]


def test_a_concurrent_processor_behind_a_proxy_leaves_no_watchdog(monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False, active_span_processor=ConcurrentMultiSpanProcessor())
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    before = set(threading.enumerate())
    GapInstrumentor().instrument(tracer_provider=trace.ProxyTracerProvider(), detect="all")
    GapInstrumentor().uninstrument()
    assert set(threading.enumerate()) <= before


def test_exit_in_mid_gap_with_a_dead_exporter_is_clean():
    program = f"""
import threading, time
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor
from otel_gap import GapInstrumentor

GapInstrumentor().instrument(detect="all")  # before there is a provider
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter("http://127.0.0.1:{free_port()}", timeout=1)))
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda span: span.name + ";")))
trace.set_tracer_provider(provider)

def request(seconds):
    with trace.get_tracer("app").start_as_current_span("request", kind=trace.SpanKind.SERVER):
        time.sleep(seconds)

time.sleep(0.5)
threading.Thread(target=request, args=(600,), daemon=True).start()
request(0.3)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.returncode, sorted(result.stdout.split(";"))) == (0, ["", "gap sleep", "request"])
    assert "otel" not in result.stderr.replace("opentelemetry", "")


@pytest.mark.slow
def test_a_short_stress_run_neither_crashes_nor_hangs():
    command = [sys.executable, "-m", "benchmarks.live_stress", "--seconds", "6"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
