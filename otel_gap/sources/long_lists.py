"""Cuts one large JSON list, such as a reply of Zipkin or Jaeger, into blocks that decoders can share."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
from msgspec import Raw, Struct
from msgspec.json import decode

from otel_gap.sources.extents import Extent
from otel_gap.sources.spans import BAD_JSON, MAX_REGULAR_BYTES
from otel_gap.sources.streams import CHUNK_BYTES

_LIST = re.compile(rb'\s*(?:\[|\{\s*"(?:data|resourceSpans|batches)"\s*:\s*\[)')
_MAX_SURROUNDING_BYTES = 4096


class _Reply(Struct, rename="camel"):
    """An object whose one long list holds the export."""

    data: list[Raw] | None = None
    resource_spans: list[Raw] | None = None
    batches: list[Raw] | None = None


def split(blocks: Iterable[bytes | Extent]) -> Iterator[bytes | Extent]:
    """The same text and the same number of lines, with each long list as several short ones."""
    for block in blocks:
        if isinstance(block, bytes) and len(block) > MAX_REGULAR_BYTES and _LIST.match(block):
            yield from _parts(block)
        else:
            yield block


def _parts(block: bytes) -> Iterator[bytes]:
    def place(item: Raw) -> int:
        """A `Raw` is a view of the text that it was decoded from."""
        return np.frombuffer(item, np.uint8).ctypes.data - np.frombuffer(block, np.uint8).ctypes.data

    try:
        found: list[Raw] | _Reply = decode(block, type=list[Raw] | _Reply)
    except BAD_JSON:
        found = []
    items = found if isinstance(found, list) else found.data or found.resource_spans or found.batches
    start, end = (place(items[0]), place(items[-1]) + len(items[-1])) if items else (0, 0)
    if not (items and 0 < start < end and len(block) - (end - start) < _MAX_SURROUNDING_BYTES):
        yield block
        return
    cuts = [place(item) for item in items[:: max(1, len(items) * CHUNK_BYTES // len(block))]]
    del found, items
    opening, closing = block[:start], block[end:]
    for cut, next_cut in pairwise(cuts):
        comma = block.rindex(b",", cut, next_cut)
        yield b"".join(
            [opening, memoryview(block)[cut:comma], closing.replace(b"\n", b""), block[comma + 1 : next_cut]]
        )
        opening = opening.replace(b"\n", b"")
    yield opening + block[cuts[-1] :]
