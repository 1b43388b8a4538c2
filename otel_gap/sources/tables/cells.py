"""A table's cells as ids, times and attributes."""

import ast
import json
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import pyarrow as pa

from otel_gap.durations import parse_duration
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import TIME_UNITS
from otel_gap.sources.times import parse_timestamp

BLANKS = frozenset(("", "null", "none", "nan", "nat", "na", "n/a", "<na>", "\\n", "-"))
_NUMBER = re.compile(r"[+-]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"-?\d{1,3}([,. '\xa0\u202f])\d{3}(?:\1\d{3})+")
_ROUNDED = re.compile(r"\d[.,]\d{1,8}E\+\d\d")  # a spreadsheet's rendering of a long number
_EPOCH_SECONDS = (6 * 10**8, 42 * 10**8)  # 1989 to 2103: no number is such a time in two units
_UNIT_NAMES = "s, ms, us or ns"


def values(column: pa.Array) -> list[Any]:
    cells: list[Any] = (
        column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    ).to_pylist()
    return cells


def texts(column: pa.Array) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in values(column)]


def ids(column: pa.Array, name: str) -> list[str]:
    def text(cell: object) -> str:
        if isinstance(cell, bytes):
            return cell.decode() if len(cell) > 8 and cell.isalnum() else cell.hex()
        if isinstance(cell, float):
            if abs(cell) >= 2**53:
                raise Unreadable(f"the ids in {name} have been rounded to floats: load them as text")
            return str(int(cell)) if cell.is_integer() else ""
        return "" if cell is None else str(cell)

    cells = [cell.strip() if isinstance(cell, str) else text(cell) for cell in values(column)]
    if "E+" in "".join(cells) and (rounded := next(filter(_ROUNDED.fullmatch, cells), None)):
        raise Unreadable(
            f"a spreadsheet has rounded ids in {name}, as in {rounded}: export them again as text"
        )
    return cells


def structure(cell: object) -> Any:
    """A map or list, which in text is JSON or ClickHouse's literal."""
    if not isinstance(cell, str):
        return cell
    if cell.strip().lower() in BLANKS or cell in ("{}", "[]"):
        return None
    try:
        return json.loads(cell)
    except ValueError:
        try:
            return ast.literal_eval(cell.strip())
        except (ValueError, SyntaxError, TypeError, MemoryError):
            raise ValueError(f"{cell[:40]!r} is not a map or a list") from None


def mapping(cell: object) -> dict[str, Any]:
    content = structure(cell) or {}
    try:
        if isinstance(content, dict):
            return {str(key): value for key, value in content.items()}
        pairs = [(item["key"], item["value"]) if isinstance(item, dict) else item for item in content]
        return {str(key): value for key, value in pairs}
    except (TypeError, KeyError):
        raise ValueError("its attributes are not a map") from None


def _number(text: str, name: str) -> int | Decimal | None:
    if text.isdecimal() and len(text) < 30:
        return int(text)
    if _ROUNDED.fullmatch(text) and int(text[-2:]) >= 11:
        raise Unreadable(
            f"a spreadsheet has rounded the times in {name}, as in {text}: export them again as text"
        )
    if match := _GROUPED.fullmatch(text):
        return int(text.replace(match[1], ""))
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
        raise Unreadable(f"the comma of {text} in {name} may mark thousands or decimals: save plain numbers")
    text = text.replace(",", ".")
    return Decimal(text) if _NUMBER.fullmatch(text) else None


class Clock:
    """Reads one column of times or durations as nanoseconds."""

    def __init__(
        self, name: str, unit: str | None, *, is_duration: bool, fallback: str | None = None
    ) -> None:
        self._name, self._unit, self._is_duration, self._fallback = name, unit, is_duration, fallback

    def prepare(self, column: pa.Array) -> tuple[list[Any], Callable[[Any], int | None]]:
        """The cells, and a function that converts one or raises `ValueError`."""
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            scale = TIME_UNITS[column.type.unit]
            return column.view(pa.int64()).to_pylist(), lambda cell: None if cell is None else cell * scale
        cells = texts(column)
        if self._unit is None:
            numbers = sorted(filter(None, (_number(cell, self._name) for cell in cells[:1000])))
            self._unit = self._unit_of(numbers[len(numbers) // 2]) if numbers else None
        return cells, self._convert

    def _unit_of(self, typical: int | Decimal) -> str:
        for unit, scale in TIME_UNITS.items():
            if not self._is_duration and _EPOCH_SECONDS[0] <= typical * scale // 10**9 <= _EPOCH_SECONDS[1]:
                return unit
        if self._fallback:
            return self._fallback
        raise Unreadable(
            f"the unit of {self._name} (such as {typical}) is ambiguous: give --time-unit {_UNIT_NAMES}"
        )

    def _convert(self, text: str) -> int | None:
        if (number := _number(text, self._name)) is not None:
            if number and self._unit is None:
                self._unit = self._unit_of(number)
            return int(number * TIME_UNITS[self._unit or "ns"])
        if text.lower() in BLANKS:
            return None
        return round(parse_duration(text) * 1e9) if self._is_duration else parse_timestamp(text)
