"""`otel_gap.analyze` and the `Analysis` that it returns."""

from otel_gap.api.analysis import Analysis
from otel_gap.api.pipeline import analyze

__all__ = ["Analysis", "analyze"]
