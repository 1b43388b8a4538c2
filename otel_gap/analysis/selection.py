"""Which gaps the user asked about."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import Bools, Ints
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.span_names import normalize

# The fields of `ignore`, and the gap table's columns that each is matched against.
_IGNORABLE = {
    "span": ("span", "operation"),
    **{name: (name, f"{name}_operation") for name in ("after", "before", "within")},
    **{
        name: (name,)
        for name in ("service", "namespace", "environment", "peer", "position", "cause", "detail")
    },
}


def matches(text: str, patterns: Sequence[str]) -> bool:
    """A name matches as sent or as findings show it; as a glob or, brackets and all, to the letter."""
    return any(
        form == pattern or fnmatchcase(form, pattern)
        for given in patterns
        for pattern in {given, given.lower()}  # Zipkin stores names in lower case
        for form in (text, normalize(text))
    )


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The minimum gap, the filters and the `--ignore` patterns."""

    min_gap_ns: int = 100_000_000
    services: Sequence[str] = ()
    spans: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    ignore: Sequence[str] = ()

    def names(self, service: Labels, *span_names: Labels) -> Bools:
        """A span passes under any of its names."""
        kept = np.ones(len(service.codes), dtype=bool)
        if self.services:
            kept &= service.where(partial(matches, patterns=self.services))
        if self.spans and span_names:
            kept &= np.any([name.where(partial(matches, patterns=self.spans)) for name in span_names], axis=0)
        return kept

    def times(self, start: Ints, end: Ints) -> Bools:
        kept = np.ones(len(start), dtype=bool)
        if self.since_ns is not None:
            kept &= end >= self.since_ns
        if self.until_ns is not None:
            kept &= start < self.until_ns
        return kept

    def keeps(self, gaps: pa.Table) -> tuple[Bools, Counter[str | None]]:
        """The gaps that were asked for and not ignored, and `Part.ignored`."""
        asked = self.times(to_numpy(gaps["start_ns"]), to_numpy(gaps["end_ns"]))
        asked &= self.names(*(Labels.of(gaps[name]) for name in ("service", "span", "operation")))
        kept, ignored = asked.copy(), Counter[str | None]()
        for rule in self.ignore:
            field, equals, pattern = rule.partition("=")
            if not (equals and field in _IGNORABLE):
                field, pattern = "span", rule
            for column in _IGNORABLE[field]:
                matched = asked & Labels.of(gaps[column]).where(partial(matches, patterns=[pattern]))
                ignored[rule] += int(matched.sum())
                kept &= ~matched
        ignored[None] = int((asked & ~kept).sum())
        return kept, ignored
