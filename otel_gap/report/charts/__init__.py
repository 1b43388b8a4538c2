"""Altair charts for notebooks. One that has nothing to draw says why, so that any export runs through."""

from otel_gap.report.charts.findings import (
    baseline_chart,
    findings_chart,
    gc_chart,
    latency_chart,
    phases_chart,
)
from otel_gap.report.charts.layout import Chart
from otel_gap.report.charts.services import breakdown_chart, suspects_chart
from otel_gap.report.charts.waterfall import waterfall_chart

__all__ = [
    "Chart",
    "baseline_chart",
    "breakdown_chart",
    "findings_chart",
    "gc_chart",
    "latency_chart",
    "phases_chart",
    "suspects_chart",
    "waterfall_chart",
]
