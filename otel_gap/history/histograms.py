"""Many histograms of durations in one set of arrays."""

import numpy as np

from otel_gap.analysis.arrays import Floats, Ints, group_rows


class Histograms:
    """A histogram of durations for each group.

    One row for each band that is not empty, by group and band. A value counts as its band's mean.
    """

    def __init__(self, group: Ints, band: Ints, count: Ints, ms: Floats, groups: int) -> None:
        place, member = group_rows(group, band)
        counts, sums = (np.bincount(place, each, len(member)) for each in (count, ms))
        filled = counts > 0
        self.group, self.band = group[member[filled]], band[member[filled]]
        self.count: Ints = counts[filled].astype(np.int64)
        self.ms: Floats = sums[filled].astype(float)
        self.mean_ms: Floats = self.ms / self.count
        self.totals: Ints = np.bincount(self.group, self.count, groups).astype(np.int64)
        self._ends = np.cumsum(self.count)

    def row_at(self, place: Floats) -> Ints:
        """For each group, the row of its value at that place, counted from the smallest."""
        first = np.cumsum(self.totals) - self.totals
        rows: Ints = np.searchsorted(self._ends, first + place.astype(np.int64), "right")
        return np.minimum(rows, len(self._ends) - 1)

    def percentile(self, share: float) -> Floats:
        """Interpolated, as the analysis does."""
        if not len(self._ends):
            return np.zeros(len(self.totals))
        place = np.maximum(self.totals - 1, 0) * share
        low, high = self.mean_ms[self.row_at(place)], self.mean_ms[self.row_at(np.ceil(place))]
        between: Floats = low + (high - low) * (place % 1)
        return between
