"""The gap table: its schema, and its rows as far as each gap's own trace can fill them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import NS_PER_MS, Ints, pick, sum_by
from otel_gap.analysis.causes import GapCauses
from otel_gap.analysis.columns import KEY_SEPARATOR, Labels, joint_key, nullable, take, to_numpy
from otel_gap.analysis.coverage import POSITIONS, Stretches
from otel_gap.analysis.critical_path import Windows
from otel_gap.analysis.evidence import BASES, CAUSES, PHASE_COLUMNS, UNKNOWN, Evidence
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Gaps, Repeats
from otel_gap.analysis.handoffs import is_on_time
from otel_gap.analysis.instrumentations import ASGI_CHUNK, MIN_CHUNKS, language_of
from otel_gap.analysis.operation_names import without_ids
from otel_gap.conventions import STREAM_SCOPE, Basis, Cause, Position
from otel_gap.span_table import LABEL

STREAM, COUNTDOWN = "stream", "countdown"  # the values of `by_design`

# What users get. A column that does not apply to a gap is null.
SHOWN = pa.schema(
    [
        ("trace_id", pa.string()),
        ("span_id", pa.string()),
        ("service", LABEL),
        ("span", LABEL),  # this and the other spans' names are as they were sent
        ("position", LABEL),
        ("after", LABEL),
        ("before", LABEL),
        ("peer", LABEL),
        ("start_ns", pa.int64()),
        ("duration_ms", pa.float64()),
        ("reported_ms", pa.float64()),
        ("true_ms", pa.float64()),
        ("instance", LABEL),
        ("version", LABEL),
        ("cause", LABEL),
        ("basis", LABEL),
        ("explained_ms", pa.float64()),
        ("critical_ms", pa.float64()),
        ("topic", LABEL),
        ("broker", LABEL),
        ("partition", LABEL),
        ("phase", pa.string()),
        *((name, pa.float64()) for name in (*PHASE_COLUMNS.values(), "cpu_ms", "gc_ms")),
        ("code_file", pa.string()),
        ("code_line", pa.int64()),
        ("code_function", pa.string()),
        ("stacktrace", LABEL),
        ("process_pause", pa.bool_()),
        ("finding", pa.int64()),  # an index into the findings
        ("detail", LABEL),
        ("namespace", LABEL),
        ("environment", LABEL),
        ("operation", LABEL),  # the span's name as it is grouped
        ("end_ns", pa.int64()),  # of a scattered gap, that of its last piece
        ("within", LABEL),
        ("within_span_id", pa.string()),
        ("pieces", pa.int64()),
        ("repeated", LABEL),
        ("repeats", pa.int64()),
        ("n_plus_one", pa.bool_()),
        ("by_design", LABEL),
        ("waits_for", LABEL),
        ("holder", LABEL),  # the thread that had the monitor last
        ("recorded", pa.bool_()),  # a flight recording covers it; null if its process has none
        ("unseen", LABEL),  # why that recording leaves it `unknown`
    ]
)
# With what only later stages need.
SCHEMA = pa.schema(
    [
        *SHOWN,
        ("gap", pa.int64()),  # its number in the export
        ("site", LABEL),  # the key of its finding
        ("process", LABEL),  # the key of its process
        ("duration_ns", pa.int64()),
        ("clock_shift_ns", pa.int64()),
        ("language", LABEL),
        ("watched", pa.bool_()),
        ("profile", LABEL),
        ("pid", pa.int64()),
        ("after_operation", LABEL),
        ("before_operation", LABEL),
        ("within_operation", LABEL),
        ("callee_operation", LABEL),  # of the send or the peer's span that the gap is blamed on
        ("peer_instance", LABEL),
        ("peer_version", LABEL),
    ]
)
# What the gaps of one finding share. The cause is last, because a later stage may change it.
_SITE = (
    *("operation", "after_operation", "before_operation", "service", "namespace", "environment", "peer"),
    *("position", "within_operation", "by_design", "detail", "code_file", "code_line", "waits_for", "cause"),
)
_NO_ROWS = pa.table([pa.nulls(0, field.type) for field in SCHEMA], schema=SCHEMA)
_FROM_EVIDENCE = (
    *("detail", "phase", "waits_for", "holder"),
    *("code_file", "code_line", "code_function", "stacktrace", "profile"),
)
_OF_SENDER = {"topic": "destination", "broker": "broker", "partition": "partition"}


def gap_rows(
    forest: Forest, gaps: Gaps, causes: GapCauses, repeats: Repeats, evidence: Evidence, critical: Windows
) -> pa.Table:
    """The gaps in spans' own time."""
    extent, pieces = gaps.extent, gaps.pieces
    within = np.where(extent.is_at(Position.INSIDE), extent.owner, -1)
    under_parent = (within >= 0) & forest.in_parents_service[extent.owner]
    listed = np.where(under_parent, forest.parent[extent.owner], extent.owner)
    on_path = np.minimum(pieces.end, critical.end[pieces.owner]) - np.maximum(
        pieces.start, critical.start[pieces.owner]
    )
    contiguous = ~extent.is_at(Position.SCATTERED)
    # Short pauses between the chunks of a reply are its pace.
    chunks = forest.name.at(repeats.child).matching(ASGI_CHUNK, repeats.count >= MIN_CHUNKS)
    # WSGI has no span for a chunk, so there the agent alone can tell a pause from the pace.
    in_wsgi_stream = forest.labels("scope").at(extent.owner).where(STREAM_SCOPE.__eq__)
    is_paced = (chunks | (in_wsgi_stream & (causes.evidence < 0))) & (causes.cause == UNKNOWN)
    # The totals of a `scattered` mark are those of all its pieces together.
    totals = np.where(contiguous & pick(evidence.scattered, causes.evidence, False), -1, causes.evidence)
    columns = _site_columns(forest, extent, listed, gaps.duration, causes.producer) | {
        "before": forest.name.at(extent.before),
        "before_operation": forest.operation.at(extent.before),
        "within": forest.name.at(within),
        "within_operation": forest.operation.at(within),
        "within_span_id": take(forest.table["span_id"], within),
        "pieces": pa.array(np.bincount(gaps.of_piece, minlength=len(gaps)), mask=contiguous),
        "repeated": forest.operation.at(repeats.child),
        "repeats": pa.array(repeats.count, mask=contiguous),
        "n_plus_one": pa.array(repeats.n_plus_one & ~chunks, mask=contiguous),
        "by_design": _constant(STREAM, len(gaps)).only(forest.streams[extent.owner] | is_paced),
        "cause": Labels(causes.cause, CAUSES),
        "basis": Labels(causes.basis, BASES),
        "explained_ms": pa.array(causes.explained_ns / NS_PER_MS, mask=causes.explained_ns == 0),
        "critical_ms": pa.array(sum_by(gaps.of_piece, np.maximum(on_path, 0), len(gaps)) / NS_PER_MS),
        "watched": pa.array(causes.watched),
        "callee_operation": forest.operation.at(np.maximum(causes.producer, causes.peer)),
        "peer": forest.service.at(causes.peer),
        "peer_instance": forest.labels("instance").at(causes.peer),
        "peer_version": forest.labels("version").at(causes.peer),
        **{name: take(evidence.table[name], causes.evidence) for name in _FROM_EVIDENCE},
        **{name: take(evidence.table[name], totals) for name in ("cpu_ms", "gc_ms")},
        **{PHASE_COLUMNS[phase]: nullable(ms) for phase, ms in causes.phases_ms.items()},
    }
    return _as_table(columns, len(gaps))


