from datetime import date, timedelta

import pytest

import otel_gap
from tests.analysis.builders import table, waiting_request

SPANS = table(waiting_request(500))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"min_gap": 100}, "not a duration"),
        ({"min_gap": timedelta(seconds=-1)}, "cannot be negative"),
        ({"since": 5}, "not a time"),
        ({"service": 5}, "service takes text"),
        ({"trace": 5}, "trace takes text"),
        ({"ignore": ["GET /", None]}, "ignore takes text"),
        ({"time_unit": "days"}, "unknown time unit"),
    ],
)
def test_a_bad_argument_is_an_input_error(arguments, reason):
    with pytest.raises(otel_gap.InputError, match=reason):
        otel_gap.analyze(SPANS, **arguments)


def test_a_date_is_its_midnight():
    assert len(otel_gap.analyze(SPANS, since=date(2026, 9, 21)).gaps) == 1
    assert len(otel_gap.analyze(SPANS, since=date(2026, 9, 22)).gaps) == 0


def test_an_unknown_report_format_names_the_known_ones():
    with pytest.raises(otel_gap.InputError, match="text, json, csv or html"):
        otel_gap.analyze(SPANS).report("pdf")


def test_a_column_of_one_analysis_can_choose_for_the_next():
    gaps = otel_gap.analyze(SPANS).gaps
    again = otel_gap.analyze(
        SPANS, trace=gaps.trace_id, service=gaps.service.unique(), span=frozenset(gaps.span)
    )
    assert len(again.gaps) == 1
