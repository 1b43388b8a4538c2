"""Sets findings against those of an earlier export, allowing for different traffic.

The baseline predicts a finding's time from its time per call there and the number of calls now. Findings are
matched by site and cause, not by line, since lines move. A baseline that names no namespace or environment
speaks for any.
"""

from collections import defaultdict
from collections.abc import Container, Iterator
from itertools import product
from typing import NamedTuple

from otel_gap.analysis.findings import Finding
from otel_gap.analysis.traits import Calls

NEW, WORSE, SAME, BETTER, GONE = "new", "worse", "same", "better", "gone"
_NOISE = 1.25  # a change of less than this factor is `same`


class _Site(NamedTuple):
    """The fields by which a finding is matched to one of the baseline."""

    service: str
    namespace: str | None
    environment: str | None
    span: str
    position: str
    after: str | None
    before: str | None
    within: str | None
    peer: str | None
    cause: str


def compare(
    findings: list[Finding], calls: Calls, earlier: list[Finding], min_gap_ms: float
) -> list[Finding]:
    """Marks each finding with its change, and returns those that are gone."""
    now, before = _by_site(findings), _by_site(earlier)
    matched = {site: _match(site, before) for site in now}
    for site, group in now.items():
        total = sum(finding.total_ms for finding in group)
        expected = _predicted(before.get(matched[site], []), group[0].calls)
        if matched[site] not in before:
            change = NEW
        elif abs(total - expected) < min_gap_ms or expected / _NOISE <= total <= expected * _NOISE:
            change = SAME
        else:
            change = WORSE if total > expected else BETTER
        for finding in group:
            finding.change, finding.expected_ms = change, expected * finding.total_ms / total
            finding.growth_ms = finding.total_ms - finding.expected_ms
    still_here = set(matched.values())
    return [_gone(group, calls.at_site(group[0])) for site, group in before.items() if site not in still_here]


def baseline_qualifiers(
    namespace: str | None, environment: str | None
) -> Iterator[tuple[str | None, str | None]]:
    """The namespaces and environments under which a baseline may have the service, the closest first."""
    return product((namespace, None), (environment, None))


def _match(site: _Site, earlier: Container[_Site]) -> _Site:
    qualifiers = baseline_qualifiers(site.namespace, site.environment)
    candidates = (site._replace(namespace=namespace, environment=env) for namespace, env in qualifiers)
    return next(filter(earlier.__contains__, candidates), site)


def _by_site(findings: list[Finding]) -> dict[_Site, list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[_Site(*(getattr(finding, name) for name in _Site._fields))].append(finding)
    return groups


def _predicted(earlier: list[Finding], calls: int) -> float:
    return sum((finding.total_ms * calls / max(finding.calls, 1) for finding in earlier), 0.0)


def _gone(earlier: list[Finding], calls: int) -> Finding:
    was, expected = earlier[0], _predicted(earlier, calls)
    return Finding(
        **{name: getattr(was, name) for name in (*_Site._fields, "detail", "by_design", "language")},
        basis=was.basis,
        count=0,
        calls=calls,
        total_ms=0.0,
        p50_ms=None,
        p99_ms=None,
        max_ms=None,
        change=GONE,
        expected_ms=expected,
        growth_ms=0.0 - expected,
        examples=[],
        advice=was.advice,
    )
