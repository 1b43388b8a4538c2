"""The page for a diagnosis of thread dumps."""

from otel_gap.report.html.chain import lay_out
from otel_gap.report.html.page import ByteBudget, render_page, render_part
from otel_gap.report.plain_words import threads_answer
from otel_gap.threads.result import Diagnosis
from otel_gap.threads.wording import headline, what_was_checked

_STALL_BYTES = 2_000_000
_MAX_STALLS = 50


def render_diagnosis(diagnosis: Diagnosis) -> str:
    stalls = (
        render_part(
            "stall",
            title=headline(stall),
            chain=lay_out([vars(link) for link in stall.chain], stall.root),
            advice=stall.advice,
            root=stall.root,
            stack=stall.stack,
            lasted_ms=None,
            traces=[],
        )
        for stall in diagnosis.stalls[:_MAX_STALLS]
    )
    return render_page(
        "threads",
        answer=threads_answer(diagnosis),
        warnings=diagnosis.warnings,
        diagnosis=diagnosis,
        checked=what_was_checked(diagnosis),
        stalls=ByteBudget(_STALL_BYTES).take(stalls),
    )
