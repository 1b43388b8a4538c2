"""Binary files of OTLP requests. The Collector's file exporter puts each behind a 4-byte length."""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from otel_gap.sources import limits, otlp_proto, streams
from otel_gap.sources.documents import Documents
from otel_gap.sources.spans import BAD_JSON, Harvest, reason_of
from otel_gap.sources.streams import CHUNK_BYTES, ZSTD, Stream


def split_frames(stream: Stream) -> Iterator[bytes]:
    """The messages, each of which the exporter may have compressed on its own."""
    expanded = 0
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
            message = streams.decompressed(Stream(iter([message]), stream.tear)).read(limits.RECORD_BYTES + 1)
            expanded += len(message)
            streams.check_expansion(expanded, stream.consumed)
            if len(message) > limits.RECORD_BYTES:
                raise limits.record_too_large()
        yield message


def blocks(messages: Iterator[bytes]) -> Iterator[list[bytes]]:
    block, size = [], 0
    for message in messages:
        block.append(message)
        size += len(message) + 1
        if size >= CHUNK_BYTES // 2:
            yield block
            block, size = [], 0
    yield block


def harvest_block(block: list[bytes]) -> Harvest:
    harvest = Harvest()
    requests, documents = otlp_proto.Requests(harvest), Documents(harvest, None)
    for harvest.place, message in enumerate(block, 1):
        try:
            if message.startswith(b"{"):
                documents.add(message)
            else:
                requests.add(message)
                harvest.recognised = True
        except DecodeError:
            harvest.skip("it is cut off, or is not OTLP protobuf")
        except BAD_JSON as error:
            harvest.skip(reason_of(error))
    requests.flush()
    documents.flush()
    return harvest
