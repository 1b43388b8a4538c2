import csv
import io

import pytest

from otel_gap.report.csv import render_csv
from tests.analysis.builders import result_of, server, span, trace
from tests.report.samples import STOCK, STOCK_TRACE
from tests.support import otel_gap_cli


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_incident_is_one_row():
    written = otel_gap_cli(
        "analyze", STOCK, "--format", "csv", "--trace-url", "http://127.0.0.1/t/{trace_id}"
    )
    (row,) = rows_of(written.stdout)
    assert (row["cause"], row["after"], row["peer"]) == ("kafka-wait", "coupon-issued send", "")
    assert (row["duration_ms"], row["reported_ms"], row["true_ms"]) == ("4003.04", "0.38", "4003.43")
    assert (row["start_ns"], row["start_utc"]) == ("1798216617530980023", "2026-12-25 16:36:57.530")
    assert row["trace_url"] == f"http://127.0.0.1/t/{STOCK_TRACE}"


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "  =1", "\t=1", "\r=1", "\uff1d1"])
def test_no_cell_is_a_formula(name):
    (row,) = rows_of(render_csv(result_of(trace(server(name, 0, 200, service=name), trace_id=name))))
    assert [row[column][0] for column in ("span", "service", "trace_id")] == ["'"] * 3


def test_other_names_come_back_as_they_are():
    name = '查询, "订单" a=b'
    assert rows_of(render_csv(result_of(trace(server(name, 0, 200)))))[0]["span"] == name


def test_without_gaps_there_is_the_header_alone():
    (header,) = render_csv(result_of(trace(span("quick", 0, 1))), "http://127.0.0.1/{trace_id}").splitlines()
    assert header.startswith('"trace_id","span_id"')
