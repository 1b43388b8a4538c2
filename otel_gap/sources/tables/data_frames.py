"""Tables that are already in memory: Arrow's, and pandas DataFrames."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans
from otel_gap.sources.tables.table import Table
from otel_gap.span_table import SCHEMA


def _column(series: Any) -> pa.Array:
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # cells of mixed types
        return pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)


def read(source: Any, options: ReadOptions) -> Iterator[DecodedSpans]:
    if isinstance(source, pa.RecordBatch):
        source = pa.Table.from_batches([source])
    if isinstance(source, pa.Table) and source.schema.equals(SCHEMA):
        batches = [pa.RecordBatch.from_arrays(batch.columns, schema=SCHEMA) for batch in source.to_batches()]
        yield DecodedSpans(batches=batches, recognised=True)
        return
    if isinstance(source, pa.Table):
        table = Table(source.column_names, options)
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        if any(source.index.names):
            source = source.reset_index(allow_duplicates=True)
        names = list(map(str, source.columns))
        table = Table(names, options)
        source = pa.table({name: _column(source.iloc[:, names.index(name)]) for name in table.needed})
    else:
        raise Unreadable("it is not a path, a URL, a pandas DataFrame or an Arrow table")
    yield DecodedSpans(recognised=True)
    yield from table.decode_all(lambda: source.to_batches(BATCH_ROWS))
