"""A source's bytes, without their compression, and with a head to know the format by."""

import bz2
import codecs
import gzip
import io
import lzma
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
_BZIP2 = tuple(b"BZh%d1AY&SY" % level for level in range(1, 10))
_XZ = b"\xfd7zXZ\0"
_HEAD_BYTES = 256 * 1024
_LAYERS = 2  # a compressed file, compressed again by a web server


class Expansion:
    """Counts a source's bytes as stored and as unpacked, over all its layers and members."""

    def __init__(self) -> None:
        self.stored = self.unpacked = 0

    def add(self, unpacked: int) -> None:
        self.unpacked += unpacked
        check_expansion(self.unpacked, self.stored)


class Stream(io.RawIOBase):
    """A source's bytes, whose first ones can be looked at before they are read."""

    def __init__(
        self, chunks: Iterator[bytes], tear: Callable[[str], None], expansion: Expansion | None = None
    ) -> None:
        """`expansion` is that of the source which this one was unpacked from."""
        self.expansion = expansion or Expansion()
        self._is_stored = expansion is None
        self.tear = tear  # called with the reason if the source breaks off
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
        self.expansion.stored += len(data) * self._is_stored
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


def _decompress(stream: Stream) -> Iterator[bytes]:
    # A read that meets a tear loses what it had gathered, so these are small.
    if stream.head.startswith(_GZIP):
        read, size = gzip.GzipFile(fileobj=cast(Any, stream)).read1, 64 * 1024
    elif stream.head.startswith(_BZIP2):
        read, size = bz2.BZ2File(cast(Any, stream)).read1, 64 * 1024
    elif stream.head.startswith(_XZ):
        read, size = lzma.LZMAFile(cast(Any, stream)).read1, 64 * 1024  # noqa: SIM115 (it holds no file)
    else:
        read, size = pa.CompressedInputStream(pa.PythonFile(stream, "r"), "zstd").read, 4096
    try:
        while chunk := read(size):
            stream.expansion.add(len(chunk))
            yield chunk
    except (EOFError, OSError, zlib.error, lzma.LZMAError, pa.ArrowInvalid) as error:
        stream.tear(f"its compressed data is cut off or damaged ({error})")


def is_compressed(head: bytes) -> bool:
    return head.startswith((_GZIP, ZSTD, _ZSTD_SKIPPABLE, _XZ, *_BZIP2))


def decompressed(stream: Stream) -> Stream:
    for _ in range(_LAYERS):
        if is_compressed(stream.head):
            stream = Stream(_decompress(stream), stream.tear, stream.expansion)
    return stream


def transcoded(stream: Stream, encoding: str) -> Stream:
    """Valid UTF-8 with no byte-order mark."""
    texts = codecs.iterdecode(stream.chunks(), encoding, errors="replace")
    return Stream((text.encode() for text in texts), stream.tear)
