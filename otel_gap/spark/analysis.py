"""A result whose gaps stay on the cluster."""

import dataclasses

import pyarrow as pa
from pyspark.sql import DataFrame

from otel_gap.analysis.result import Result
from otel_gap.api import Analysis
from otel_gap.errors import InputError
from otel_gap.report.waterfall.tree import Trace
from otel_gap.sources.spool import Spool


class SparkAnalysis(Analysis):
    """An `Analysis` of the whole archive, whose `.spans` are those of the findings' example traces."""

    def __init__(self, result: Result, examples: Spool, drawn_gaps: pa.Table, gaps: DataFrame) -> None:
        super().__init__(result, examples)
        self._gaps = gaps
        self._overview = dataclasses.replace(result, gaps=drawn_gaps)

    @property
    def gaps(self) -> DataFrame:  # type: ignore[override]
        """Every gap, in no order, kept on the executors until `.unpersist()`."""
        return self._gaps

    def _trace(self, trace_id: str | None = None) -> Trace:
        """By default the worst of the first finding that has one."""
        examples = (each for finding in self._result.findings for each in finding.examples)
        wanted = trace_id or next(examples, None)
        if wanted is None:
            raise InputError("there is no trace to show: only the findings' examples come to the driver")
        try:
            return super()._trace(wanted)
        except InputError:
            raise InputError(f"trace {wanted} is not among the examples that came to the driver") from None
