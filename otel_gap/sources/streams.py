"""A source's bytes, without their compression, and with a head to know the format by."""

import codecs
import gzip
import io
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, cast

import pyarrow as pa

from otel_gap.sources import limits
from otel_gap.sources.limits import MIB, Unreadable

CHUNK_BYTES = 4 * MIB
ZSTD = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE = b"\x50\x2a\x4d\x18"
_GZIP = b"\x1f\x8b"
_HEAD_BYTES = 256 * 1024
_LAYERS = 2  # a compressed file, compressed again by a web server


class Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes], tear: Callable[[str], None]) -> None:
        self.tear = tear  # called with the reason if the source breaks off
        self.consumed = 0
        self._chunks = chunks
        self._ahead: deque[bytes] = deque()
        self._offset = 0  # into the first chunk ahead
        while sum(map(len, self._ahead)) < _HEAD_BYTES and (chunk := next(chunks, None)) is not None:
            self._ahead.append(chunk)
        self.head = b"".join(chunk[:_HEAD_BYTES] for chunk in self._ahead)[:_HEAD_BYTES]

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        """Exactly so many bytes, unless the stream ends first."""
        parts = []
        wanted = size if size >= 0 else 2**62
        while wanted:
            if not self._ahead:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._ahead.append(chunk)
            part = self._ahead[0][self._offset : self._offset + wanted]
            parts.append(part)
            wanted -= len(part)
            self._offset += len(part)
            if self._offset == len(self._ahead[0]):
                self._ahead.popleft()
                self._offset = 0
        data = b"".join(parts)
        self.consumed += len(data)
        return data

    def chunks(self) -> Iterator[bytes]:
        while chunk := self.read(CHUNK_BYTES):
            yield chunk


def check_expansion(expanded: int, compressed: int) -> None:
    if expanded > max(limits.EXPANSION_ALLOWANCE, limits.EXPANSION_RATIO * compressed):
        raise Unreadable(
            f"it expands past the limit of {limits.EXPANSION_RATIO} times its size: "
            "if it is a real export, decompress it first"
        )


def _decompress(stream: Stream, outermost: Stream) -> Iterator[bytes]:
    # A read that meets a tear loses what it had gathered, so these are small.
    if stream.head.startswith(_GZIP):
        read, size = gzip.GzipFile(fileobj=cast(Any, stream)).read1, 64 * 1024
    else:
        read, size = pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd").read, 4096
    expanded = 0
    try:
        while chunk := read(size):
            expanded += len(chunk)
            check_expansion(expanded, outermost.consumed)
            yield chunk
    except (EOFError, OSError, zlib.error, pa.ArrowInvalid) as error:
        stream.tear(f"its compressed data is cut off or damaged ({error})")


def decompressed(stream: Stream) -> Stream:
    outermost = stream
    for _ in range(_LAYERS):
        if stream.head.startswith((_GZIP, ZSTD, _ZSTD_SKIPPABLE)):
            stream = Stream(_decompress(stream, outermost), stream.tear)
    return stream


def transcoded(stream: Stream, encoding: str) -> Stream:
    """Valid UTF-8 with no byte-order mark."""
    texts = codecs.iterdecode(stream.chunks(), encoding, errors="replace")
    return Stream((text.encode() for text in texts), stream.tear)
