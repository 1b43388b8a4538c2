"""One row for each gap, with everything that its own trace can tell."""

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import NS_PER_MS, pick
from otel_gap.analysis.causes import Verdicts
from otel_gap.analysis.columns import Labels, nullable, take
from otel_gap.analysis.critical_path import Windows
from otel_gap.analysis.evidence import BASES, CAUSES, Testimony, evidence_columns
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.gaps import Stretches
from otel_gap.conventions import Basis, Cause, Position
from otel_gap.span_table import LABEL

_POSITIONS = [Position.BETWEEN, Position.LEADING, Position.TRAILING, Position.WHOLE]

# Columns that later steps need and users do not.
INTERNAL = ("duration_ns", "clock_shift_ns", "witness", "watched", "peer_instance", "peer_version")


def uncovered_table(
    forest: Forest, stretches: Stretches, testimony: Testimony, verdicts: Verdicts, critical: Windows
) -> pa.Table:
    owner = stretches.owner
    on_path = np.minimum(stretches.end, critical.end[owner]) - np.maximum(
        stretches.start, critical.start[owner]
    )
    position = (stretches.after < 0) + 2 * (stretches.before < 0)
    explained = np.where(verdicts.explained_ns > 0, verdicts.explained_ns / NS_PER_MS, np.nan)
    return pa.table(
        {
            **_site_columns(forest, stretches),
            "position": Labels(position, list(_POSITIONS)).to_arrow(),
            "before": forest.name.at(stretches.before).to_arrow(),
            "peer": forest.service.at(verdicts.peer).to_arrow(),
            "cause": Labels(verdicts.cause, list(CAUSES)).to_arrow(),
            "basis": Labels(verdicts.basis, list(BASES)).to_arrow(),
            "explained_ms": nullable(explained),
            "critical_ms": np.maximum(on_path, 0) / NS_PER_MS,
            "topic": forest.labels("destination").at(verdicts.producer).to_arrow(),
            "broker": forest.labels("broker").at(verdicts.producer).to_arrow(),
            "partition": forest.labels("partition").at(verdicts.producer).to_arrow(),
            **evidence_columns(forest, testimony),
            "witness": forest.operation.at(np.maximum(verdicts.producer, verdicts.peer)).to_arrow(),
            "peer_instance": forest.labels("instance").at(verdicts.peer).to_arrow(),
            "peer_version": forest.labels("version").at(verdicts.peer).to_arrow(),
        }
    )


def handoff_table(forest: Forest, stretches: Stretches, consumers: pa.Table) -> pa.Table:
    def constant(text: str) -> pa.Array:
        return Labels(np.zeros(len(stretches), dtype=np.int32), [text]).to_arrow()

    return pa.table(
        {
            **_site_columns(forest, stretches),
            "position": constant(Position.HANDOFF),
            "before": consumers["name"].cast(LABEL),
            "peer": consumers["service"].cast(LABEL),
            "cause": constant(Cause.BROKER_QUEUE),
            "basis": constant(Basis.INFERRED),
            "critical_ms": np.zeros(len(stretches)),  # no caller waits for a consumer
            "topic": forest.labels("destination").at(stretches.owner).to_arrow(),
            "broker": forest.labels("broker").at(stretches.owner).to_arrow(),
            "partition": forest.labels("partition").at(stretches.owner).to_arrow(),
        }
    )


def _site_columns(forest: Forest, stretches: Stretches) -> dict[str, pa.Array]:
    owner, after = stretches.owner, stretches.after
    since_start = np.where(after >= 0, stretches.end - forest.start[after], np.nan)
    return {
        "trace_id": take(forest.table["trace_id"], owner),
        "span_id": take(forest.table["span_id"], owner),
        "service": forest.service.at(owner).to_arrow(),
        "span": forest.name.at(owner).to_arrow(),
        "after": forest.name.at(after).to_arrow(),
        "start_ns": pa.array(stretches.start),
        "duration_ms": pa.array(stretches.duration / NS_PER_MS),
        "reported_ms": nullable(pick(forest.duration, after, np.nan) / NS_PER_MS),
        "true_ms": nullable(since_start / NS_PER_MS),
        "instance": forest.labels("instance").at(owner).to_arrow(),
        "version": forest.labels("version").at(owner).to_arrow(),
        "duration_ns": pa.array(stretches.duration),
        "clock_shift_ns": pa.array(forest.shift[owner]),
    }
