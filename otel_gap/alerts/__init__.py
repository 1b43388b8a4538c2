"""Writes alert rules from an analysis."""

from otel_gap.alerts.writer import Written, write_alerts

__all__ = ["Written", "write_alerts"]
