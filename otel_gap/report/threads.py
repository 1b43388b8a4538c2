"""A diagnosis of thread dumps, as text or JSON."""

import json
from dataclasses import asdict
from textwrap import wrap

from otel_gap.report.terminal import printable
from otel_gap.threads.result import Diagnosis, Stall
from otel_gap.threads.wording import chain_lines, headline, what_was_checked

SCHEMA_VERSION = 1
_WIDTH = 100
_MAX_STALLS = 20
_MAX_FRAMES = 12
_MAX_GROUPS = 5


def render_json(diagnosis: Diagnosis) -> str:
    return json.dumps({"schema": SCHEMA_VERSION, **asdict(diagnosis)}, indent=2) + "\n"


def render_text(diagnosis: Diagnosis) -> str:
    stalls = diagnosis.stalls
    found = _count(len(stalls), "stall") if stalls else "no stall"
    found += " seen, but mind the warning" if diagnosis.warnings and not stalls else ""
    lines = [f"{_count(diagnosis.threads, 'thread')} in {_count(diagnosis.dumps, 'dump')}: {found}"]
    if not stalls:
        lines += ["", *wrap(what_was_checked(diagnosis), _WIDTH)]
    for stall in stalls[:_MAX_STALLS]:
        lines += ["", *_stall_lines(stall)]
    if len(stalls) > _MAX_STALLS:
        lines += ["", f"... and {len(stalls) - _MAX_STALLS:,} more, which --format json lists"]
    if not all(stall.confirmed for stall in stalls):
        lines += ["", "To tell stuck from merely busy, give several dumps, taken a few seconds apart."]
    if diagnosis.undecided:
        lines += ["", "Waits that may be healthy, or the start of a stall"]
    for link in diagnosis.undecided[:_MAX_GROUPS]:
        lines += [f"  {link.text}", *([f"       at {link.at}"] if link.at else ())]
    if diagnosis.busy:
        names = ", ".join(diagnosis.busy[:5]) + (", ..." if len(diagnosis.busy) > 5 else "")
        lines += ["", f"Busy, or stuck only since the dump before the last: {names}"]
    if groups := [group for group in diagnosis.groups[:_MAX_GROUPS] if group.count > 1]:
        lines += ["", "Largest groups of threads with one stack"]
        lines += [f"{group.count:7,}  {group.state} ({group.names[0]}, ...)" for group in groups]
    return "".join(printable(line) + "\n" for line in lines)


def _stall_lines(stall: Stall) -> list[str]:
    lines = [headline(stall), *chain_lines(stall)]
    lines += wrap(
        stall.advice, _WIDTH, initial_indent="  Cure: ", subsequent_indent=" " * 8, break_on_hyphens=False
    )
    if stall.stack:
        lines += [f"  Stack of {stall.root}:", *(f"        {frame}" for frame in stall.stack[:_MAX_FRAMES])]
    if len(stall.stack) > _MAX_FRAMES:
        lines.append(f"        ... {len(stall.stack) - _MAX_FRAMES} more")
    return lines


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
