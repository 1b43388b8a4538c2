"""Decides whether findings should stop a release."""

from otel_gap.analysis.baseline import NEW, WORSE
from otel_gap.analysis.findings import Finding
from otel_gap.conventions import OUTSIDE_SPAN


def over_limit(findings: list[Finding], limit_ms: float) -> list[Finding]:
    """A wait in a queue is no span's time, and what a baseline already had is no regression."""
    return [
        finding
        for finding in findings
        if finding.position not in OUTSIDE_SPAN
        and not finding.by_design
        and finding.change in (None, NEW, WORSE)
        and round(finding.max_ms or 0, 6) > round(limit_ms, 6)
    ]
