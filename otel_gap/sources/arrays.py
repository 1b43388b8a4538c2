"""Arrow arrays built from buffers, because `pyarrow.array` takes a second to import pandas."""

import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, Generic, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from otel_gap.span_table import DETAILS, LABEL, LINKS

Key = TypeVar("Key", bound=Hashable)
Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]

_HEX_ID = re.compile(r"(?:0[xX])?((?:[0-9a-fA-F]{16}){1,2})")
_HEX_IDS = re.compile(rb"(?:(?:0x)?+(?:[0-9a-f]{16}){1,2}+\0)*+")
_BASE64_ID = re.compile(r"[\w+/-]{11}=|[\w+/-]{22}==", re.ASCII)
_NO_ID = "0" * 16
_MAX_SHARED_NULLS = 250_000


def _bits(mask: Mask | None) -> pa.Buffer | None:
    return None if mask is None else pa.py_buffer(np.packbits(mask, bitorder="little"))


def _offsets(lengths: NDArray[Any]) -> Codes:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    lengths.cumsum(out=offsets[1:])
    return offsets


def lengths_of(values: Sequence[Any]) -> Codes:
    return np.fromiter(map(len, values), np.int32, len(values))


def numbers(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    buffers = [_bits(valid), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(values: pa.Array) -> NDArray[Any]:
    """Numbers with no nulls. Arrow's own method would import pandas."""
    return np.from_dlpack(values)


def filled(values: pa.Array, absent: int) -> NDArray[Any]:
    """Numbers, with `absent` for each null."""
    return to_numpy(values.fill_null(absent) if values.null_count else values)


def to_mask(values: pa.Array) -> Mask:
    return to_numpy(values.cast(pa.int8())).astype(np.bool_)


def flags(values: ArrayLike) -> pa.Array:
    mask = np.asarray(values, np.bool_)
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, _bits(mask)])


