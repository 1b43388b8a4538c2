"""Records many values with the same labels in a histogram, at a fraction of the usual cost.

The SDK spends most of a measurement on finding its series. So the first value goes the usual way, and the
rest straight into the series that it reached. Where the SDK's private parts differ, all go the usual way.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram

from otel_gap.agent.guard import tolerating
from otel_gap.forks import storages_of

_MIN_VALUES = 8  # for fewer, finding the series costs more than it saves


class _Measurement:
    """The part of the SDK's measurement that a series reads when it takes no exemplar."""

    value: float


def record_many(
    histogram: Histogram, values: Sequence[float], labels: Mapping[str, Any], context: Context
) -> None:
    histogram.record(values[0], labels, context)
    rest = values[1:]
    if len(values) >= _MIN_VALUES and (series := _series_of(histogram, labels)):
        measurement = _Measurement()
        for each in series:
            for measurement.value in rest:
                each.aggregate(measurement, False)
        return
    for value in rest:
        histogram.record(value, labels, context)


def _series_of(histogram: Histogram, labels: Mapping[str, Any]) -> list[Any]:
    """One for each reader and view; none unless all are found."""
    with tolerating(AttributeError, StopIteration):
        instrument = getattr(histogram, "_real_instrument", histogram)
        if getattr(instrument, "_is_enabled", lambda: True)():
            return [_series_in(match, labels) for _, matches in storages_of(histogram) for match in matches]
    return []


def _series_in(match: Any, labels: Mapping[str, Any]) -> Any:
    keys = match._view._attribute_keys
    kept = {key: value for key, value in labels.items() if keys is None or key in keys}
    return next(each for each in list(match._attributes_aggregation.values()) if each._attributes == kept)
