"""Compares the gaps that the analyzer shows for a request with its label."""

import sys
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

RIGHT, WRONG, MISSED, CLEAR, BLAMED = "right", "wrong", "missed", "clear", "blamed"
_IN_LIBRARY = ("", 0)  # stands for any line outside the application
_STACK_FRAMES = 4


@dataclass
class Answer:
    """A request's gaps of one cause, detail and line."""

    cause: str
    detail: str | None
    line: tuple[str, int] | None  # the file's name and the number
    gaps: list[dict] = field(default_factory=list)

    @property
    def duration_ms(self):
        return sum(gap["duration_ms"] for gap in self.gaps)


def marked_lines(sources, case):
    """The lines whose `blame:` comment is one of the case's marks."""
    marks = (case.name,) if case.marks is None else case.marks
    lines = {
        (source.name, number)
        for source in sources
        for number, text in enumerate(source.read_text().splitlines(), 1)
        if text.partition(" blame: ")[2] in marks
    }
    if len(lines) != len(marks):
        raise ValueError(f"{case.name}: each of {marks} must mark one line")
    return lines


def answers_of(gaps, sources):
    """The answers among a request's gaps, the one with the most time first."""
    groups = defaultdict(list)
    for gap in gaps:
        groups[gap["cause"], gap["detail"], _line_of(gap, sources)].append(gap)
    answers = [Answer(*key, group) for key, group in groups.items()]
    return sorted(answers, key=lambda answer: -answer.duration_ms)


def _line_of(gap, sources):
    if not gap["code_file"]:
        return None
    file = Path(gap["code_file"])
    # A JVM knows only the end of a source's path.
    is_ours = any(source.parts[-len(file.parts) :] == file.parts for source in sources)
    return (file.name, gap["code_line"]) if is_ours else _IN_LIBRARY


def verdict(sources, case, answers):
    """A wait is judged by the answer with the most time. A control may have no named cause at all."""
    if case.cause is None:
        return BLAMED if any(answer.cause != "unknown" for answer in answers) else CLEAR
    if not answers or answers[0].cause == "unknown":
        return MISSED
    answer, lines = answers[0], marked_lines(sources, case)
    if answer.cause not in (case.cause, case.wider_cause) or answer.detail not in (None, case.detail):
        return WRONG
    if answer.line and answer.line not in (lines or {_IN_LIBRARY}):
        return WRONG
    lacks_detail = case.detail and not answer.detail and "detail" not in case.optional
    lacks_line = lines and not answer.line and "line" not in case.optional
    return MISSED if lacks_detail or lacks_line or answer.cause != case.cause else RIGHT


def score(application, sources, requests, analysis, verbose):
    """How many of the cases had each result. Those that are not right are printed."""
    gaps = analysis.gaps.astype(object).where(analysis.gaps.notna(), None)
    traced = set(analysis.spans.trace_id)
    counts = Counter()
    for case, request in requests.items():
        if request.trace_id not in traced:  # a control would pass for nothing
            raise RuntimeError(f"{application} {case.name} has no span")
        answers = answers_of(gaps[gaps.trace_id == request.trace_id].to_dict("records"), sources)
        result = verdict(sources, case, answers)
        counts[result] += 1
        if verbose or result not in (RIGHT, CLEAR):
            _print_case(application, sources, case, request, result, answers)
    return counts


def _print_case(application, sources, case, request, result, answers):
    lines = sorted(marked_lines(sources, case)) if case.cause else []
    label = _words(case.cause or "control", case.detail, *(f"{file}:{number}" for file, number in lines))
    print(f"{result:6} {application} {case.name}: {label} ({request.duration_ms:.0f} ms, {request.trace_id})")
    for answer in answers[:3]:
        gap = answer.gaps[0]
        line = gap["code_file"] and f"{Path(gap['code_file']).name}:{gap['code_line']}"
        seen = _words(gap["position"], gap["within"], answer.cause, answer.detail, line)
        print(f"         saw {answer.duration_ms:.0f} ms: {seen}")
        if result not in (RIGHT, CLEAR):
            for frame in (gap["stacktrace"] or "").splitlines()[-_STACK_FRAMES:]:
                print(f"           {frame.strip().rpartition('site-packages/')[2]}")
    if not answers:
        print("         saw no gap")
    sys.stdout.flush()


def _words(*words):
    return " ".join(filter(None, words))


def print_totals(totals):
    """A table of each application's counts."""
    total, results = sum(totals.values(), Counter()), (RIGHT, WRONG, MISSED, CLEAR, BLAMED)
    print(f"\n{'':8}" + "".join(f"{name:>8}" for name in results))
    for name, counts in (totals | {"all": total}).items():
        print(f"{name:8}" + "".join(f"{counts[each]:8}" for each in results))
    if waits := _waits(total):
        print(f"\n{total[RIGHT]} of {waits} waits are right: {total[RIGHT] / waits:.1%}")


def passes(counts, target):
    """Whether that share of the waits is right, with none wrong and no control blamed."""
    return counts[RIGHT] >= target * _waits(counts) and not counts[WRONG] and not counts[BLAMED]


def _waits(counts):
    return counts[RIGHT] + counts[WRONG] + counts[MISSED]
