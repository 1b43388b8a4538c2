"""Finds a source's format in the registry by its first bytes, and starts that format's reader."""

import codecs
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from otel_gap import processes
from otel_gap.sources import archives, extents, json_text, logs, long_lists, recordings, streams
from otel_gap.sources.archives import Archive
from otel_gap.sources.formats import FORMATS, BinaryFormat, Format, TextFormat
from otel_gap.sources.limits import NotTraces
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import DecodedSpans
from otel_gap.sources.streams import Stream
from otel_gap.sources.workers import Pool

EMPTY = "it is empty"  # as a file is just after its rotation
_HEADER_ROW = re.compile(rb"[ -~\t]*trace.?id[ -~\t]*\r?\n", re.IGNORECASE)

Parts = tuple[str, Iterator[DecodedSpans]]  # with the word for a place in them, such as "line"


class OpenSource(NamedTuple):
    """What the reader of a binary or text format is given."""

    stream: Stream
    file: BinaryIO | None  # where the stream is a file on disk, byte for byte
    options: ReadOptions
    pool: Pool


class FlightRecording(NamedTuple):
    """A source that turned out to be a JVM's recording, and holds no spans."""

    stream: Stream


Content = Parts | Archive | FlightRecording


def read_stream(raw: Stream, options: ReadOptions, pool: Pool, seekable: BinaryIO | None = None) -> Content:
    stream = streams.decompressed(raw)
    if not stream.head:
        raise NotTraces(EMPTY)
    if stream.head.startswith(recordings.MAGIC):
        return FlightRecording(stream)
    if archives.is_archive(stream.head):
        return Archive(stream, seekable if stream is raw else None)
    if parts := _read_as(
        BinaryFormat, OpenSource(stream, seekable if stream is raw else None, options, pool)
    ):
        return parts
    if stream.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's and Excel's
        stream = streams.transcoded(stream, "utf-16")
    if stream.head.startswith(codecs.BOM_UTF8):
        stream = streams.transcoded(stream, "utf-8-sig")
    _refuse_binary(stream.head)
    source = OpenSource(stream, seekable if stream is raw else None, options, pool)
    return _read_as(TextFormat, source) or ("line", _read_json(source))


def _read_as(kind: type[Format[bytes]], source: OpenSource) -> Parts | None:
    wanted = source.options.input_format
    named: list[Format[Any]] = [each for each in FORMATS if wanted in (None, each.name)]
    for each in named:
        # The last format of the name that the user gave is taken at their word.
        is_last = wanted is not None and each is named[-1]
        is_match = isinstance(each, kind) and (is_last or each.recognises(source.stream.head))
        if is_match and (parts := each.module.read(source)) is not None:
            return each.module.PLACE, parts
    return None


def _read_json(source: OpenSource) -> Iterator[DecodedSpans]:
    stream, file, options, pool = source
    is_log = logs.is_log(stream.head)
    decode = partial(json_text.decode_block, options=options, in_log=is_log or json_text.is_log(stream.head))
    if is_log or not stream.head.lstrip().startswith((b"{", b"[")):
        return logs.with_advice(pool.map(decode, json_text.blocks(logs.as_json_text(stream))), stream.head)
    if file and os.fstat(file.fileno()).st_size > processes.WORTHWHILE_BYTES:
        return pool.map(decode, long_lists.split(extents.blocks(file, stream)))
    return pool.map(decode, long_lists.split(json_text.blocks(stream)))


def _refuse_binary(head: bytes) -> None:
    start = head.lstrip(b"\0")[:1024]
    if b"\0" in start and not json_text.has_trace_keys(head) and not _HEADER_ROW.match(start):
        raise NotTraces("it is a binary file in no known trace format")
