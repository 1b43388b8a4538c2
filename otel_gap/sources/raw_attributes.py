"""Spans' attributes while they are still JSON, decoded a batch at a time.

Most of an export is attributes, and most of those repeat or are not kept. So equal lists are decoded
once; and of the lists that differ, only the distinct pairs that are kept become Python objects.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.json import Decoder
from numpy.typing import NDArray

from otel_gap.sources import arrays, attributes
from otel_gap.sources.arrays import Codes
from otel_gap.sources.attribute_columns import AttributeColumns
from otel_gap.sources.attributes import Attributes
from otel_gap.sources.spans import BAD_JSON, Document, reason_of

Unwrap = Callable[[Any], Any]


class _Pair(Struct, gc=False):
    """One attribute."""

    key: str = ""
    value: Any = None


_decode = Decoder(list[_Pair] | dict[str, Any] | None).decode
_decode_pairs = Decoder(list[_Pair]).decode
_decode_maps = Decoder(list[dict[str, Any] | None]).decode
_KEY_WORDS = [int.from_bytes(word, "little") for word in (b'"key":', b'"key" ')]
# What a list is cut into if each object starts with its key, and no value holds further pairs.
_PIECE = r'(?s)^(?:"key".*\}\s*(?:,\s*\{\s*|\])|\[\s*(?:\{\s*|\])|null)$'
_KEPT_PIECE = rf'^"key"\s*:\s*"(?:{attributes.KEPT_PATTERN}|[^"]*\\)'


def read(raw: Document, unwrap: Unwrap | None = None) -> dict[str, Any]:
    """One list of `{"key": ..., "value": ...}`, or one map."""
    pairs = _decode(raw) or {}
    if isinstance(pairs, dict):
        return pairs
    return {pair.key: unwrap(pair.value) if unwrap else pair.value for pair in pairs}


class RawAttributes:
    """A growing column. Each row is the JSON of one span's attributes."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._lengths: list[Codes] = []

    def extend(self, raws: Sequence[Document]) -> None:
        self._parts.append(b"".join(raws))
        self._lengths.append(arrays.lengths_of(raws))

    def columns(self, bad: dict[int, str], unwrap: Unwrap | None = None) -> AttributeColumns:
        """Adds to `bad` the rows whose attributes cannot be read. `unwrap` gives a pair's plain value."""
        offsets = np.concatenate([[0], *self._lengths]).cumsum()
        distinct, codes = _distinct(pa.py_buffer(b"".join(self._parts)), offsets)
        try:
            columns = _of_pairs(distinct, unwrap)
            if columns is None:
                maps = _decode_maps(b"[%b]" % b",".join(distinct.to_pylist()))
                columns = AttributeColumns.of_maps([each or {} for each in maps])
        except BAD_JSON:
            columns = _one_by_one(distinct, codes, bad, unwrap)
        return columns.take(codes)


def _of_pairs(lists: pa.Array, unwrap: Unwrap | None) -> AttributeColumns | None:
    _, offset_buffer, data = lists.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(lists) + 1)
    text = np.frombuffer(data, np.uint8, offsets[-1])
    if (text[offsets[:-1]] == ord("{")).any():
        return None
    cuts = np.concatenate([offsets, _key_places(text)])
    cuts.sort(kind="stable")
    pieces, codes = _distinct(data, cuts)
    is_flat = b"kvlist" not in pieces.buffers()[2].to_pybytes()
    if not (is_flat and pc.all(pc.match_substring_regex(pieces, _PIECE)).as_py()):
        return None
    kept = pc.indices_nonzero(pc.match_substring_regex(pieces, _KEPT_PIECE))
    objects = [b"{" + piece.rstrip(b" \t\r\n,{]") for piece in pieces.take(kept).to_pylist()]
    if len(decoded := _decode_pairs(b"[%b]" % b",".join(objects))) != len(objects):
        return None  # an object with no key lies in its neighbour's piece
    pairs = {
        code: (pair.key, unwrap(pair.value) if unwrap else pair.value)
        for code, pair in zip(kept.to_pylist(), decoded, strict=True)
    }
    rows = np.arange(len(lists)).repeat(np.diff(cuts.searchsorted(offsets)))
    return AttributeColumns.of_pairs(len(lists), rows, codes, pairs)


def _one_by_one(
    distinct: pa.Array, codes: Codes, bad: dict[int, str], unwrap: Unwrap | None
) -> AttributeColumns:
    maps: list[Attributes] = []
    reasons = {}
    for code, raw in enumerate(distinct.to_pylist()):
        try:
            maps.append(read(raw, unwrap))
        except BAD_JSON as error:
            maps.append({})
            reasons[code] = f"a span has bad attributes: {reason_of(error)}"
    bad.update((row, reasons[code]) for row, code in enumerate(codes.tolist()) if code in reasons)
    return AttributeColumns.of_maps(maps)


def _distinct(data: pa.Buffer, cuts: NDArray[Any]) -> tuple[pa.Array, Codes]:
    """The distinct stretches between the cuts, and which of them each stretch is."""
    buffers = [None, pa.py_buffer(cuts.astype(np.int64)), data]
    encoded = pa.Array.from_buffers(pa.large_binary(), len(cuts) - 1, buffers).dictionary_encode()
    return encoded.dictionary, arrays.to_numpy(encoded.indices)


def _key_places(text: NDArray[np.uint8]) -> Any:
    """Where the key `"key"` stands. Inside a JSON string, its quotes would be escaped."""
    if len(text) < 8:
        return np.zeros(0, np.intp)
    places = (text[1:-6] == ord("k")).nonzero()[0]
    words = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))[places] & np.uint64(2**48 - 1)
    return places.compress((words == _KEY_WORDS[0]) | (words == _KEY_WORDS[1]))
