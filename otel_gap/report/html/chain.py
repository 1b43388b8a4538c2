"""Lays out a wait-for chain: a box for each step, and an arrow to whoever it waits for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from otel_gap.threads.result import Proof

_MAX_STEPS = 30
_LANES = 3  # side by side, for the arrows that go round other boxes


@dataclass(frozen=True, kw_only=True)
class Step:
    """One box of a chain: a group of threads, and what they wait for."""

    thread: str
    count: int
    at: str
    waits_for: str
    held_by: str
    text: str
    proven: bool
    is_root: bool
    waits: bool
    target: int | None  # the step that it waits for, if that is shown
    lane: int


@dataclass(frozen=True, kw_only=True)
class Chain:
    """The steps of a stall that are drawn, and how many are left out."""

    steps: list[Step]
    left_out: int


def lay_out(links: Sequence[Mapping[str, Any]], root: str | None) -> Chain:
    """The links may come from a span's attribute, and so hold anything."""
    shown = links[-_MAX_STEPS:]
    threads = [_text(link, "thread") for link in shown]
    steps, detours = [], 0
    for number, link in enumerate(shown):
        holder = _text(link, "held_by")
        target = threads.index(holder) if holder and holder in threads else None
        queue = None if holder else _queue_after(shown, number)
        guessed = queue is not None
        target = queue if guessed else target
        detours += target not in (None, number + 1)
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
                waits=bool(link.get("waits_for") or holder),
                target=target,
                lane=detours % _LANES,
            )
        )
    return Chain(steps=steps, left_out=len(links) - len(shown))


def _queue_after(links: Sequence[Mapping[str, Any]], number: int) -> int | None:
    """The queue or pool that follows this step and any others that wait for the same.

    It is no thread, and so holds nothing: that these steps need it is a guess.
    """
    for later in range(number + 1, len(links)):
        if links[later].get("count") == 0:
            return later
        if links[later].get("waits_for") != links[number].get("waits_for"):
            break
    return None


def _text(link: Mapping[str, Any], key: str) -> str:
    value = link.get(key)
    return value if isinstance(value, str) else ""
