"""One trace's waterfall as a chart."""

import altair as alt

from otel_gap.durations import format_ms
from otel_gap.report.charts.layout import GAP_COLOR, SPAN_COLOR, WIDTH, Chart, by_row, finished, label
from otel_gap.report.waterfall.folding import Row, fold
from otel_gap.report.waterfall.tree import Trace

_MAX_ROWS = 40
_MAX_INDENT = 12
_LETTER_WIDTH, _DURATION_WIDTH = 6.4, 64
_MIN_BAR_SHARE = 2 / WIDTH  # of the trace, so that the shortest span still shows


def waterfall_chart(trace: Trace) -> Chart:
    rows = fold(trace, _MAX_ROWS)
    texts = [{"row": n, "name": _name(row), "length": format_ms(row.duration)} for n, row in enumerate(rows)]
    names_width = max(len(_name(row)) for row in rows) * _LETTER_WIDTH + _DURATION_WIDTH

    def bars(windows_of: str, *, gaps: bool, **style: object) -> alt.Chart:
        windows = [
            {"row": number, "start": start, "end": max(end, start + trace.duration * _MIN_BAR_SHARE)}
            for number, row in enumerate(rows)
            if (row.kind == "gap") == gaps
            for start, end in getattr(row, windows_of)
        ]
        across = alt.X("start:Q", title="ms since the trace began", scale=alt.Scale(nice=False, zero=True))
        chart: alt.Chart = by_row(windows).mark_bar(**style).encode(x=across, x2="end:Q")  # type: ignore[arg-type]
        return chart

    return finished(
        f"Trace {trace.id}",
        f"{trace.summary()}. Thick bars are on the critical path. {trace.busiest() or ''}",
        bars("bars", gaps=False, color=SPAN_COLOR, size=3),
        bars("critical", gaps=False, color=SPAN_COLOR, size=12),
        bars("bars", gaps=True, color=GAP_COLOR, size=3),
        bars("critical", gaps=True, color=GAP_COLOR, size=12),
        by_row(texts).mark_text(align="left", x=-names_width).encode(text="name:N"),
        by_row(texts).mark_text(align="right", x=-8).encode(text="length:N"),
    )


def _name(row: Row) -> str:
    # Vega trims white space, so the indent is made of dots.
    indent = "\N{MIDDLE DOT} " * min(row.depth, _MAX_INDENT)
    name = f"GAP {label(row.name, 40)}" if row.kind == "gap" else label(row.name, 40)
    service = f" [{label(row.service, 24)}]" if row.service else ""
    remarks = "; ".join(filter(None, (row.remark, *row.notes[:1])))
    return f"{indent}{name}{service}{f' ({label(remarks, 50)})' if remarks else ''}"
