"""Renders the parts of the page for an analysis, alike for a file and for `serve`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.analysis.suspects import Suspect
from otel_gap.report import finding_wording, plain_words, series, wording
from otel_gap.report.html import plots
from otel_gap.report.html.chain import lay_out
from otel_gap.report.html.page import ByteBudget, render_part
from otel_gap.report.html.traces import GapRow, TraceLinks
from otel_gap.report.plain_words import with_short_names

# With the index of traces, these keep a page under 5 MB, whatever the export holds.
_STALL_BYTES, _CLIFF_BYTES, _ENDPOINT_BYTES = 300_000, 200_000, 400_000
_PICTURED_BYTES, _BRIEF_BYTES = 2_000_000, 1_000_000
_MAX_STALLS, _MAX_CLIFFS, _MAX_ENDPOINTS = 20, 10, 200
MAX_PICTURED, MAX_FINDINGS = 120, 500


class Sections(ABC):
    """Renders each part that repeats only while the page has room. A subclass supplies the gaps' details."""

    def __init__(self, result: Result, links: TraceLinks) -> None:
        self.result, self.links = result, links
        self.asked_for: list[int] = []  # findings that the page's address names
        self._max_ms = max((finding.total_ms for finding in result.findings), default=0) or 1

    @abstractmethod
    def key(self, number: int) -> str:
        """What names a finding in the page's address."""

    @abstractmethod
    def link(self, number: int) -> str:
        """An address that shows a finding again."""

    @abstractmethod
    def course(self, number: int) -> series.Bins | None: ...

    @abstractmethod
    def timeline(self) -> series.Bins | None:
        """The course of all findings together."""

    @abstractmethod
    def gap_rows(self, number: int) -> list[GapRow]: ...

    def distribution(self, number: int) -> series.Bins | None:
        return None

    def waterfalls(self, number: int) -> list[dict[str, Any]]:
        return []

    def examples_link(self, number: int) -> str | None:
        """Where the page can load a finding's example traces from, if it does not hold them."""
        return None

    def time_link(self, start_ns: float, end_ns: float) -> str | None:
        """An address that shows only this stretch of time."""
        return None

    def values(self) -> dict[str, Any]:
        """For analysis.html."""
        result = self.result
        numbers = list(dict.fromkeys([*self.asked_for, *range(len(result.findings))]))[:MAX_FINDINGS]
        pictured = ByteBudget(_PICTURED_BYTES).take(self._finding(n, True) for n in numbers[:MAX_PICTURED])
        brief = ByteBudget(_BRIEF_BYTES).take(self._finding(n, False) for n in numbers[len(pictured) :])
        findings = dict(sorted(zip(numbers, [*pictured, *brief], strict=False)))
        timeline = self.timeline()
        asked = result.findings[self.asked_for[0]] if self.asked_for else None
        return {
            "answer": f"{plain_words.time_lost(asked)}." if asked else plain_words.answer(result),
            "warnings": result.warnings,
            "result": result,
            "page": self,
            "lead": self._lead(asked or plain_words.first_to_look_at(result)),
            "lead_first": bool(asked),
            "timeline": plots.course_plot(timeline) if timeline else None,
            "stalls": ByteBudget(_STALL_BYTES).take(self._stalls()),
            "cliffs": ByteBudget(_CLIFF_BYTES).take(self._cliffs()),
            "changes": _changes(result) if result.baseline else [],
            "findings": findings,
            "causes": sorted({result.findings[number].cause for number in findings}),
            "endpoints": ByteBudget(_ENDPOINT_BYTES).take(self._endpoints()),
        }

    def _lead(self, first: Finding | Suspect | None) -> Markup | None:
        if not isinstance(first, Finding):
            return render_part("lead", finding=None, suspect=with_short_names(first)) if first else None
        number = next(number for number, each in enumerate(self.result.findings) if each is first)
        endpoint = plain_words.endpoint_of(first, self.result)
        return render_part(
            "lead",
            finding=with_short_names(first),
            key=self.key(number),
            worst=next(iter(self.gap_rows(number)), None),
            endpoint=endpoint and with_short_names(endpoint),
            segments=plots.stacked_bar(endpoint) if endpoint else [],
        )

    def _stalls(self) -> Iterator[Markup]:
        for stall in self.result.stalls[:_MAX_STALLS]:
            yield render_part(
                "stall",
                title=wording.stall_sentence(with_short_names(stall)),
                chain=lay_out(stall.chain, stall.root),
                advice=stall.advice,
                root=stall.root,
                stack=[],
                lasted_ms=stall.duration_ms,
                traces=self.links.to_each([stall.trace_id, *stall.examples[:3]]),
            )

    def _cliffs(self) -> Iterator[Markup]:
        for cliff in self.result.cliffs[:_MAX_CLIFFS]:
            drawn = []
            if len(self.result.entries):
                drawn = plots.cliff_plots(cliff, *series.around_cliff(self.result, cliff))
            yield render_part("cliff", cliff=with_short_names(cliff), plots=drawn)

    def _endpoints(self) -> Iterator[Markup]:
        baseline = self.result.baseline.endpoints if self.result.baseline else []
        earlier = {(wording.service_name(each), each.span): each for each in baseline}
        for number, endpoint in enumerate(self.result.endpoints[:_MAX_ENDPOINTS]):
            shown = series.breakdown(endpoint)
            yield render_part(
                "endpoint",
                number=number,
                key=self.endpoint_key(number, endpoint),
                whole=endpoint,
                endpoint=with_short_names(endpoint),
                earlier=earlier.get((wording.service_name(endpoint), endpoint.span)),
                segments=plots.stacked_bar(endpoint),
                groups=shown.groups,
                rows=_breakdown_rows(shown),
            )

    def endpoint_key(self, number: int, endpoint: Endpoint) -> str:
        return str(number + 1)

    def _finding(self, number: int, pictured: bool) -> Markup:
        finding = self.result.findings[number]
        course = self.course(number) if finding.count else None
        drawn: list[tuple[plots.Plot, object]] = []  # with what makes the link of each column
        if pictured and course and (finding.count > 1 or self.links.served):
            drawn.append((plots.course_plot(course), self.time_link))
        if pictured and finding.count > 1 and (lengths := self.distribution(number)):
            drawn.append((plots.distribution_plot(lengths), None))
        short = with_short_names(finding)
        return render_part(
            "finding",
            number=number,
            key=self.key(number),
            link=self.link(number),
            whole=finding,
            finding=short,
            opens=number in self.asked_for[:1] or len(self.result.findings) == 1,
            share=round(finding.total_ms / self._max_ms * 100, 1),
            course=course,
            sparkline=plots.sparkline(course) if course else "",
            latest=int(course.values.nonzero()[0].max(initial=0)) if course else -1,
            gaps=self.gap_rows(number),
            examples_link=self.examples_link(number),
            comparisons=list(_comparisons(short)) if pictured else [],
            plots=drawn,
            waterfalls=self.waterfalls(number) if pictured else [],
            stack=(finding.code.stacktrace or "").splitlines() if pictured and finding.code else [],
        )


