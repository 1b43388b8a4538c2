"""The colours, labels, bars and display that all the Altair charts share."""

import base64
import io
import struct
import textwrap
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import altair as alt

from otel_gap.durations import format_ms
from otel_gap.report.plain_words import shortened

GAP_COLOR, SPAN_COLOR, QUIET_COLOR = "#c2700c", "#42699b", "#596474"
WIDTH = 420
_ROW_HEIGHT = 22
_SUBTITLE_WIDTH = 110  # letters
_PNG_SCALE = 1.5  # pixels to a point
_PNG_WIDTH = struct.Struct(">16xI")


class Chart(alt.LayerChart):
    """An Altair chart that displays as a picture if vl-convert is there, since code hosts run no scripts."""

    def _repr_mimebundle_(self, *args: Any, **options: Any) -> Any:
        if find_spec("vl_convert") is None:
            return super()._repr_mimebundle_(*args, **options)
        picture = io.BytesIO()
        self.save(picture, format="png", scale_factor=_PNG_SCALE)
        (width,) = _PNG_WIDTH.unpack_from(picture.getvalue())
        return (
            {"image/png": base64.b64encode(picture.getvalue()).decode(), "text/plain": self.description},
            {"image/png": {"width": round(width / _PNG_SCALE)}},
        )


def label(text: str, longest: int = 60) -> str:
    """An invisible joiner follows each `<`, since Altair's HTML puts a chart's text inside a script."""
    return shortened(text, longest).replace("<", "<\N{WORD JOINER}")


def data(rows: Sequence[dict[str, Any]]) -> alt.Chart:
    return alt.Chart({"values": list(rows)})


def by_row(rows: Sequence[dict[str, Any]]) -> alt.Chart:
    """Placed by their `row` number, since names repeat."""
    chart: alt.Chart = data(rows).encode(y=alt.Y("row:O", axis=None))
    return chart


def row_labels(labels: Sequence[str]) -> alt.Chart:
    rows = [{"row": row, "label": text} for row, text in enumerate(labels)]
    chart: alt.Chart = by_row(rows).mark_text(align="right", x=-8).encode(text="label:N")
    return chart


def finished(title: str, subtitle: str, *layers: alt.Chart, height: int | None = None) -> Chart:
    """Without a height, the chart is as tall as its rows."""
    subtitle_text = label(subtitle, 400)
    lines = textwrap.wrap(subtitle_text, _SUBTITLE_WIDTH)
    return Chart(
        layer=list(layers),
        title=alt.Title(label(title, 100), subtitle=lines if len(lines) > 1 else subtitle_text),
        description=label(title, 100),
        width=WIDTH,
        height=height or alt.Step(_ROW_HEIGHT),
        config={
            "view": {"stroke": None},
            "text": {"fontSize": 12},
            "axis": {"gridColor": "#e6e9ee", "titleFontWeight": "normal", "labelColor": QUIET_COLOR},
            "title": {"anchor": "start", "fontSize": 14, "subtitleColor": QUIET_COLOR, "offset": 10},
        },
    )


def note(title: str, reason: str) -> Chart:
    return finished(title, reason, data([]).mark_text(), height=1)


def bars_chart(title: str, subtitle: str, bars: Sequence[tuple[str, float, str, bool]]) -> Chart:
    """From each bar's label, milliseconds and remark, and whether it is only there for comparison."""
    rows = [
        {
            "row": row,
            "ms": ms,
            "text": f"{format_ms(ms) if ms else 'none'}{remark}",
            "color": SPAN_COLOR if muted else GAP_COLOR,
        }
        for row, (_, ms, remark, muted) in enumerate(bars)
    ]
    lengths = by_row(rows).encode(x=alt.X("ms:Q", axis=None, scale=alt.Scale(nice=False, range=[0, 280])))
    return finished(
        title,
        subtitle,
        lengths.mark_bar(size=14).encode(color=alt.Color("color:N", scale=None)),
        lengths.mark_text(align="left", dx=6).encode(text="text:N"),
        row_labels([name for name, *_ in bars]),
    )
