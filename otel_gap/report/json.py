"""The report for programs. Keys may be added; one that does not apply is null."""

from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.result import Result

SCHEMA_VERSION = 1


def render_json(result: Result) -> str:
    summary = {
        "schema": SCHEMA_VERSION,
        "spans": result.span_count,
        "traces": result.trace_count,
        "ignored": result.ignored_count,
        # A file's name need not be UTF-8.
        "warnings": [warning.encode(errors="backslashreplace").decode() for warning in result.warnings],
        "stalls": result.stalls,
        "cliffs": result.cliffs,
        "pauses": result.pauses,
        "deliveries": result.deliveries,
        "suspects": result.suspects,
        "endpoints": result.endpoints,
        "findings": result.findings,
    }
    document = _tidied(msgspec.to_builtins(summary)) | {"gaps": _gaps(result.gaps)}
    return msgspec.json.encode(document).decode() + "\n"


def _tidied(value: Any, key: str = "") -> Any:
    """Milliseconds to two places, and nanoseconds as text, since JavaScript would round them."""
    if isinstance(value, dict):
        is_by_label = key.endswith(("_ms", "breakdown"))
        return {name: _tidied(item, key if is_by_label else name) for name, item in value.items()}
    if isinstance(value, list):
        return [_tidied(item, key) for item in value]
    if isinstance(value, float):
        return round(value, 4 if key.endswith("_share") else 2)
    return str(value) if key.endswith("_ns") and value is not None else value


def _gaps(gaps: pa.Table) -> list[Any]:
    gaps = gaps.drop_columns("stacktrace")  # each finding has one
    row = msgspec.defstruct("Gap", gaps.column_names, gc=False)
    return list(map(row, *(_values(name, gaps[name]) for name in gaps.column_names)))


def _values(name: str, column: pa.ChunkedArray) -> list[Any]:
    """The same as `_tidied` makes, a column at a time. NaN is written as null."""
    if column.null_count == len(column):
        return [None] * len(column)
    if pa.types.is_dictionary(column.type):
        return Labels.of(column).to_list()
    if pa.types.is_floating(column.type):
        return list(np.round(to_numpy(column, np.nan), 2).tolist())
    return list((column.cast(pa.string()) if name.endswith("_ns") else column).to_pylist())
