"""Sets a hostile program up: with the agent if its argument is "on", and otherwise just the same without."""

import sys
import warnings

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind

# Python 3.12 warns of any fork beside a thread, the agent's or an exporter's.
warnings.filterwarnings("ignore", "This process .* is multi-threaded")

HAS_AGENT = sys.argv[1] == "on"
ended = []


class Names(SpanProcessor):
    def on_end(self, span):
        if span.name.startswith(("gap", "stall")):
            ended.append(span.name)


provider = TracerProvider()
provider.add_span_processor(Names())
tracer = provider.get_tracer("app")


def start(**settings):
    if HAS_AGENT:
        from otel_gap import GapInstrumentor

        meters = MeterProvider([InMemoryMetricReader()])
        GapInstrumentor().instrument(
            tracer_provider=provider, meter_provider=meters, detect="all", **settings
        )


def request():
    return tracer.start_as_current_span("request", kind=SpanKind.SERVER)


def expect(name):
    """Ends the program unless the agent, if it is on, has made such a span: it must not be safe by idling."""
    provider.force_flush()
    if HAS_AGENT and not any(each.startswith(name) for each in ended):
        sys.exit(f"no {name} among {ended}")