def _strings(data: bytes, lengths: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    buffers = [_bits(valid), pa.py_buffer(_offsets(lengths)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(lengths), buffers)


def texts(values: Sequence[str], *, optional: bool = False) -> pa.Array:
    """An optional one that is empty is null."""
    joined = "".join(values)
    if joined.isascii():
        data, lengths = joined.encode(), lengths_of(values)
    else:
        encoded = [value.encode(errors="replace") for value in values]
        data, lengths = b"".join(encoded), lengths_of(encoded)
    return _strings(data, lengths, lengths > 0 if optional else None)


_NO_TEXTS = texts([])


def clean_id(text: str) -> str:
    """Lower-case hex for an id of 8 or 16 bytes, however it is spelled. Any other stays as it is."""
    if match := _HEX_ID.fullmatch(text):
        return match[1].lower()
    if _BASE64_ID.fullmatch(text):
        return b64decode(text, altchars=b"-_").hex()
    return text


class Ids:
    """A growing column of clean ids. An optional one that is empty or all zeros is null."""

    def __init__(self, *, optional: bool = False) -> None:
        self._optional = optional
        self._parts: list[bytes] = []
        self._size = 0

    def extend(self, values: Sequence[str | None]) -> None:
        absent = _NO_ID if self._optional else ""  # as long as the others
        filled = cast(Sequence[str], values) if all(values) else [value or absent for value in values]
        # Each id ends with a NUL, so that their lengths can be found without a loop.
        data = ("\0".join(filled) + "\0").encode(errors="replace")
        others = data.translate(None, b"0123456789abcdef")
        if (
            b"x" in others and others.count(0) == len(values) and _HEX_IDS.fullmatch(data)
        ):  # as Python's SDK prints them
            data = data.replace(b"0x", b"")
        elif others != bytes(len(values)):
            cleaned = {value: clean_id(value).replace("\0", "\ufffd") for value in set(filled)}
            data = "".join([cleaned[value] + "\0" for value in filled]).encode(errors="replace")
        self._parts.append(data)
        self._size += len(values)

    def array(self) -> pa.Array:
        data = b"".join(self._parts)
        width = data.find(0)
        if width > 0 and data[width :: width + 1] == bytes(self._size):  # all are equally long, as is usual
            values = np.ndarray(self._size, f"S{width}", data, strides=(width + 1,))
            if not self._optional:
                return _strings(values.tobytes(), np.full(self._size, width))
            valid = values != _NO_ID.encode()
            return _strings(values[valid].tobytes(), valid * width, valid)
        each = data.split(b"\0")[:-1]
        if self._optional:
            each = [b"" if value == _NO_ID.encode() else value for value in each]
        lengths = lengths_of(each)
        return _strings(b"".join(each), lengths, lengths > 0 if self._optional else None)


def ids(values: Sequence[str], *, optional: bool = False) -> pa.Array:
    column = Ids(optional=optional)
    column.extend(values)
    return column.array()


class Factor(Generic[Key]):
    """A growing column, as its distinct values and each row's position among them."""

    def __init__(self) -> None:
        self._positions: defaultdict[Key, int] = defaultdict(count().__next__)
        self._parts: list[Codes] = []

    def extend(self, values: Sequence[Key]) -> None:
        self._parts.append(np.fromiter(map(self._positions.__getitem__, values), np.int32, len(values)))

    def result(self) -> tuple[list[Key], Codes]:
        return list(self._positions), np.concatenate(self._parts)


def factorize(values: Sequence[Key]) -> tuple[list[Key], Codes]:
    column: Factor[Key] = Factor()
    column.extend(values)
    return column.result()


def labels(choices: Sequence[str | None], codes: Codes) -> pa.Array:
    """`choices[code]` for each code, with a dictionary that has neither repeats nor nulls."""
    if len(unique := set(choices)) == len(choices) and None not in unique:
        return pa.DictionaryArray.from_arrays(numbers(codes), texts(cast(Sequence[str], choices)), safe=False)
    distinct = {text: i for i, text in enumerate(dict.fromkeys(c for c in choices if c is not None))}
    if not distinct:
        return nulls(LABEL, len(codes))
    positions = np.array([-1 if text is None else distinct[text] for text in choices], np.int32).take(codes)
    indices = numbers(np.maximum(positions, 0), positions >= 0)
    return pa.DictionaryArray.from_arrays(indices, texts(list(distinct)), safe=False)


def _sparse_lists(kind: pa.DataType, size: int, rows: Mapping[int, Sequence[tuple[str, str]]]) -> pa.Array:
    if not rows:
        return nulls(kind, size)
    order = sorted(rows)
    lengths, valid = np.zeros(size, np.int32), np.zeros(size, np.bool_)
    lengths[order], valid[order] = [len(rows[row]) for row in order], True
    sides = [[pair[side] for row in order for pair in rows[row]] for side in (0, 1)]
    children = [ids(side) if kind == LINKS else texts(side) for side in sides]
    pairs = pa.StructArray.from_arrays(children, fields=list(kind.field(0).type))
    buffers = [_bits(valid), pa.py_buffer(_offsets(lengths))]
    return pa.Array.from_buffers(kind, size, buffers, children=[pairs])


def nulls(kind: pa.DataType, size: int) -> pa.Array:
    """A column of nothing but nulls. Half of the span table's usually are, so they share their memory."""
    if size > _MAX_SHARED_NULLS:
        return _new_nulls(kind, size)
    return _shared_nulls(kind, 1 << size.bit_length()).slice(0, size)


def _new_nulls(kind: pa.DataType, size: int) -> pa.Array:
    """In `pyarrow.nulls`, a list's empty items have large buffers, which each slice writes out."""
    if kind not in (LINKS, DETAILS):
        return pa.nulls(size, kind)
    pairs = pa.StructArray.from_arrays([_NO_TEXTS, _NO_TEXTS], fields=list(kind.field(0).type))
    buffers = [pa.py_buffer(bytes(size // 8 + 1)), pa.py_buffer(bytes(4 * (size + 1)))]
    return pa.Array.from_buffers(kind, size, buffers, size, children=[pairs])


_shared_nulls = lru_cache(maxsize=64)(_new_nulls)


def links(size: int, rows: Mapping[int, Sequence[tuple[str, str]]]) -> pa.Array:
    return _sparse_lists(LINKS, size, rows)


def details(size: int, rows: Mapping[int, Mapping[str, str]]) -> pa.Array:
    return _sparse_lists(DETAILS, size, {row: list(pairs.items()) for row, pairs in rows.items()})
