"""Compares the gaps that the analyzer shows for a request with its label."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.applications.environment import SERVICES

RIGHT, WRONG, MISSED, CLEAR, BLAMED = "right", "wrong", "missed", "clear", "blamed"
_IN_LIBRARY = ("", 0)  # stands for any line outside the application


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


def marked_lines(application, case):
    """The lines whose `# blame:` comment is one of the case's marks."""
    marks = (case.name,) if case.marks is None else case.marks
    lines = {
        (name, number)
        for name in (f"{application}_app.py", "shop.py")
        for number, text in enumerate((SERVICES / name).read_text().splitlines(), 1)
        if text.partition("# blame: ")[2] in marks
    }
    if len(lines) != len(marks):
        raise ValueError(f"{application} {case.name}: each of {marks} must mark one line")
    return lines


def answers_of(gaps):
    """The answers among a request's gaps, the one with the most time first."""
    groups = defaultdict(list)
    for gap in gaps:
        groups[gap["cause"], gap["detail"], _line_of(gap)].append(gap)
    answers = [Answer(*key, group) for key, group in groups.items()]
    return sorted(answers, key=lambda answer: -answer.duration_ms)


def _line_of(gap):
    if not gap["code_file"]:
        return None
    file = Path(gap["code_file"])
    return (file.name, gap["code_line"]) if file.parent == SERVICES else _IN_LIBRARY


def verdict(application, case, answers):
    """A wait is judged by the answer with the most time. A control may have no named cause at all."""
    if case.cause is None:
        return BLAMED if any(answer.cause != "unknown" for answer in answers) else CLEAR
    if not answers or answers[0].cause == "unknown":
        return MISSED
    answer, lines = answers[0], marked_lines(application, case)
    if answer.cause != case.cause or answer.detail not in (None, case.detail):
        return WRONG
    if answer.line and answer.line not in (lines or {_IN_LIBRARY}):
        return WRONG
    lacks_detail = case.detail and not answer.detail and "detail" not in case.optional
    lacks_line = lines and not answer.line and "line" not in case.optional
    return MISSED if lacks_detail or lacks_line else RIGHT
