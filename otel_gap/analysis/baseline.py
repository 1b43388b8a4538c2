"""Sets findings against those of an earlier export, allowing for different traffic."""

from collections import defaultdict

from otel_gap.analysis.findings import Finding
from otel_gap.analysis.traits import Calls

NEW, WORSE, SAME, BETTER, GONE = "new", "worse", "same", "better", "gone"
_NOISE = 1.25  # a change of less than this factor is `same`


def compare(
    findings: list[Finding], calls: Calls, earlier: list[Finding], min_gap_ms: float
) -> list[Finding]:
    """Marks each finding with its change, and returns those that are gone.

    Findings are matched by site and cause, not by line of code: lines move between releases.
    """
    now, before = _by_site(findings), _by_site(earlier)
    for site, group in now.items():
        total = sum(finding.total_ms for finding in group)
        expected = _predicted(before.get(site, []), group[0].calls)
        if site not in before:
            change = NEW
        elif abs(total - expected) < min_gap_ms or expected / _NOISE <= total <= expected * _NOISE:
            change = SAME
        else:
            change = WORSE if total > expected else BETTER
        for finding in group:
            finding.change, finding.expected_ms = change, expected * finding.total_ms / total
            finding.growth_ms = finding.total_ms - finding.expected_ms
    return [_gone(group, calls.at_site(group[0])) for site, group in before.items() if site not in now]


def _by_site(findings: list[Finding]) -> dict[tuple[str, ...], list[Finding]]:
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.site].append(finding)
    return groups


def _predicted(earlier: list[Finding], calls: int) -> float:
    return sum((finding.total_ms * calls / max(finding.calls, 1) for finding in earlier), 0.0)


def _gone(earlier: list[Finding], calls: int) -> Finding:
    was, expected = earlier[0], _predicted(earlier, calls)
    return Finding(
        service=was.service,
        span=was.span,
        after=was.after,
        before=was.before,
        peer=was.peer,
        position=was.position,
        cause=was.cause,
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
