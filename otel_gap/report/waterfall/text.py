"""A trace's waterfall for the terminal. Shapes and words carry its meaning; colour only repeats it."""

import textwrap
from collections.abc import Iterator, Sequence
from math import ceil

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from otel_gap.durations import format_ms, format_time
from otel_gap.report.terminal import printable
from otel_gap.report.waterfall.folding import Row, fold
from otel_gap.report.waterfall.tree import Trace, Window

_MAX_ROWS = 60
_MIN_WIDTH, _MAX_WIDTH = 50, 160
_MARK_WIDTH, _DURATION_WIDTH = 2, 10
_NAME_SHARE = 0.66  # of what the marks and durations leave
_MAX_NAME_LENGTH, _MAX_NOTE_LENGTH = 400, 1000
_ON_PATH, _OFF_PATH, _GAP, _CUT = "━", "─", "░", "…"
_ASCII = str.maketrans({_ON_PATH: "=", _OFF_PATH: "-", _GAP: "#", _CUT: "~", "\N{MULTIPLICATION SIGN}": "x"})


def render_waterfall(trace: Trace, *, folded: bool = True, context: Sequence[str] = ()) -> str:
    """Fitted to standard output: to its width, its colours and its encoding. `context` goes below it."""
    console = Console(highlight=False, force_jupyter=False)
    width = min(max(console.width, _MIN_WIDTH), _MAX_WIDTH)
    with console.capture() as capture:
        for line in _lines(trace, fold(trace, _MAX_ROWS if folded else None), width):
            line.rstrip()
            console.print(line, soft_wrap=True)
        if context:
            console.print()
        for sentence in context:
            for line_text in textwrap.wrap(
                printable(sentence[:_MAX_NOTE_LENGTH]), width, subsequent_indent="  "
            ):
                console.print(Text(line_text), soft_wrap=True)
    return capture.get().translate(_ASCII) if console.options.ascii_only else capture.get()


def _lines(trace: Trace, rows: list[Row], width: int) -> Iterator[Text]:
    room = width - _MARK_WIDTH - _DURATION_WIDTH
    deepest, most_for_names = max(row.depth for row in rows), int(room * _NAME_SHARE)
    step = 2 if deepest * 2 <= most_for_names // 4 else 1
    indents = [" " * min(row.depth * step, most_for_names // 3) for row in rows]
    longest = max(
        len(indent) + cell_len(_label(row, room)) for indent, row in zip(indents, rows, strict=True)
    )
    name_width = min(longest, most_for_names)
    bar_width = room - name_width

    yield Text(_fitted(f"Trace {trace.id}", width), style="bold")
    yield Text(_fitted(f"{format_time(trace.start_ns)}: {trace.summary()}", width))
    yield Text()
    yield Text(" " * (width - bar_width) + "0" + format_ms(trace.duration).rjust(bar_width - 1), style="dim")
    for indent, row in zip(indents, rows, strict=True):
        style = "bold yellow" if row.kind == "gap" else "red" if row.error else ""
        label = set_cell_size(indent + _label(row, name_width - len(indent)), name_width)
        yield Text.assemble(
            "* " if row.critical else "  ",
            (f"{label}{format_ms(row.duration):>{_DURATION_WIDTH - 1}} ", style),
            (_bar(row, trace.duration, bar_width), style or "cyan"),
        )
        for note in row.notes:
            margin = f"{' ' * _MARK_WIDTH}{indent}    "
            yield Text(margin + _fitted(note, width - len(margin)), style="dim")
    yield Text()
    yield Text(f"* and {_ON_PATH} on the critical path   {_OFF_PATH} off it   {_GAP} gap", style="dim")
    if len(rows) < len(trace.nodes):
        yield Text("Folded: +N is N spans under a row. --all unfolds.", style="dim")


def _label(row: Row, width: int) -> str:
    """The name gives way first, and then the service."""
    name = f"GAP {row.name}" if row.kind == "gap" else row.name
    remark = f" ({row.remark})" if row.remark else ""
    if len(remark) > width // 2 or (row.kind == "gap" and len(name + remark) > width):
        remark = " (error)" if row.error else ""
    room = width - len(remark)
    for_service = max(room - cell_len(_fitted(name, room)), room // 2) - len(" []")
    service = f" [{_fitted(row.service, for_service)}]" if row.service and for_service > 3 else ""
    return _fitted(name, room - cell_len(service), keep_end=row.kind != "fold") + service + remark


def _fitted(text: str, width: int, *, keep_end: bool = True) -> str:
    """Cut in the middle, since names often differ only at one end."""
    if len(text) > 2 * _MAX_NAME_LENGTH:
        text = text[:_MAX_NAME_LENGTH] + text[-_MAX_NAME_LENGTH:]
    text = printable(text)
    if cell_len(text) <= width:
        return text
    head = set_cell_size(text, width // 2 if keep_end else width - 1).rstrip()
    tail = text[len(head) :] if keep_end else ""
    while tail and cell_len(tail) >= width - cell_len(head):
        tail = tail[max(1, len(tail) - width) :]
    return f"{head}{_CUT}{tail}"


def _bar(row: Row, duration: float, width: int) -> str:
    cells = [" "] * width

    def paint(windows: list[Window], glyph: str) -> None:
        for start, end in windows:
            first = min(int(start / duration * width), width - 1) if duration else 0
            stop = min(ceil(end / duration * width - 0.5), width) if duration else 0
            for cell in range(first, max(stop, first + 1)):
                cells[cell] = glyph

    if row.kind == "gap":
        paint(row.bars, _GAP)
    else:
        paint(row.bars, _OFF_PATH)
        paint(row.critical, _ON_PATH)
    return "".join(cells)
