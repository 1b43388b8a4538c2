"""Lays out a wait-for chain: a box for each step, and an arrow to whoever it waits for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from otel_gap.threads.result import Proof

_MAX_STEPS = 30
# In pixels, as report.css has them.
_STEP_HEIGHT, _BOX_HEIGHT, _BOX_LEFT = 112, 58, 48
_STEM = _BOX_LEFT + 22
_LANES = (30, 18, 6)


@dataclass(frozen=True, kw_only=True)
class Step:
    thread: str
    count: int
    at: str
    waits_for: str
    held_by: str
    text: str
    proven: bool
    is_root: bool
    line: str  # an SVG path
    arrowhead: str


@dataclass(frozen=True, kw_only=True)
class Chain:
    steps: list[Step]
    height: int
    left_out: int


def lay_out(links: Sequence[Mapping[str, Any]], root: str | None) -> Chain:
    """The links may come from a span's attribute, and so hold anything."""
    shown = links[-_MAX_STEPS:]
    threads = [_text(link, "thread") for link in shown]
    steps, detours = [], 0
    for number, link in enumerate(shown):
        holder, following = _text(link, "held_by"), shown[number + 1 : number + 2]
        target = threads.index(holder) if holder and holder in threads else None
        # A queue is no thread, and so holds nothing: that the step before needs it is a guess.
        guessed = not holder and any(each.get("count") == 0 for each in following)
        target = number + 1 if guessed else target
        detours += target not in (None, number + 1)
        line, arrowhead = _arrow(number, target, _LANES[detours % len(_LANES)])
        count = link.get("count")
        steps.append(
            Step(
                thread=threads[number],
                count=count if isinstance(count, int) else 1,
                at=_text(link, "at"),
                waits_for=_text(link, "waits_for"),
                held_by=holder,
                text=_text(link, "text"),
                proven=link.get("basis") == Proof.PROVEN and not guessed,
                is_root=threads[number] == root,
                line=line if link.get("waits_for") or holder else "",
                arrowhead=arrowhead,
            )
        )
    return Chain(steps=steps, height=len(steps) * _STEP_HEIGHT, left_out=len(links) - len(shown))


def _text(link: Mapping[str, Any], key: str) -> str:
    value = link.get(key)
    return value if isinstance(value, str) else ""


def _arrow(source: int, target: int | None, lane: int) -> tuple[str, str]:
    bottom = source * _STEP_HEIGHT + _BOX_HEIGHT
    halfway = bottom + (_STEP_HEIGHT - _BOX_HEIGHT) // 2
    if target is None:
        return f"M{_STEM} {bottom}V{halfway}m-7 0h14", ""
    top = target * _STEP_HEIGHT
    if target == source + 1:
        return f"M{_STEM} {bottom}V{top - 8}", f"M{_STEM} {top}l-6 -10h12z"
    side = top + _BOX_HEIGHT // 2
    return f"M{_STEM} {bottom}V{halfway}H{lane}V{side}H{_BOX_LEFT - 8}", f"M{_BOX_LEFT} {side}l-10 -6v12z"
