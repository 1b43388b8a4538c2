"""A table's cells as text, ids, maps and links."""

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.sources import arrays
from otel_gap.sources.arrays import Codes
from otel_gap.sources.attributes import first
from otel_gap.sources.labels import TextColumn
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.vendor_fields import flattened

Value = TypeVar("Value")

BLANKS = frozenset(
    (
        "",
        "null",
        "none",
        "nan",
        "nat",
        "na",
        "n/a",
        "#n/a",
        "<na>",
        "\\n",
        "-",
        "undefined",
        "(null)",
        "<nil>",
        "(empty)",
    )
)
_ROUNDED_ID = re.compile(r"\d(?:[.,]\d{1,14})?E\+\d{2,}")  # a spreadsheet's rendering of a long number
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([^']*)'?""")  # how people stop a spreadsheet from doing that
_GRAFANA_OBJECT = "[object Object]"  # all that its CSV download says of a list of tags


def _is_text(column: pa.Array) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def texts(column: pa.Array) -> pa.Array:
    """Without nulls and without spaces at either end."""
    column = _plain(column)
    with suppress(pa.ArrowException):
        return pc.utf8_trim_whitespace(column.cast(pa.string()).fill_null(""))
    return arrays.texts(["" if cell is None else str(cell).strip() for cell in column.to_pylist()])


def labels(column: pa.Array) -> TextColumn:
    encoded = texts(column).dictionary_encode()
    # Only the databases' own marks: `None` or `NA` can be a name.
    choices = [None if text in ("\\N", "NULL") else text for text in encoded.dictionary.to_pylist()]
    return TextColumn(choices, arrays.to_numpy(encoded.indices))


def ids(column: pa.Array, name: str) -> pa.Array:
    """As `arrays.clean_id` has them, and empty where there is none."""
    column = _plain(column)
    if _is_text(column) or pa.types.is_integer(column.type):
        column = texts(column)
        data = column.buffers()[2]
        if not (data and data.to_pybytes().translate(None, b"0123456789abcdef")):
            return column
    else:
        column = arrays.texts([_id_text(cell, name) for cell in column.to_pylist()])
    odd = pc.invert(pc.match_substring_regex(column, "^[0-9a-f]*$"))
    distinct = column.filter(odd).dictionary_encode()
    cleaned = arrays.texts([_clean_id(text, name) for text in distinct.dictionary.to_pylist()])
    return pc.replace_with_mask(column, odd, cleaned.take(distinct.indices))


def _id_text(cell: object, name: str) -> str:
    if isinstance(cell, bytes):
        return cell.decode() if len(cell) > 8 and cell.isalnum() else cell.hex()
    if isinstance(cell, float):
        if abs(cell) >= 2**53:
            raise Unreadable(f"the ids in {name} have been rounded to floats: load them as text")
        return str(int(cell)) if cell.is_integer() else ""
    return "" if cell is None else str(cell).strip()


def _clean_id(text: str, name: str) -> str:
    if "E+" in text and _ROUNDED_ID.fullmatch(text):
        raise Unreadable(f"a spreadsheet has rounded ids in {name}, as in {text}: export them again as text")
    if text.startswith(("=", "'")) and (match := _KEPT_AS_TEXT.fullmatch(text)):
        text = match[1] or match[2] or ""
    if text.endswith(".0") and text[:-2].isdecimal():  # pandas makes floats of a column with blanks
        text = _id_text(float(text), name)
    return arrays.clean_id(text)


def structures(column: pa.Array, convert: Callable[[Any], Value]) -> tuple[list[Value | None], Codes]:
    """What `convert` makes of each distinct map or list, or None where it is malformed; and each row's."""
    if _is_text(column := _plain(column)):
        encoded = column.dictionary_encode(null_encoding="encode")
        cells, codes = encoded.dictionary.to_pylist(), arrays.to_numpy(encoded.indices)
    else:
        cells, codes = column.to_pylist(), np.arange(len(column), dtype=np.int32)

    def attempt(cell: object) -> Value | None:
        try:
            return convert(_structure(cell))
        except (ValueError, SyntaxError, TypeError, KeyError, AttributeError, MemoryError, RecursionError):
            return None

    return list(map(attempt, cells)), codes


def _structure(cell: object) -> Any:
    """In text, it is JSON, or a literal of ClickHouse or Python."""
    if not isinstance(cell, str):
        return cell
    if not cell.startswith("{") and (
        (cell := cell.strip()).lower() in BLANKS or cell.startswith(_GRAFANA_OBJECT)
    ):
        return None
    is_plain_literal = '"' not in cell and "\\" not in cell
    try:
        return msgspec.json.decode(cell.replace("'", '"') if is_plain_literal else cell)
    except ValueError:
        with suppress(ValueError):
            return json.loads(cell)  # it takes NaN
        return ast.literal_eval(cell)


def as_map(content: Any) -> dict[str, Any]:
    if not isinstance(content, dict):
        pairs = [(item["key"], item["value"]) if isinstance(item, dict) else item for item in content or ()]
        return {str(key): _untyped(value) for key, value in pairs}
    if dict in map(type, content.values()):  # ClickHouse's JSON type nests at each dot
        return {key.removeprefix("attributes."): value for key, value in flattened(content).items()}
    if isinstance(content.get("attributes"), list):  # OTLP's resource
        return content | as_map(content["attributes"])
    return content


def _untyped(value: Any) -> Any:
    """OTLP puts each value in an object, under the name of its type."""
    return next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value


def member(text: str, key: str) -> str | None:
    """The text itself or, where it is an object such as OTLP's status or scope, this member of it."""
    if text.startswith("{"):
        with suppress(ValueError, SyntaxError, TypeError, AttributeError, MemoryError, RecursionError):
            return first(_structure(text), key)
    return text


def as_ids(content: Any) -> list[str]:
    return [
        each.hex() if isinstance(each, bytes) else arrays.clean_id(str(each or "")) for each in content or ()
    ]


def as_links(content: Any) -> list[tuple[str, str]]:
    links = [{key.lower().replace("_", ""): value for key, value in link.items()} for link in content or ()]
    return list(zip(*(as_ids([link[key] for link in links]) for key in ("traceid", "spanid")), strict=True))
