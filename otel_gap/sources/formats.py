"""Knows a source's format by its first bytes, and reads it. Each format's libraries load on first use."""

import codecs
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO

from otel_gap import processes
from otel_gap.sources import extents, streams, text
from otel_gap.sources.limits import NotTraces
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import Harvest
from otel_gap.sources.streams import ZSTD, Stream
from otel_gap.sources.workers import Pool

EMPTY = "it is empty"  # as a file is just after its rotation
_HEADER_ROW = re.compile(rb"[ -~\t]*trace.?id[ -~\t]*\r?\n", re.IGNORECASE)
_ARCHIVES = {
    b"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
    b"BZh91AY": "compressed with bzip2: decompress it first",
    b"\xfd7zXZ": "compressed with xz: decompress it first",
}


def _is_framed(head: bytes) -> bool:
    return 0 < int.from_bytes(head[:4]) < 9 << 24 and head[4:].startswith((b"\x0a", b"{", ZSTD))


def _is_protobuf(head: bytes) -> bool:
    # Its first byte is also a newline, but no text has the tag of a second field.
    return head.startswith(b"\x0a") and b"\x12" in head[:4096]


def _refuse_binary(head: bytes) -> None:
    for magic, what in _ARCHIVES.items():
        if head.startswith(magic):
            raise NotTraces(f"it is {what}")
    if head[257:262] == b"ustar":
        raise NotTraces("it is a tar archive: unpack it, and give the folder")
    start = head.lstrip(b"\0")[:1024]
    if b"\0" in start and not text.has_trace_keys(head) and not _HEADER_ROW.match(start):
        raise NotTraces("it is a binary file in no known trace format")


def read_stream(
    raw: Stream, options: ReadOptions, pool: Pool, seekable: BinaryIO | None = None
) -> tuple[str, Iterator[Harvest]]:
    """What the source's places are called, and its harvests."""
    stream, wanted = streams.decompressed(raw), options.input_format
    if not stream.head:
        raise NotTraces(EMPTY)
    if wanted == "parquet" or (wanted is None and stream.head.startswith(b"PAR1")):
        from otel_gap.sources import parquet

        return "row", parquet.read(stream, seekable if stream is raw else None, options)
    framed = _is_framed(stream.head) and wanted in (None, "otlp-json", "otlp-proto")
    if framed or wanted == "otlp-proto" or (wanted is None and _is_protobuf(stream.head)):
        from otel_gap.sources import messages, otlp_proto

        requests = messages.split_frames(stream) if framed else otlp_proto.split_requests(stream)
        return "message", pool.map(messages.harvest_block, messages.blocks(requests))
    if stream.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's and Excel's
        stream = streams.transcoded(stream, "utf-16")
    if stream.head.startswith(codecs.BOM_UTF8):
        stream = streams.transcoded(stream, "utf-8-sig")
    _refuse_binary(stream.head)
    if wanted == "csv" or (wanted is None and not stream.head.lstrip().startswith((b"{", b"[{"))):
        from otel_gap.sources import csv_table

        if header := csv_table.find_header(stream.head, options):
            return "row", csv_table.read(stream, header, options)
    only = "otlp-json" if wanted == "tempo" else wanted
    decode = partial(text.harvest_block, only=only, in_log=text.is_log(stream.head))
    if seekable and stream is raw and os.fstat(seekable.fileno()).st_size > processes.WORTHWHILE_BYTES:
        return "line", pool.map(decode, extents.blocks(seekable, stream))
    return "line", pool.map(decode, text.blocks(stream))
