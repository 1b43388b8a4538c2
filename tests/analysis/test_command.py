"""`otel-gap analyze` and `otel_gap.analyze` as users call them."""

import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest

import otel_gap
from otel_gap.report.text import render_text
from otel_gap.sources import spool
from tests.analysis.builders import consumer, result_of, send, server, table, trace, waiting_request
from tests.support import INCIDENTS, corpus, otel_gap_cli

STOCK = INCIDENTS / "stock-4s.otlp.jsonl"
TRACE_ID = "39bfc7fd75d0acdf0e9b977a527447d0"


def test_the_incident_as_json():
    report = json.loads(otel_gap_cli("analyze", STOCK, "--format", "json", check=True).stdout)
    site = {
        "service": "coupon-service",
        "span": "POST /coupons",
        "after": "coupon-issued send",
        "before": "risk-control send",
        "peer": None,
        "cause": "kafka-wait",
        "basis": "inferred",
    }
    totals = {"schema": 1, "spans": 7, "traces": 1, "warnings": [], "stalls": [], "cliffs": []}
    finding = dict.fromkeys(("total_ms", "p50_ms", "p99_ms", "max_ms"), 4003.04)
    finding |= {"count": 1, "examples": [TRACE_ID]}
    gap = {
        "trace_id": TRACE_ID,
        "span_id": "5176b68d2c909670",
        "position": "between",
        "start_ns": "1798216617530980023",
        "duration_ms": 4003.04,
        "reported_ms": 0.38,
        "true_ms": 4003.43,
    }
    assert report.items() >= totals.items()
    assert [found.items() >= (site | finding).items() for found in report["findings"]] == [True]
    assert [found.items() >= (site | gap).items() for found in report["gaps"]] == [True]


def test_the_incident_as_text():
    run = otel_gap_cli("analyze", STOCK)
    assert (run.returncode, run.stderr) == (0, "")
    for words in (
        "POST /coupons",
        "reported 0.38 ms, truly 4.00 s",
        "kafka-wait",
        "inferred",
        "get()",
        TRACE_ID,
    ):
        assert words in run.stdout


