"""What Java's logging-otlp exporter logs: OTLP's `ResourceSpans`, without a request around it."""

from otel_gap.sources.formats import otlp_json
from otel_gap.sources.spans import DecodedSpans, Document


def read(document: Document, decoded: DecodedSpans) -> None:
    otlp_json.read(b'{"resourceSpans":[%b]}' % bytes(document), decoded)