def example_titles(worst: Sequence[str], typical: str | None) -> dict[str, str]:
    """What each of a finding's example traces is an example of."""
    titles = dict.fromkeys(worst[:1], "Worst trace") | dict.fromkeys(worst[1:], "Next worst")
    if typical and typical not in worst[:1]:
        titles[typical] = "Typical trace"
    return titles


def _breakdown_rows(shown: series.Breakdown) -> list[tuple[str, list[plots.Bar]]]:
    """On one scale."""
    items = ((label, ms, label not in plain_words.CAUSES) for label, each in shown.rows for ms in each)
    scaled = iter(plots.bars(*items))
    return [(label, [next(scaled) for _ in each]) for label, each in shown.rows]


def _comparisons(finding: Finding) -> Iterator[tuple[str, list[plots.Bar]]]:
    if finding_wording.reported_against_true(finding):
        yield (
            f'Reported against true latency of "{finding.after}"{", at worst" if finding.count > 1 else ""}',
            plots.bars(
                ("its span reports", finding.reported_ms or 0, True), ("truly", finding.true_ms or 0, False)
            ),
        )
    if phases := {phase: ms for phase, ms in (finding.phases_ms or {}).items() if ms}:
        named = ((f"{phase}: {plain_words.PHASES[phase]}", ms, False) for phase, ms in phases.items())
        yield "Where the Kafka wait went, in all", plots.bars(*named)
    if finding.change:
        yield "Hidden time, with the baseline scaled to this traffic", plots.bars(*_before_and_after(finding))
    for gain in finding.gains[:1]:
        yield (
            f'Latency of "{gain.span}", with and without this finding',
            plots.bars(
                ("p50 now", gain.p50_ms, False),
                ("p50 without", gain.p50_without_ms, True),
                ("p99 now", gain.p99_ms, False),
                ("p99 without", gain.p99_without_ms, True),
            ),
        )


def _before_and_after(finding: Finding) -> list[tuple[str, float, bool]]:
    return [("baseline", finding.expected_ms or 0, True), ("now", finding.total_ms, False)]


def _changes(result: Result) -> list[tuple[int, Finding, list[plots.Bar]]]:
    """On one scale."""
    moved = series.largest_changes(result)
    scaled = plots.bars(*(item for _, finding in moved for item in _before_and_after(finding)))
    return [
        (number, finding, scaled[2 * place : 2 * place + 2]) for place, (number, finding) in enumerate(moved)
    ]