def test_with_no_gaps_it_says_what_it_looked_at():
    text = otel_gap_cli("analyze", STOCK, "--min-gap", "5s").stdout
    assert text.startswith("No gaps of 5.00 s or more.\nLooked at 7 spans in 1 trace")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["--fail-over", "1s"], 1), (["--fail-over", "5s"], 0), (["--fail-over", "1s", "--baseline", STOCK], 0)],
)
def test_fail_over(arguments, code):
    assert otel_gap_cli("analyze", STOCK, *arguments).returncode == code


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["absent.json"], "absent.json"),
        ([STOCK, "--min-gap", "100"], "'100' is not a duration"),
        ([STOCK, "--since", "tuesday"], "'tuesday' is not a time"),
        ([STOCK, "--since", "1h", "--until", "2h"], "earlier than --until"),
        ([STOCK, "--trace", "abc"], "no trace abc"),
        ([STOCK, "-o", "/absent/report.txt"], "/absent/report.txt"),
        ([STOCK, "-o", "x" * 300], "name too long"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(arguments, named):
    run = otel_gap_cli("analyze", *arguments)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert named in run.stderr


def test_the_report_never_replaces_an_export(tmp_path):
    export = tmp_path / "export.jsonl"
    export.write_bytes(STOCK.read_bytes())
    assert otel_gap_cli("analyze", tmp_path, "-o", export).returncode == 2
    assert export.read_bytes() == STOCK.read_bytes()


@pytest.mark.parametrize(("limit", "code"), [("5s", 0), ("1s", 1)])
def test_a_reader_that_has_left_does_not_decide_the_exit_code(limit, code):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as pipe:
        streams = {"capture_output": False, "stdout": pipe, "stderr": subprocess.PIPE}
        run = otel_gap_cli("analyze", STOCK, "--fail-over", limit, **streams)
    assert (run.returncode, run.stderr.count("\n")) == (code, code)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_behind_standard_output_gets_one_line_and_exit_2():
    with open("/dev/full", "w") as full:
        run = otel_gap_cli("analyze", STOCK, capture_output=False, stdout=full, stderr=subprocess.PIPE)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_warning_about_a_file_whose_name_is_not_utf8_reaches_the_json(tmp_path):
    (tmp_path / os.fsdecode(b"caf\xe9.jsonl")).write_bytes(STOCK.read_bytes() + b"{torn")
    [warning] = json.loads(otel_gap.analyze(tmp_path).report("json"))["warnings"]
    assert "skipped 1 bad record" in warning


def test_span_names_cannot_drive_the_terminal():
    text = render_text(result_of(waiting_request(200, name="GET \x1b[2J\n9. [bold]forged")))
    assert "\x1b" not in text
    assert r"GET \x1b[2J\n9. [bold]forged" in text


def test_the_python_api_gives_dataframes():
    analysis = otel_gap.analyze(STOCK, min_gap=timedelta(seconds=1), trace=TRACE_ID.upper())
    assert analysis.spans["name"][0] == "POST /coupons"
    assert analysis.spans["end_ns"][0] == 1798216621535220693
    assert analysis.gaps["duration_ms"].tolist() == [4003.042734]
    assert analysis.findings[["cause", "count"]].values.tolist() == [["kafka-wait", 1]]
    assert (
        otel_gap.analyze(STOCK, min_gap="1m").findings.columns.tolist() == analysis.findings.columns.tolist()
    )


def test_importing_the_package_loads_no_data_library():
    code = "import sys, otel_gap; otel_gap.GapInstrumentor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"pandas", "pyarrow", "duckdb", "numpy"}.isdisjoint(loaded)


def test_an_export_that_spills_to_disk_gives_the_same_result(monkeypatch):
    requests = [waiting_request(100 + n, at=n * 1000, name=f"GET /users/{n}") for n in range(60)]
    for n in range(20):
        link = [{"trace_id": f"producer-{n}", "span_id": "1"}]
        requests.append(trace(server("POST", 0, 2, send(0, 1, span_id="1")), trace_id=f"producer-{n}"))
        requests.append(trace(consumer("orders receive", 501, 502, links=link)))
    # Parents and children arrive far apart, and some spans twice.
    sources = [
        table(*(rows[:1] for rows in requests)),
        table(*requests[:30]),
        table(*(r[1:] for r in requests)),
    ]
    in_memory = otel_gap.analyze(sources)

    monkeypatch.setattr(spool, "CHUNK_ROWS", 40)
    monkeypatch.setattr(spool, "PARTITION_ROWS", 30)
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 0)
    spilled = otel_gap.analyze(sources)

    assert spilled.findings[["cause", "count"]].values.tolist() == [["broker-queue", 20], ["kafka-wait", 60]]
    assert spilled.findings.equals(in_memory.findings)
    assert spilled.gaps.equals(in_memory.gaps)
    assert len(spilled.spans) == 180
    assert sorted(spilled._traces(["producer-3"])["name"].to_pylist()) == ["POST", "orders send"]


def test_spans_take_little_more_room_on_disk_than_in_memory(monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 0)
    spans = table(*(waiting_request(200) for _ in range(10_000)))
    spilled = spool.Spool(spans.schema)
    spilled.add(spans)
    spilled.flush()
    assert 0 < sum(path.stat().st_size for path, _ in spilled._chunks) < 1.5 * spans.nbytes


@pytest.mark.parametrize("with_baseline", [False, True])
@pytest.mark.parametrize("delayed", ["basic", "route"])
def test_a_network_delay_in_a_real_system_is_traced_to_its_service(delayed, with_baseline):
    baseline = corpus("table/nezha-trainticket-baseline.csv") if with_baseline else None
    analysis = otel_gap.analyze(
        corpus(f"table/nezha-trainticket-delay-{delayed}-service.csv"), baseline=baseline
    )
    assert analysis.findings[["cause", "peer"]].values[0].tolist() == ["transit", f"ts-{delayed}-service"]
