"""Which gaps the user asked about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from otel_gap.analysis.arrays import Bools, Ints
from otel_gap.analysis.columns import Labels
from otel_gap.span_names import normalize

_IGNORABLE = ("service", "span", "after", "before", "peer", "cause")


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
    min_gap_ns: int = 100_000_000
    services: Sequence[str] = ()
    spans: Sequence[str] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    ignore: Sequence[str] = ()

    def names(self, service: Labels, span: Labels | None = None) -> Bools:
        kept = np.ones(len(service.codes), dtype=bool)
        if self.services:
            kept &= service.where(lambda text: matches(text, self.services))
        if self.spans and span:
            kept &= span.where(lambda text: matches(text, self.spans))
        return kept

    def times(self, start: Ints, end: Ints) -> Bools:
        kept = np.ones(len(start), dtype=bool)
        if self.since_ns is not None:
            kept &= end >= self.since_ns
        if self.until_ns is not None:
            kept &= start < self.until_ns
        return kept

    def ignores(self, gaps: Mapping[str, Labels]) -> Bools:
        ignored = np.zeros(len(gaps["span"].codes), dtype=bool)
        patterns: dict[str, list[str]] = {}
        for rule in self.ignore:
            field, equals, pattern = rule.partition("=")
            if not (equals and field in _IGNORABLE):
                field, pattern = "span", rule
            patterns.setdefault(field, []).append(pattern)
        for field, globs in patterns.items():
            ignored |= gaps[field].where(lambda text, globs=globs: matches(text, globs))  # type: ignore[misc]
        return ignored
