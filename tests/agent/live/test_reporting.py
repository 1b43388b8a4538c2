"""A gap is judged off the request's thread, and still leaves before a flush or an exit."""

import subprocess
import sys
import threading
import time

import pytest
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind

from otel_gap.agent import session
from tests.agent.stalls.conftest import serve  # noqa: F401


def past_request(stage):
    stage.tracer.start_span("request", kind=SpanKind.SERVER, start_time=time.time_ns() - 10**9).end()


def test_a_stuck_exporter_of_gaps_holds_up_no_request_and_a_flush_only_for_a_while(stage, monkeypatch):
    threads, release = set(), threading.Event()

    class Stuck(SpanProcessor):
        def on_end(self, span):
            if span.name.startswith("gap"):
                threads.add(threading.current_thread().name)
                release.wait()

    monkeypatch.setattr(session, "_FLUSH_PATIENCE", 0.3)
    stage.provider.add_span_processor(Stuck())
    for _ in range(500):
        past_request(stage)
    assert stage.provider.force_flush()  # or the SDK would skip the processors after ours
    assert len(stage.exporter.get_finished_spans()) <= 501
    monkeypatch.undo()
    release.set()
    assert stage.provider.force_flush()
    assert sum(span.name == "gap unknown" for span in stage.exporter.get_finished_spans()) == 500
    assert threads == {"otel-gap-reporter"}


PROGRAM = """
import multiprocessing, sys, threading, time
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import SpanKind
from otel_gap import GapInstrumentor

provider = TracerProvider(shutdown_on_exit={processor} is BatchSpanProcessor)
provider.add_span_processor({processor}(ConsoleSpanExporter(formatter=lambda span: span.name[0])))
GapInstrumentor().instrument(tracer_provider=provider, detect="all")
sys.setswitchinterval(10)  # so that no other thread runs until this one waits

def requests():
    start = time.time_ns() - 10**9
    for _ in range(200):
        provider.get_tracer("app").start_span("request", kind=SpanKind.SERVER, start_time=start).end()

{ending}
"""


@pytest.mark.parametrize(
    ("processor", "ending"),
    [
        ("BatchSpanProcessor", "requests()"),
        ("BatchSpanProcessor", "requests(); provider.force_flush(); import os; os._exit(0)"),
        ("BatchSpanProcessor", "requests(); GapInstrumentor().uninstrument()"),
        ("BatchSpanProcessor", "threading.Timer(0.2, requests).start()"),
        ("SimpleSpanProcessor", "requests()"),
        ("SimpleSpanProcessor", "multiprocessing.get_context('fork').Process(target=requests).start()"),
    ],
)
def test_every_gap_is_exported_before_the_process_ends(processor, ending):
    program = PROGRAM.format(processor=processor, ending=ending)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (result.stdout.count("g"), result.stdout.count("r")) == (200, 200), result.stderr


def test_gaps_that_wait_for_a_slow_exporter_leave_time_for_the_hosts_own_spans_and_metrics(serve):  # noqa: F811
    service, release = serve(stall_after=600), threading.Event()

    class Slow(SpanProcessor):
        def on_end(self, span):
            release.wait(0.2 if span.name.startswith("gap") else 0)

    service.provider.add_span_processor(Slow())
    service.meters.get_meter("app").create_counter("orders").add(1)
    for _ in range(100):
        past_request(service)
    service.provider.force_flush(2000)
    assert sum(span.name == "request" for span in service.exporter.get_finished_spans()) == 100
    assert [point.value for point in service.points("orders")] == [1]
    release.set()


def test_measurements_say_their_route_namespace_and_environment(monkeypatch, serve):  # noqa: F811
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.namespace=shop,deployment.environment=staging")
    service = serve(stall_after=600)
    start, attributes = time.time_ns() - 10**9, {"http.route": "/cart"}
    service.tracer.start_span("GET", kind=SpanKind.SERVER, attributes=attributes, start_time=start).end()
    where = {"service.namespace": "shop", "deployment.environment.name": "staging"}
    for name, more in (("gap", {"otel_gap.cause": "unknown"}), ("operation", {})):
        (point,) = service.points(f"otel_gap.{name}.duration")
        assert point.attributes == {"span.name": "GET /cart", **where, **more}
    assert service.points("otel_gap.stall.age")[0].attributes == where
