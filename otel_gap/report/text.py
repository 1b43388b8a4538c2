"""The report for an on-call engineer: plain text that can be pasted into a chat."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from otel_gap.analysis.baseline import GONE
from otel_gap.analysis.endpoints import Endpoint
from otel_gap.analysis.findings import Finding
from otel_gap.analysis.result import Result
from otel_gap.durations import format_ms
from otel_gap.report import wording
from otel_gap.report.terminal import printable

DEFAULT_TOP = 10
_WIDTH = 100
_LONGEST_TEXT = 1000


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
        _endpoints([endpoint for endpoint in result.endpoints if endpoint.hidden_ms][:top]),
    ]
    return "\n\n".join(text for block in blocks if (text := "\n".join(block))) + "\n"


def _wrap(text: str, first: str = "", rest: str | None = None) -> list[str]:
    safe = printable(text[:_LONGEST_TEXT] + ("..." if len(text) > _LONGEST_TEXT else ""))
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


def _finding(number: int, finding: Finding) -> Iterator[str]:
    yield from _wrap(f'{finding.cause} in "{finding.span}" of {finding.service}', f"{number}. ")
    yield from _fields(
        [
            ("Change", wording.change(finding)),
            ("Where", wording.where(finding)),
            ("Code", wording.code_line(finding)),
            ("How often", wording.how_often(finding)),
            ("How long", wording.how_long(finding)),
            ("Span", wording.reported_against_true(finding)),
            ("Phases", wording.phases(finding)),
            ("Basis", wording.how_we_know(finding)),
            ("Stands out", wording.traits(finding)),
            ("Pause", wording.pause_verdict(finding)),
            ("Impact", wording.impact(finding)),
            ("Next", finding.advice),
            ("Trace", finding.examples[0]),
        ]
    )


def _stall(result: Result, number: int) -> Iterator[str]:
    stall = result.stalls[number]
    yield from _wrap(wording.stall_sentence(stall), "Stall: ", "   ")
    yield from _fields([("Next", stall.advice), ("Trace", stall.trace_id)])


def _gone(finding: Finding) -> str:
    site = f'{finding.cause} in "{finding.span}" of {finding.service}, {wording.where(finding)}'
    return f"{site}; {wording.change(finding)}"


def _listed(title: str, sentences: Sequence[str], top: int, advice: str | None = None) -> Iterator[str]:
    if sentences:
        yield title
        for sentence in sentences[:top]:
            yield from _wrap(sentence, " - ")
        yield from _more(len(sentences) - top, "line")
        yield from _wrap(advice or "", "   Next: ", "   ")


def _more(count: int, noun: str) -> list[str]:
    return [f"... and {wording.counted(count, f'more {noun}')}; --top shows more."] if count > 0 else []


def _endpoints(endpoints: Sequence[Endpoint]) -> Iterator[str]:
    if endpoints:
        yield f"{'Hidden':>6} {'Calls':>9} {'p50':>9} {'p99':>9}  Endpoint"
    for endpoint in endpoints:
        p50, p99 = format_ms(endpoint.p50_ms), format_ms(endpoint.p99_ms)
        share = f"{endpoint.hidden_share:.0%}" if endpoint.hidden_share >= 0.005 else "<1%"
        yield (
            f"{share:>6} {endpoint.calls:>9,} {p50:>9} {p99:>9}  "
            + printable(f"{endpoint.span} ({endpoint.service})"[:_LONGEST_TEXT])
        )
