"""Cuts a large text file into blocks without reading it, so that each decoder reads its own."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

from otel_gap.sources import json_text
from otel_gap.sources.streams import CHUNK_BYTES, Stream

_PROBE_BYTES = 128 * 1024
_MAX_PROBES = 32
_CONTEXT = 512  # on both sides of a line's start, it takes this much to tell that a document opens there


@dataclass(frozen=True)
class Extent:
    """A range of bytes in a file on disk."""

    path: str
    inode: int
    start: int
    size: int

    def __len__(self) -> int:
        return self.size

    def read(self) -> bytes:
        with open(self.path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_ino != self.inode:
                raise OSError("it was replaced while it was being read")
            file.seek(self.start)
            return file.read(self.size)


def blocks(file: BinaryIO, stream: Stream) -> Iterator[bytes | Extent]:
    """As `json_text.blocks(stream)`, for a stream that is this file as it stands."""
    path, inode, start = os.path.abspath(file.name), os.fstat(file.fileno()).st_ino, 0
    while cut := _next_document(file, start + CHUNK_BYTES):
        yield Extent(path, inode, start, cut - start)
        start = cut
    # The end of the file, or a stretch with no document in sight.
    file.seek(start)
    yield from json_text.blocks(Stream(iter(partial(file.read, CHUNK_BYTES), b""), stream.tear))


def _next_document(file: BinaryIO, after: int) -> int | None:
    for offset in range(after, after + _MAX_PROBES * _PROBE_BYTES, _PROBE_BYTES):
        file.seek(offset)
        probe = file.read(_PROBE_BYTES + 2 * _CONTEXT)
        newline = probe.find(b"\n", _CONTEXT)
        if newline >= 0 and (cut := json_text.next_document(probe, newline)):
            return offset + cut
        if not probe:
            break
    return None
