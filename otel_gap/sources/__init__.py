"""Files, standard input, tables and backends, as batches of the span table."""

from otel_gap.sources.options import ReadLog, ReadOptions
from otel_gap.sources.reader import read

__all__ = ["ReadLog", "ReadOptions", "read"]
