"""The SDK as the benchmarks set it up."""

from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult


class DroppingExporter(SpanExporter):
    def export(self, spans):
        return SpanExportResult.SUCCESS


class EncodingExporter(SpanExporter):
    """The OTLP exporter's work, short of sending."""

    def export(self, spans):
        encode_spans(spans).SerializeToString()
        return SpanExportResult.SUCCESS


def new_provider(exporter=DroppingExporter):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter(), max_queue_size=8192))
    return provider


@contextmanager
def instrumented(instrumentor, **options):
    instrumentor.instrument(**options)
    try:
        yield
    finally:
        instrumentor.uninstrument()
