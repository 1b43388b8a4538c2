"""Span tables for tests, written as trees with times in milliseconds."""

import itertools

import pyarrow as pa

from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.result import summarize
from otel_gap.analysis.selection import Selection
from otel_gap.span_table import SCHEMA, Kind

EPOCH_NS = 1_790_000_000 * 10**9
_INHERITED = ("trace_id", "service", "namespace", "environment", "language", "instance", "version", "pid")
_numbers = itertools.count(1)


def ns(ms):
    return EPOCH_NS + round(ms * 1e6)


def span(name, start, end, *children, kind=Kind.INTERNAL, **columns):
    """Any column of the span table can be set. Children inherit those of the resource."""
    own = {"span_id": f"{next(_numbers):016x}", "name": name, "kind": int(kind), **columns}
    return {"start": start, "end": end, "children": children, "columns": own}


def server(name, start, end, *children, **columns):
    return span(name, start, end, *children, kind=Kind.SERVER, **columns)


def client(name, start, end, *children, **columns):
    return span(name, start, end, *children, kind=Kind.CLIENT, **columns)


def consumer(name, start, end, *children, **columns):
    return span(name, start, end, *children, kind=Kind.CONSUMER, **columns)


def send(start, end, *children, topic="orders", **columns):
    columns = {"messaging_system": "kafka", "destination": topic, **columns}
    return span(f"{topic} send", start, end, *children, kind=Kind.PRODUCER, **columns)


def evidence(cause, start, end, details=None, **columns):
    name, basis = ("wait orders", "measured") if cause == "kafka-wait" else (f"gap {cause}", "sampled")
    details = {"otel_gap.cause": cause, "otel_gap.basis": basis, **(details or {})}
    return span(name, start, end, **{"scope": "otel_gap", "details": details, **columns})


def trace(*roots, at=0, trace_id=None):
    """The rows of one trace, `at` milliseconds after the epoch."""
    rows = []
    pending = [
        (root, {"trace_id": trace_id or f"{next(_numbers):032x}", "service": "shop"}) for root in roots[:1]
    ]
    pending += [(root, pending[0][1]) for root in roots[1:]]
    while pending:
        node, inherited = pending.pop()
        end_ns = None if node["end"] is None else ns(at + node["end"])
        row = {"follows_from": False, "error": False, **inherited, **node["columns"]}
        rows.append(row | {"start_ns": ns(at + node["start"]), "end_ns": end_ns})
        passed_on = {key: row.get(key) for key in _INHERITED}
        pending += [(child, passed_on | {"parent_id": row["span_id"]}) for child in node["children"]]
    return rows


def table(*traces):
    return pa.Table.from_pylist([row for rows in traces for row in rows], SCHEMA)


def result_of(*traces, baseline=None, **selection):
    chosen = Selection(**selection)
    return summarize([analyze_partition(table(*traces), chosen)], chosen, baseline=baseline)


def gaps_of(*roots, columns=("position", "duration_ms"), **selection):
    """The chosen columns of one trace's gaps, in order of time."""
    gaps = result_of(trace(*roots), **selection).gaps.sort_by([("start_ns", "ascending")])
    return [tuple(gap[column] for column in columns) for gap in gaps.to_pylist()]


def waiting_request(wait_ms, at=0, name="POST /orders", send_columns=None, **columns):
    """A request that waits that long after its Kafka send."""
    return trace(server(name, 0, 10 + wait_ms, send(9, 10, **(send_columns or {})), **columns), at=at)
