"""The numbers, strings and types of a recording, which describes its own layout in a metadata event."""

import re
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Reader = Callable[[bytes, int], tuple[Any, int]]  # takes a place; returns the value and the next place

_INTEGER_BITS = {"char": 16, "short": 16, "int": 32, "long": 64}
_FIXED = {"boolean": "?", "byte": "b", "float": ">f", "double": ">d"}
STRING = "java.lang.String"
_MAX_NESTING = 8


class Damaged(Exception):
    """The bytes are not what the format says."""


# What decoding raises on wrong bytes.
DAMAGE = (Damaged, IndexError, KeyError, ValueError, struct.error)


class Constant(NamedTuple):
    """A reference into a chunk's pool of the values of one type."""

    type: str
    key: int


class Field(NamedTuple):
    """One field of a type that a recording declares."""

    name: str
    type: str
    is_constant: bool
    is_array: bool

    @property
    def is_varint(self) -> bool:
        return not self.is_array and (self.is_constant or self.type in _INTEGER_BITS)


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Seven bits a byte, lowest first; but a ninth byte has eight, and is the last."""
    value = data[at]
    if value < 0x80:
        return value, at + 1
    value &= 0x7F
    for place in range(1, 8):
        byte = data[at + place]
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    return value | data[at + 8] << 56, at + 9


def read_varints(data: NDArray[np.uint8], at: NDArray[np.int64]) -> NDArray[np.int64]:
    """`read_varint` at many places, which it moves on."""
    values, rows = np.zeros(len(at), np.int64), np.arange(len(at))
    for place in range(9):
        byte = data.take(at[rows], mode="clip").astype(np.int64)
        values[rows] |= (byte if place == 8 else byte & 0x7F) << 7 * place
        at[rows] += 1
        if not len(rows := rows[byte >= 0x80]):
            break
    return values


def read_count(data: bytes, at: int) -> tuple[int, int]:
    count, at = read_varint(data, at)
    if count > len(data) - at:
        raise Damaged("a list is longer than its chunk")
    return count, at


def signed(value: int, bits: int = 64) -> int:
    half = 1 << bits - 1
    return (value + half) % (2 * half) - half


def read_string(data: bytes, at: int) -> tuple[str | Constant | None, int]:
    encoding, at = data[at], at + 1
    if encoding < 2:
        return ("" if encoding else None), at
    if encoding == 2:
        key, at = read_varint(data, at)
        return Constant(STRING, signed(key)), at
    count, at = read_count(data, at)
    if encoding in (3, 5):
        return data[at : at + count].decode("utf-8" if encoding == 3 else "latin-1", "replace"), at + count
    if encoding != 4:
        raise Damaged("a string has no known encoding")
    if (plain := data[at : at + count]).isascii():
        return plain.decode(), at + count
    units = []
    for _ in range(count):
        unit, at = read_varint(data, at)
        units.append(unit & 0xFFFF)
    return struct.pack(f"<{count}H", *units).decode("utf-16-le", "replace"), at


class Types:
    """The types that a metadata event declares, and a reader for each."""

    def __init__(self, data: bytes) -> None:
        count, at = read_count(data, 0)
        texts = []
        for _ in range(count):
            text, at = read_string(data, at)
            texts.append(str(text))
        root, _ = _read_element(data, at, texts, 0)
        classes = [each for part in root.named("metadata") for each in part.named("class")]
        self.names = {int(each.attributes["id"]): each.attributes["name"] for each in classes}
        self.ids = {name: number for number, name in self.names.items()}
        self.fields = {
            each.attributes["name"]: [self._field(field.attributes) for field in each.named("field")]
            for each in classes
        }
        self._readers: dict[str, Reader] = {STRING: read_string}

    def _field(self, attributes: dict[str, str]) -> Field:
        is_constant, is_array = attributes.get("constantPool") == "true", attributes.get("dimension") == "1"
        return Field(attributes["name"], self.names[int(attributes["class"])], is_constant, is_array)

    def reader(self, name: str, depth: int = 0) -> Reader:
        """It gives a record as a dict, and leaves each `Constant` as it is."""
        if name not in self._readers:
            self._readers[name] = self._new_reader(name, depth)
        return self._readers[name]

    def _new_reader(self, name: str, depth: int) -> Reader:
        if bits := _INTEGER_BITS.get(name):
            return _integer_reader(lambda value: signed(value, bits))
        if name in _FIXED:
            layout = struct.Struct(_FIXED[name])
            return lambda data, at: (layout.unpack_from(data, at)[0], at + layout.size)
        # Every value must take a byte, or a few bytes could stand for endless work.
        if depth > _MAX_NESTING or not self.fields[name]:
            raise Damaged("a type is empty or holds itself")
        readers = [(field.name, self._field_reader(field, depth)) for field in self.fields[name]]

        def read_record(data: bytes, at: int) -> tuple[dict[str, Any], int]:
            record = {}
            for key, read in readers:
                record[key], at = read(data, at)
            return record, at

        return read_record

    def _field_reader(self, field: Field, depth: int) -> Reader:
        if field.is_constant:
            read = _integer_reader(lambda key: Constant(field.type, signed(key)))
        else:
            read = self.reader(field.type, depth + 1)
        if not field.is_array:
            return read

        def read_array(data: bytes, at: int) -> tuple[list[Any], int]:
            count, at = read_count(data, at)
            items = [None] * count
            for place in range(count):
                items[place], at = read(data, at)
            return items, at

        return read_array

    def skipper(self, name: str) -> Callable[[bytes, int], int]:
        """It gives the place after a value, and passes a stack's frames without decoding them."""
        read = self.reader(name)
        match self.fields.get(name):
            case [Field(_, "boolean", False, False), Field(_, item, False, True)] if (
                fields := self.fields[item]
            ) and all(field.is_varint for field in fields):

                def skip_frames(data: bytes, at: int) -> int:
                    count, at = read_count(data, at + 1)
                    return _skip_varints(data, at, count * len(fields))

                return skip_frames
        return lambda data, at: read(data, at)[1]


