"""A span table in JSON that names its columns once and has a list for each row.

So write the query APIs of Application Insights and Log Analytics, ClickHouse's `JSONCompact`, ES|QL, and
pandas with `orient="split"`.
"""

from typing import Any

from msgspec import Raw, Struct
from msgspec.json import Decoder

from otel_gap.sources.formats import json_rows
from otel_gap.sources.spans import DecodedSpans, Document
from otel_gap.sources.tables.layout import is_row


class _Column(Struct):
    """A column that is described by an object, not only by its name."""

    name: str


class _Table(Struct):
    """The columns and rows, under each tool's keys for them."""

    columns: list[str | _Column] = []
    meta: list[str | _Column] | dict[str, Raw] | None = None
    rows: list[Raw] | int = 0  # ClickHouse counts them here
    data: list[Raw] = []
    values: list[Raw] = []


_table = Decoder(_Table).decode
_row = Decoder(list[Any] | dict[str, Any], float_hook=Raw).decode


def read(document: Document, decoded: DecodedSpans) -> None:
    table = _table(document)
    columns = table.columns or (table.meta if isinstance(table.meta, list) else [])
    names = [each if isinstance(each, str) else each.name for each in columns]
    if not is_row(names, decoded.options):
        decoded.warnings.add(f"a table has no span's ids and times: its columns are {', '.join(names)[:300]}")
        return
    for row in map(_row, table.rows if isinstance(table.rows, list) else table.data or table.values):
        json_rows.add([row if isinstance(row, dict) else dict(zip(names, row, strict=False))], decoded)
