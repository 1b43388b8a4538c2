import json
import threading
from contextlib import ExitStack

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_gap import GapInstrumentor
from tests.support import eventually


class Service:
    """An application under the agent. Its spans leave only when something flushes them."""

    def __init__(self, stack, *, stall_after=0.4, sampler=None, exporter=None, **settings):
        self.exporter = exporter or InMemorySpanExporter()
        self.provider = TracerProvider(sampler, shutdown_on_exit=False)
        self.provider.add_span_processor(BatchSpanProcessor(self.exporter, schedule_delay_millis=600_000))
        self.reader = InMemoryMetricReader()
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = self.provider.get_tracer("service")
        self.release = threading.Event()
        self.threads = []
        stack.callback(self.provider.shutdown)
        stack.callback(self.finish)
        self.instrument(stall_after=stall_after, **settings)
        stack.callback(GapInstrumentor().uninstrument)

    def instrument(self, **settings):
        GapInstrumentor().instrument(
            tracer_provider=self.provider, meter_provider=self.meters, detect="all", **settings
        )

    def start(self, name, work, span="request"):
        def run():
            with ExitStack() as stack:
                if span:
                    stack.enter_context(self.tracer.start_as_current_span(span))
                work()

        self.threads.append(threading.Thread(target=run, name=name, daemon=True))
        self.threads[-1].start()

    def finish(self):
        self.release.set()
        for thread in self.threads:
            thread.join(60)

    def stalls(self):
        return [span for span in self.exporter.get_finished_spans() if span.name == "stall"]

    def stall(self, **expected):
        """The first report whose `otel_gap.stall.*` attributes are these."""

        def find():
            for span in self.stalls():
                if all(span.attributes[f"otel_gap.stall.{key}"] == value for key, value in expected.items()):
                    return span
            return None

        try:
            return eventually(find, "a stall", timeout=30)
        except TimeoutError:
            pytest.fail(f"no stall with {expected} among {[dict(span.attributes) for span in self.stalls()]}")

    def assert_no_stall(self):
        """Starts one, since its report shows that the watch has had the time to see any other."""
        self.start("canary", self.release.wait)
        self.stall(root="canary")
        self.start("second canary", lambda: self.release.wait())  # since a thread with no span takes longer
        self.stall(root="second canary")
        assert [span.attributes["otel_gap.stall.root"] for span in self.stalls()] == [
            "canary",
            "second canary",
        ]

    @staticmethod
    def chain(span):
        return json.loads(span.attributes["otel_gap.stall.chain"])

    def points(self, name):
        scopes = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [
            point
            for scope in scopes
            for each in scope.metrics
            if each.name == name
            for point in each.data.data_points
        ]

    def gauges(self):
        return tuple(self.points(f"otel_gap.stall.{name}")[0].value for name in ("age", "threads"))


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda **settings: Service(stack, **settings)