def handoff_rows(forest: Forest, waits: Stretches, consumers: pa.Table) -> pa.Table:
    if not len(waits):
        return _NO_ROWS
    columns = _outside_columns(forest, waits, Cause.BROKER_QUEUE, waits.owner) | {
        "before": consumers["name"],
        "before_operation": without_ids(Labels.of(consumers["name"])),
        "peer": consumers["service"],
        "by_design": _constant(COUNTDOWN, len(waits)).only(is_on_time(forest, waits, consumers)),
    }
    return _as_table(columns, len(waits))


def queued_rows(forest: Forest, waits: Stretches) -> pa.Table:
    if not len(waits):
        return _NO_ROWS
    return _as_table(_outside_columns(forest, waits, Cause.SERVER_QUEUE, np.full(len(waits), -1)), len(waits))


def with_keys(gaps: pa.Table) -> pa.Table:
    """With `gap` and `site` filled in."""
    site = joint_key(
        *(Labels.of(gaps[name].cast(pa.string()) if name == "code_line" else gaps[name]) for name in _SITE)
    )
    return with_columns(gaps, gap=pa.array(np.arange(len(gaps))), site=site.to_arrow())


def site_with_cause(site: str, cause: Cause) -> str:
    return f"{site.rpartition(KEY_SEPARATOR)[0]}{KEY_SEPARATOR}{cause}"


