"""The gaps, one a row, for spreadsheets."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from otel_gap.analysis.columns import Labels
from otel_gap.analysis.result import Result
from otel_gap.report.links import trace_link
from otel_gap.report.terminal import printable

# Spreadsheets skip leading blanks, and East Asian ones obey the full-width signs too.
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def render_csv(result: Result, trace_url: str | None = None) -> str:
    gaps = result.gaps.drop_columns("stacktrace")
    columns = {name: _cells(gaps[name]) for name in gaps.column_names}
    # A spreadsheet keeps 15 digits of `start_ns`, and cannot read it as a time.
    milliseconds = pc.divide(gaps["start_ns"], 1_000_000)
    columns["start_utc"] = milliseconds.cast(pa.timestamp("ms"))
    if trace_url:
        columns["trace_url"] = Labels.of(gaps["trace_id"]).mapped(partial(trace_link, trace_url)).to_arrow()
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(columns), sink)
    return str(sink.getvalue().to_pybytes(), "utf-8")


def _cells(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if pa.types.is_dictionary(column.type) or pa.types.is_string(column.type):
        return Labels.of(column).mapped(_as_text).to_arrow()
    return pc.round(column, 2) if pa.types.is_floating(column.type) else column


def _as_text(text: str) -> str:
    return ("'" if _FORMULA.match(text) else "") + printable(text)
