"""The Collector's file exporter in its binary form, which puts each request behind a 4-byte length."""

from collections.abc import Iterator

from otel_gap.sources import limits, streams
from otel_gap.sources.detection import OpenSource
from otel_gap.sources.formats import otlp_proto
from otel_gap.sources.spans import DecodedSpans
from otel_gap.sources.streams import ZSTD, Stream

PLACE = "message"


def read(source: OpenSource) -> Iterator[DecodedSpans]:
    return otlp_proto.read_messages(_split_frames(source.stream), source.pool)


def _split_frames(stream: Stream) -> Iterator[bytes]:
    """The messages, each of which the exporter may have compressed on its own."""
    while header := stream.read(4):
        size = int.from_bytes(header)
        if size > limits.RECORD_BYTES:
            stream.tear(f"a message claims {size:,} bytes, which is past the limit for one record")
            return
        message = stream.read(size)
        if len(header) < 4 or len(message) < size:
            stream.tear("its last message is cut off")
            return
        if message.startswith(ZSTD):
            message = streams.decompressed(Stream(iter([message]), stream.tear, stream.expansion)).read(
                limits.RECORD_BYTES + 1
            )
            if len(message) > limits.RECORD_BYTES:
                raise limits.record_too_large()
        yield message
