"""An SDK that keeps what the agent reports, for the tests to read."""

import subprocess
import sys
from pathlib import Path

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_gap import GapInstrumentor
from tests.support import ROOT


class Traced:
    def __init__(self, sampler=None):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(sampler, shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self._reader = InMemoryMetricReader()
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)

    def instrument(self, **options):
        GapInstrumentor().instrument(tracer_provider=self.provider, meter_provider=self._meters, **options)
        return self

    def request(self):
        return self.provider.get_tracer("app").start_as_current_span("request")

    def names(self):
        return [span.name for span in self.exporter.get_finished_spans()]

    def spans(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def span(self, name):
        assert self.names().count(name) == 1, self.names()
        return self.spans(name)[0]

    def deliveries(self):
        """The histogram's points, by topic and error type."""
        data = self._reader.get_metrics_data()
        return {
            (point.attributes["messaging.destination.name"], point.attributes.get("error.type")): point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == "otel_gap.kafka.delivery.duration"
            for point in metric.data.data_points
        }


def milliseconds(span):
    return (span.end_time - span.start_time) / 1e6


def note(span, name):
    return span.attributes.get(f"otel_gap.kafka.{name}")


def run_tests(environment, *arguments):
    """Runs tests in a side environment, and returns what pytest printed. They must pass."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def launcher(*arguments):
    """The command line of `opentelemetry-instrument`, exporting nothing unless the arguments say so."""
    silent = ("--traces_exporter", "none", "--metrics_exporter", "none", "--logs_exporter", "none")
    return [
        str(part)
        for part in (Path(sys.executable).with_name("opentelemetry-instrument"), *silent, *arguments)
    ]