def with_columns(table: pa.Table, **columns: pa.Array) -> pa.Table:
    for name, column in columns.items():
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table


def longest_first(gaps: pa.Table) -> pa.Table:
    ties = [(column, "ascending") for column in ("start_ns", "trace_id", "span_id")]
    order = to_numpy(pc.sort_indices(gaps, [("duration_ns", "descending"), *ties]))
    return gaps if (order[1:] > order[:-1]).all() else gaps.take(order)


def as_shown(gaps: pa.Table, finding_at: Mapping[str, int]) -> pa.Table:
    """`finding_at` gives the place of each site's finding."""
    site = Labels.of(gaps["site"]).pruned()
    finding = np.array([finding_at[key] for key in site.values], dtype=np.int64)[site.codes]
    return with_columns(gaps.select(SHOWN.names), finding=pa.array(finding))


def _constant(text: str, count: int) -> Labels:
    return Labels(np.zeros(count, dtype=np.int32), [text])


def _as_table(columns: dict[str, Any], count: int) -> pa.Table:
    filled = {name: each.to_arrow() if isinstance(each, Labels) else each for name, each in columns.items()}
    return pa.table(
        [filled[field.name] if field.name in filled else pa.nulls(count, field.type) for field in SCHEMA],
        schema=SCHEMA,
    )


def _outside_columns(forest: Forest, waits: Stretches, cause: Cause, sender: Ints) -> dict[str, Any]:
    return _site_columns(forest, waits, waits.owner, waits.duration, sender) | {
        "cause": _constant(cause, len(waits)),
        "basis": _constant(Basis.INFERRED, len(waits)),
        "critical_ms": pa.array(np.zeros(len(waits))),  # it lies in no span that a caller waits for
    }


def _site_columns(
    forest: Forest, extent: Stretches, listed: Ints, duration: Ints, sender: Ints
) -> dict[str, Any]:
    after = extent.after
    since_start = np.where(after >= 0, extent.end - forest.start[after], np.nan)
    own = ("service", "namespace", "environment", "instance", "version")
    return {
        "trace_id": take(forest.table["trace_id"], listed),
        "span_id": take(forest.table["span_id"], listed),
        **{name: forest.labels(name).at(listed) for name in own},
        **{name: forest.labels(column).at(sender) for name, column in _OF_SENDER.items()},
        "pid": take(forest.table["pid"], listed),
        "process": forest.process.at(listed),
        "language": _language(forest, extent, listed),
        "span": forest.name.at(listed),
        "operation": forest.operation.at(listed),
        "position": Labels(extent.position, POSITIONS),
        "after": forest.name.at(after),
        "after_operation": forest.operation.at(after),
        "start_ns": pa.array(extent.start),
        "end_ns": pa.array(extent.end),
        "duration_ns": pa.array(duration),
        "duration_ms": pa.array(duration / NS_PER_MS),
        "reported_ms": nullable(pick(forest.duration, after, np.nan) / NS_PER_MS),
        "true_ms": nullable(since_start / NS_PER_MS),
        "clock_shift_ns": pa.array(forest.shift[listed]),
    }


def _language(forest: Forest, extent: Stretches, listed: Ints) -> Labels:
    """As the resource names it, or else as the scopes of the service's spans at the gap suggest."""
    language = forest.labels("language").at(listed)
    by_scope = forest.labels("scope").mapped(language_of)
    by_scope = by_scope.only(~by_scope.is_in(""))
    for rows in (listed, extent.owner, extent.after, extent.before):
        language = language.otherwise(by_scope.at(rows).only(forest.same_service(listed, rows)))
    return language
