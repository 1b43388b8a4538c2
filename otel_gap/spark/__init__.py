"""The analysis on a Spark cluster, for archives that one machine cannot hold."""

from otel_gap.errors import require_extra

require_extra("spark", "pyspark")

from otel_gap.spark.analysis import SparkAnalysis  # noqa: E402
from otel_gap.spark.job import analyze  # noqa: E402

__all__ = ["SparkAnalysis", "analyze"]
