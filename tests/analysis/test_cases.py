"""Small exports of real instrumentations, each with the answer that its owner would give."""

import csv
import io
import json
from functools import cache

import pytest

import otel_gap
from tests.support import ROOT

TRACES = ROOT / "tests" / "data" / "traces"

# The position, cause, basis and milliseconds of every gap, longest first.
GAPS = {
    "java-kafka-wait.jsonl": [
        ("inside", "kafka-wait", "inferred", 1519),
        ("inside", "kafka-wait", "inferred", 463),
    ],
    "java-wrapped-producer.jsonl": [
        ("inside", "kafka-wait", "inferred", 2030),
        ("trailing", "unknown", "none", 217),
    ],
    "java-interceptor.jsonl": [("trailing", "kafka-wait", "inferred", 2325)],
    "spring-send-ends-on-ack.jsonl": [("trailing", "unknown", "none", 2005)],
    "many-short-gaps.jsonl": [("scattered", "unknown", "none", 826)],
    "java-gc-ruled-out.jsonl": [("between", "unknown", "none", 202), ("between", "unknown", "none", 183)],
    "node-blocked-loop.jsonl": [("trailing", "event-loop", "inferred", ms) for ms in (511, 511, 505, 506)],
    "two-environments.jsonl": [("whole", "unknown", "none", 4000)] * 20,
    "handler-named-receive.jsonl": [("whole", "unknown", "none", 4000)],
    "skywalking-idle-poll.json": [],
    "queue-header.jsonl": [("queued", "server-queue", "inferred", 800)] * 3,
    "client-poll-link.jsonl": [("handoff", "broker-queue", "inferred", 5000)],
}


@cache
def analysis_of(name):
    return otel_gap.analyze(TRACES / name)


def report_of(name):
    return json.loads(analysis_of(name).report("json"))


def text_of(name):
    return " ".join(analysis_of(name).report().split())


@pytest.mark.parametrize("name", GAPS)
def test_its_gaps(name):
    gaps = report_of(name)["gaps"]
    assert [(gap["position"], gap["cause"], gap["basis"]) for gap in gaps] == [
        each[:3] for each in GAPS[name]
    ]
    assert [gap["duration_ms"] for gap in gaps] == pytest.approx([each[3] for each in GAPS[name]], abs=1.5)


@pytest.mark.parametrize("name", [*GAPS, "node-routes.jsonl"])
def test_each_breakdown_sums_to_its_endpoints_time(name):
    endpoints = report_of(name)["endpoints"]
    sums = [sum(endpoint["breakdown"].values()) for endpoint in endpoints]
    assert sums == pytest.approx([endpoint["total_ms"] for endpoint in endpoints])
    assert sums


def test_a_wait_for_the_ack_is_listed_under_the_request_and_names_the_send():
    findings = report_of("java-kafka-wait.jsonl")["findings"]
    assert [(finding["span"], finding["within"]) for finding in findings] == [
        ("GET /kafka-ack", "orders publish"),
        ("GET /kafka-metadata", "new-1 publish"),
    ]
    assert all(finding["gains"][0]["p50_without_ms"] < 50 for finding in findings)


def test_a_wait_after_the_interceptors_span_is_given_with_its_doubt():
    assert "The trace alone cannot be sure" in text_of("java-interceptor.jsonl")


def test_a_scattered_gap_names_the_repeated_query_in_every_format():
    analysis, columns = analysis_of("many-short-gaps.jsonl"), ["pieces", "repeated", "repeats", "n_plus_one"]
    report = report_of("many-short-gaps.jsonl")
    for record in (
        report["gaps"][0],
        report["findings"][0],
        analysis.gaps.iloc[0],
        analysis.findings.iloc[0],
    ):
        assert [record[column] for column in columns] == [23, "SELECT x", 22, True]
    (row,) = csv.DictReader(io.StringIO(analysis.report("csv")))
    assert [row[column] for column in columns] == ["23", "SELECT x", "22", "true"]
    assert '"SELECT x" 22 times, one after another: an N+1 pattern' in text_of("many-short-gaps.jsonl")


def test_a_real_collection_is_not_ruled_out():
    assert [gap["process_pause"] for gap in report_of("java-gc-ruled-out.jsonl")["gaps"]] == [None, None]
    assert text_of("java-gc-ruled-out.jsonl").count("GC is not ruled out") == 2


def test_routes_behind_a_bare_method_stay_apart():
    findings = report_of("node-routes.jsonl")["findings"]
    assert [(finding["span"], finding["cause"]) for finding in findings] == [
        ("GET /victim", "event-loop"),
        ("GET /block", "event-loop"),
        ("GET /timer", "unknown"),
    ]


@pytest.mark.parametrize(
    "name", [name for name in (*GAPS, "node-routes.jsonl") if name.startswith(("java", "node", "spring"))]
)
def test_no_python_advice_goes_to_another_runtime(name):
    assert [word for word in ("--gap_", "Python", "asyncio", "otel_gap.") if word in text_of(name)] == []


def test_environments_and_namespaces_stay_apart():
    report = report_of("two-environments.jsonl")
    assert [(each["namespace"], each["environment"], each["calls"]) for each in report["findings"]] == [
        ("search", "staging", 20)
    ]
    assert [
        (each["namespace"], each["environment"], each["hidden_share"]) for each in report["endpoints"]
    ] == [
        ("search", "staging", 1),
        ("payments", "prod", 0),
    ]
    assert "search/api [staging]" in text_of("two-environments.jsonl")


def test_with_no_gap_it_says_where_the_time_went():
    assert "Spent on 100% call kafka" in text_of("skywalking-idle-poll.json")
