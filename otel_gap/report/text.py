"""The report for an on-call engineer: plain text that can be pasted into a chat."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from otel_gap.analysis.baseline import GONE
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.durations import format_ms
from otel_gap.report import finding_wording, wording
from otel_gap.report.baseline_caveat import baseline_caveat
from otel_gap.report.terminal import printable

DEFAULT_TOP = 10
_WIDTH = 100
_MAX_CHARACTERS = 1000
_MAX_SUSPECTS = 3
_MAX_LINKS = 40


def render_text(result: Result, top: int = DEFAULT_TOP) -> str:
    present = [finding for finding in result.findings if finding.change != GONE]
    gone = [finding for finding in reversed(result.findings) if finding.change == GONE]
    blocks = [
        [*_wrap(wording.headline(result)), *_wrap(f"Looked at {wording.looked_at(result)}.")],
        *(_stall(result, number) for number in range(min(len(result.stalls), top))),
        _more(len(result.stalls) - top, "stall"),
        _listed(
            "Cliffs", [wording.cliff_sentence(cliff) for cliff in result.cliffs], top, wording.CLIFF_ADVICE
        ),
        _suspects(result, top),
        _most_time(result, present),
        *(_finding(number, finding) for number, finding in enumerate(present[:top], 1)),
        _more(len(present) - top, "finding"),
        _listed("Gone since the baseline", [_gone(finding) for finding in gone], top),
        _listed(
            "Process-wide pauses",
            [wording.pause_sentence(p) for p in sorted(result.pauses, key=lambda pause: -pause.duration_ms)],
            top,
        ),
        _listed(
            "Kafka deliveries that nobody waited for",
            [f"{wording.deliveries_sentence(d)}; trace {d.examples[0]}" for d in result.deliveries],
            top,
        ),
        _endpoints(result.endpoints, top),
    ]
    return "\n\n".join(text for block in blocks if (text := "\n".join(block))) + "\n"


def _wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    safe = printable(text[:_MAX_CHARACTERS] + ("..." if len(text) > _MAX_CHARACTERS else ""))
    return textwrap.wrap(
        safe,
        _WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first) if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _fields(fields: Iterable[tuple[str, str | None]]) -> Iterator[str]:
    for label, text in fields:
        if text:
            yield from _wrap(text, f"   {label:<11}")


def _suspects(result: Result, top: int) -> Iterator[str]:
    suspects = wording.shown_suspects(result)
    for number, suspect in enumerate(suspects[: min(top, _MAX_SUSPECTS)]):
        yield from _wrap(
            wording.suspect_sentence(suspect, result), "Then: " if number else "Look first at ", "   "
        )
    if suspects and not result.baseline:
        yield from _wrap(wording.NO_BASELINE, "   ")
    if result.baseline and not suspects and result.selected_span_count:
        yield from _wrap(
            baseline_caveat(result) or "No service's calls stand out as slower than in the baseline."
        )


def _most_time(result: Result, findings: Sequence[Finding]) -> Iterator[str]:
    """All of the largest endpoint's time, since the gaps can be a small part of what is slow."""
    endpoint = wording.main_endpoint(result)
    is_small = bool(endpoint and findings and endpoint.total_ms < findings[0].total_ms / 2)
    if endpoint and not is_small and (spent := wording.time_spent(endpoint)):
        calls = f"{wording.counted(endpoint.calls, 'call')}, {format_ms(endpoint.total_ms)}"
        yield from _wrap(
            f'Most time: "{endpoint.span}" of {wording.service_name(endpoint)} ({calls})', "", "   "
        )
        yield from _fields(
            [
                ("Spent on", spent),
                ("Note", wording.largest_label(endpoint)),
                ("Slow calls", wording.slow_against_typical(endpoint)),
            ]
        )
    if not findings and result.span_count:
        yield from _wrap(wording.lower_minimum(result))


def _title(finding: Finding) -> str:
    return f'{finding_wording.cause_name(finding)} in "{finding.span}" of {wording.service_name(finding)}'


def _finding(number: int, finding: Finding) -> Iterator[str]:
    yield from _wrap(_title(finding), f"{number}. ")
    yield from _fields(
        [
            ("Change", finding_wording.change(finding)),
            ("Where", finding_wording.where(finding)),
            ("By design", finding_wording.by_design(finding)),
            ("Repeats", finding_wording.repeated(finding)),
            ("Code", finding_wording.code_line(finding)),
            ("Waits for", finding_wording.waits_for(finding)),
            ("Profile", finding_wording.profile(finding)),
            ("How often", finding_wording.how_often(finding)),
            ("How long", finding_wording.how_long(finding)),
            ("Span", finding_wording.reported_against_true(finding)),
            ("Phases", finding_wording.phases(finding)),
            ("Basis", finding_wording.how_we_know(finding)),
            ("Stands out", finding_wording.traits(finding)),
            ("Pause", finding_wording.pause_verdict(finding)),
            ("Impact", finding_wording.impact(finding)),
            ("Next", finding.advice),
            ("Trace", finding.examples[0]),
        ]
    )


def _stall(result: Result, number: int) -> Iterator[str]:
    stall = result.stalls[number]
    yield from _wrap(wording.stall_sentence(stall), "Stall: ", "   ")
    for place, link in enumerate(stall.chain[:_MAX_LINKS], 1):
        yield from _wrap(f"{link.get('text')} [{link.get('basis')}]", f"{place:4}. ")
        yield from _wrap(f"at {link['at']}" if link.get("at") else "", " " * 8)
    yield from _fields([("Next", stall.advice), ("Trace", stall.trace_id)])


def _gone(finding: Finding) -> str:
    return f"{_title(finding)}, {finding_wording.where(finding)}; {finding_wording.change(finding)}"


def _listed(title: str, sentences: Sequence[str], top: int, advice: str | None = None) -> Iterator[str]:
    if sentences:
        yield title
        for sentence in sentences[:top]:
            yield from _wrap(sentence, " - ")
        yield from _more(len(sentences) - top, "line")
        yield from _wrap(advice or "", "   Next: ", "   ")


def _more(count: int, noun: str) -> list[str]:
    return [f"... and {wording.counted(count, f'more {noun}')}; --top shows more."] if count > 0 else []


def _endpoints(endpoints: Sequence[Endpoint], top: int) -> Iterator[str]:
    if endpoints:
        yield f"{'Hidden':>6} {'Calls':>9} {'p50':>9} {'p99':>9}  Endpoint"
    for endpoint in endpoints[:top]:
        p50, p99 = format_ms(endpoint.p50_ms), format_ms(endpoint.p99_ms)
        share = f"{endpoint.hidden_share:.0%}" if not 0 < endpoint.hidden_share < 0.005 else "<1%"
        yield (
            f"{share:>6} {endpoint.calls:>9,} {p50:>9} {p99:>9}  "
            + printable(f"{endpoint.span} ({wording.service_name(endpoint)})"[:_MAX_CHARACTERS])
        )
        for sentence in (wording.time_spent(endpoint), wording.slow_against_typical(endpoint)):
            yield from _wrap(sentence or "", " " * 8, " " * 10)
    yield from _more(len(endpoints) - top, "endpoint")
