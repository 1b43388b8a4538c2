"""Reports as HTML pages, each of which holds its own style and script."""

from otel_gap.report.html.analysis import render_report, render_summary
from otel_gap.report.html.threads import render_diagnosis

__all__ = ["render_diagnosis", "render_report", "render_summary"]
