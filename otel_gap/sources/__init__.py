"""Files, standard input, tables and backends, as batches of the span table."""

from otel_gap.sources.options import INPUT_FORMATS, ReadLog, ReadOptions
from otel_gap.sources.reader import read

__all__ = ["INPUT_FORMATS", "ReadLog", "ReadOptions", "read"]
