"""Durations wait to be recorded together, which no reader of the metrics may notice."""

import gc
import re
import subprocess
import sys
from functools import partial

import pytest
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.metrics.view import DropAggregation, ExponentialBucketHistogramAggregation, View
from opentelemetry.trace import SpanKind

from otel_gap import GapInstrumentor
from otel_gap.agent.live.histograms import record_many
from otel_gap.agent.observe.tracker import OPERATIONS_AT_ONCE
from tests.agent.stalls.conftest import serve  # noqa: F401

DURATION = "otel_gap.operation.duration"
pytestmark = pytest.mark.usefixtures("serve")


@pytest.fixture
def service(request):
    return request.getfixturevalue("serve")(stall_after=600)


def answer(service, requests):
    for _ in range(requests):
        service.tracer.start_span("request", kind=SpanKind.SERVER, start_time=1_000).end(2_000_000 + 1_000)


@pytest.mark.parametrize("requests", [1, OPERATIONS_AT_ONCE, 2 * OPERATIONS_AT_ONCE + 5])
def test_each_collection_has_every_request_so_far(service, requests):
    for so_far in (requests, 2 * requests):
        answer(service, requests)
        (point,) = service.points(DURATION)
        assert (point.count, point.sum) == (so_far, pytest.approx(so_far * 0.002))
    (resource,) = service.reader.get_metrics_data().resource_metrics
    names = {metric.name for scope in resource.scope_metrics for metric in scope.metrics}
    assert names == {DURATION, "otel_gap.stall.age", "otel_gap.stall.threads"}


def test_none_is_lost_when_the_agent_is_turned_off_and_on(service):
    answer(service, 2)
    GapInstrumentor().uninstrument()
    gc.collect()
    service.instrument()
    answer(service, 3)
    assert [point.count for point in service.points(DURATION)] == [5]


def test_shutting_traces_down_takes_no_lock_of_the_metrics(service, monkeypatch):
    """A signal handler that does so may have interrupted its own thread inside one."""
    answer(service, 2)
    recorded = []
    with monkeypatch.context() as patch:
        patch.setattr(Histogram, "record", lambda *arguments: recorded.append(arguments))
        service.provider.shutdown()
    assert not recorded
    assert [point.count for point in service.points(DURATION)] == [2]


def test_a_name_that_is_no_text_holds_back_no_other(service):
    service.tracer.start_span(["GET", "/"]).end()
    answer(service, 3)
    assert [point.count for point in service.points(DURATION)] == [1, 3]


@pytest.mark.parametrize(
    "views",
    [
        [],
        [View(instrument_name="h", attribute_keys={"a"}), View(instrument_name="h", name="whole")],
        [View(instrument_name="h", aggregation=ExponentialBucketHistogramAggregation())],
        [View(instrument_name="h", aggregation=DropAggregation()), View(instrument_name="h", name="kept")],
    ],
)
def test_recording_many_at_once_gives_what_recording_each_does(views):
    def points(record):
        readers = [InMemoryMetricReader(), InMemoryMetricReader()]
        histogram = MeterProvider(readers, views=views).get_meter("test").create_histogram("h")
        for labels in ({"a": "1", "b": "1"}, {"a": "1", "b": "2"}, {"a": "2", "b": "1"}):
            record(histogram, [number * 7.5 for number in range(50)], labels)
        return [re.sub(r'unix_nano": \d+', "", reader.get_metrics_data().to_json()) for reader in readers]

    each = points(lambda histogram, values, labels: [histogram.record(value, labels) for value in values])
    assert points(partial(record_many, context=Context())) == each and '"count": 50' in each[0]


def test_an_unrelated_trace_is_not_given_as_their_example(service):
    answer(service, OPERATIONS_AT_ONCE - 1)
    with service.tracer.start_as_current_span("GET /metrics", end_on_exit=False):
        (point,) = service.points(DURATION)
    assert not point.exemplars


@pytest.mark.parametrize("requests", [3, 3 * OPERATIONS_AT_ONCE])
def test_a_forked_child_does_not_count_its_parents_requests_and_exit_loses_none(requests):
    program = f"""
import os
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from otel_gap import GapInstrumentor

def counts(data):
    metrics = [each for scope in data.resource_metrics[0].scope_metrics for each in scope.metrics]
    return str([each.data.data_points[0].count for each in metrics if each.name == "{DURATION}"])

provider = TracerProvider()
meters = MeterProvider([PeriodicExportingMetricReader(ConsoleMetricExporter(formatter=counts))])
GapInstrumentor().instrument(tracer_provider=provider, meter_provider=meters, detect="all")
for _ in range({requests}):
    provider.get_tracer("app").start_span("request").end()
if os.fork():
    os.wait()
else:
    provider.get_tracer("app").start_span("request").end()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert result.stdout == f"[1][{requests}]", result.stderr