def read_metadata(data: bytes, at: int) -> Types:
    """From the metadata event at this place."""
    end = at + read_varint(data, at)[0]
    for _ in range(5):  # its size, type, time, duration and id
        _, at = read_varint(data, at)
    return _types(data[at:end])


_types = lru_cache(maxsize=4)(Types)  # every chunk of a recording repeats them


def _integer_reader(convert: Callable[[int], Any]) -> Reader:
    def read(data: bytes, at: int) -> tuple[Any, int]:
        value, at = read_varint(data, at)
        return convert(value), at

    return read


@lru_cache(maxsize=1024)
def _varints(count: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:[\x80-\xff]{0,8}+.){%d}+" % count, re.DOTALL)


def _skip_varints(data: bytes, at: int, count: int) -> int:
    while count:
        if not (found := _varints(step := min(count, 1024)).match(data, at)):
            raise Damaged("a stack is longer than its chunk")
        at, count = found.end(), count - step
    return at


class _Element(NamedTuple):
    """One node of a chunk's metadata tree."""

    name: str
    attributes: dict[str, str]
    children: list["_Element"]

    def named(self, name: str) -> list["_Element"]:
        return [child for child in self.children if child.name == name]


def _read_element(data: bytes, at: int, texts: list[str], depth: int) -> tuple[_Element, int]:
    if depth > _MAX_NESTING:
        raise Damaged("its metadata is nested too deep")
    name, at = read_varint(data, at)
    element = _Element(texts[name], {}, [])
    count, at = read_count(data, at)
    for _ in range(count):
        key, at = read_varint(data, at)
        value, at = read_varint(data, at)
        element.attributes[texts[key]] = texts[value]
    count, at = read_count(data, at)
    for _ in range(count):
        child, at = _read_element(data, at, texts, depth + 1)
        element.children.append(child)
    return element, at
