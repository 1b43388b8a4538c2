"""The columns that come from OTLP spans' attributes.

Most of an export is attributes, and few spans have one that matters here. So they stay raw bytes,
and are decoded only where a search finds a name of interest.
"""

from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from otel_gap import conventions
from otel_gap.sources import arrays, attributes, spans
from otel_gap.sources.arrays import Codes, Mask
from otel_gap.sources.attributes import NO_MESSAGING, Attributes, Messaging
from otel_gap.sources.spans import BAD_JSON, Document

# Wherever seven bytes lie, four of them are an aligned word. Comparing words is far faster than `find`.
_MARKER_WORDS = np.unique(
    np.frombuffer(b"".join(each[-7:][i : i + 4] for each in attributes.MARKERS for i in range(4)), np.uint32)
)[:, np.newaxis]
_WORDS_AT_ONCE = 1 << 15  # they stay in the CPU's cache from one comparison to the next


class Encoding(Protocol):
    def isolate_attributes(self, raw: bytes) -> Hashable:
        """The same value for spans whose attributes are the same."""

    def read_attributes(self, isolated: Any) -> Attributes: ...


def _marker_places(data: bytes) -> NDArray[np.intp]:
    """A place inside each marker, and a few places that only seem to be."""
    words = np.frombuffer(data, np.uint32, len(data) // 4)
    matches = np.empty(len(words), np.bool_)
    for first in range(0, len(words), _WORDS_AT_ONCE):
        some = slice(first, first + _WORDS_AT_ONCE)
        np.equal(words[some], _MARKER_WORDS).any(axis=0, out=matches[some])
    return matches.nonzero()[0] * 4


class RawAttributes:
    """A growing column. Each row is bytes that hold one span's attributes."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._lengths: list[Codes] = []

    def extend(self, raws: Sequence[Document]) -> None:
        self._parts.append(b"".join(raws))
        self._lengths.append(arrays.lengths_of(raws))

    def _worth_reading(self, ours: Mask) -> tuple[NDArray[np.intp], pa.DictionaryArray]:
        data, offsets = b"".join(self._parts), np.concatenate([[0], *self._lengths]).cumsum()
        wanted = ours.copy()
        wanted[offsets[1:].searchsorted(_marker_places(data), "right")] = True
        rows = wanted.nonzero()[0]
        raws = pa.Array.from_buffers(
            pa.large_binary(), len(ours), [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        )
        return rows, raws.take(arrays.numbers(rows)).dictionary_encode()

    def columns(self, ours: Mask, encoding: Encoding, bad: dict[int, str]) -> dict[str, Any]:
        """`ours` are the rows in the agent's scope. Adds to `bad` those whose attributes cannot be read."""
        rows, raws = self._worth_reading(ours)
        distinct, code_of_raw = arrays.factorize(
            list(map(encoding.isolate_attributes, raws.dictionary.to_pylist()))
        )
        codes = code_of_raw[np.from_dlpack(raws.indices).astype(np.intp)]  # `to_numpy` would import pandas
        scopes = (None, conventions.SCOPE) if ours.any() else (None,)
        messaging = [NO_MESSAGING] * (len(distinct) + 1)
        found: dict[tuple[int, str | None], dict[str, str]] = {}  # by code and scope
        reasons: dict[int, str] = {}
        for code, isolated in enumerate(distinct):
            try:
                values = encoding.read_attributes(isolated)
                messaging[code] = attributes.messaging_of(values)
                for scope in scopes:
                    if (own := attributes.details_of(values, scope)) is not None:
                        found[code, scope] = own
            except (ValueError, *BAD_JSON) as error:
                reasons[code] = f"a span has bad attributes: {spans.reason_of(error)}"
        details: dict[int, dict[str, str]] = {}
        for row, code in zip(rows.tolist(), codes.tolist(), strict=True) if found or reasons else ():
            if code in reasons:
                bad[row] = reasons[code]
            elif (key := (code, conventions.SCOPE if ours[row] else None)) in found:
                details[row] = found[key]
        choices, choice_of_code = arrays.factorize(messaging)
        choice_of_row = np.full(len(ours), choice_of_code[-1])
        choice_of_row[rows] = choice_of_code[codes]
        return {
            **arrays.grouped_labels(Messaging._fields, choices, choice_of_row),
            "details": arrays.details(len(ours), details),
        }
