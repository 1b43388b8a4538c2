"""The JSON report. Keys may be added; one that does not apply is null."""

import dataclasses
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.endpoints import CallGroup, Endpoint
from otel_gap.analysis.result import Result

SCHEMA_VERSION = 1


def render_json(result: Result) -> str:
    return msgspec.json.encode(report_document(result)).decode() + "\n"


def report_document(result: Result) -> dict[str, Any]:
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
        "endpoints": [],
        "findings": result.findings,
    }
    document: dict[str, Any] = _tidied(msgspec.to_builtins(summary)) | {
        "endpoints": _endpoints(result.endpoints),
        "gaps": gap_records(result.gaps),
    }
    return document


def _tidied(value: Any, key: str = "") -> Any:
    """Milliseconds to two places, and nanoseconds as text, since JavaScript would round them."""
    if isinstance(value, dict):
        return {name: _tidied(item, key if key.endswith("_ms") else name) for name, item in value.items()}
    if isinstance(value, list):
        return [_tidied(item, key) for item in value]
    if isinstance(value, float):
        return round(value, 4 if key.endswith("_share") else 2)
    return str(value) if key.endswith("_ns") and value is not None else value


def _endpoints(endpoints: list[Endpoint]) -> list[Any]:
    """A column at a time, since there is one for each name that an entry span has."""
    columns = {
        field.name: list(map(attrgetter(field.name), endpoints)) for field in dataclasses.fields(Endpoint)
    }
    for name in ("total_ms", "hidden_ms", "p50_ms", "p99_ms", "hidden_share"):
        columns[name] = np.round(columns[name], 4 if name.endswith("_share") else 2).tolist()
    columns["breakdown"] = list(map(_breakdown, columns["breakdown"], columns["total_ms"]))
    for name in ("typical", "slow"):
        columns[name] = [group and _call_group(group) for group in columns[name]]
    return list(map(msgspec.defstruct("Endpoint", columns, gc=False), *columns.values()))


def _call_group(group: CallGroup) -> dict[str, Any]:
    mean_ms = round(group.mean_ms, 2)
    return {"calls": group.calls, "mean_ms": mean_ms, "breakdown": _breakdown(group.breakdown, mean_ms)}


def _breakdown(by_label: dict[str, float], total_ms: float) -> dict[str, float]:
    """Rounded, with the first label taking up the difference, so that they still sum to the total."""
    rounded = {label: int(ms * 100 + 0.5) / 100 for label, ms in by_label.items()}
    if first := next(iter(rounded), None):
        rounded[first] = max(int((total_ms - sum(rounded.values()) + rounded[first]) * 100 + 0.5), 0) / 100
    return rounded


def gap_records(gaps: pa.Table) -> list[Any]:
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
