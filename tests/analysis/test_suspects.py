"""Which service is named first, on traffic whose fault is known."""

import json
import random

import pytest

import otel_gap
from benchmarks.faults import Fault, Shop
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.result import summarize
from otel_gap.analysis.selection import Selection
from otel_gap.report import plain_words
from otel_gap.report.text import render_text
from tests.analysis.builders import client, result_of, server, span, table, trace
from tests.support import corpus

CALLS = {"front": ["orders", "search"], "orders": ["stock", "prices"], "search": ["stock"]}


def export(own=None, way=None, *, count=60, load=1, seed=0, **columns):
    """`own(service, number)` and `way(caller, callee)` are extra milliseconds."""
    chance = random.Random(seed)

    def noisy(ms):
        return ms * load * chance.lognormvariate(0, 0.3)

    def call(service, start, number):
        now, children = start + noisy(6) + (own(service, number) if own else 0), []
        for callee in CALLS.get(service, []):
            delay = noisy(3) + (way(service, callee) if way else 0)
            served = call(callee, now + delay / 2, number)
            children.append(client("GET", now, served["end"] + delay / 2, served))
            now = children[-1]["end"]
        return server(f"GET /{service}", start, now, *children, service=service, **columns)

    return [trace(call("front", 0, number), at=number * 10_000) for number in range(count)]


def suspects(traces, baseline=None, **selection):
    return result_of(*traces, baseline=baseline and result_of(*baseline), **selection).suspects


def names(*exports, **selection):
    return [suspect.service for suspect in suspects(*exports, **selection)]


HEALTHY = export(seed=1)
EITHER_WAY = pytest.mark.parametrize("baseline", [HEALTHY, None], ids=["baseline", "alone"])


@EITHER_WAY
@pytest.mark.parametrize("slow", ["front", "orders", "stock"])
def test_slow_code_is_its_services_and_not_its_callers(slow, baseline):
    (suspect,) = suspects(export(own=lambda service, _: 40 * (service == slow)), baseline)
    calls = 120 if slow == "stock" else 60
    assert (suspect.service, suspect.excess_ms) == (slow, pytest.approx(40 * calls, rel=0.05))
    assert suspect.why.startswith(f"{calls} of {calls} calls were slow within the service: 4")
    assert ("in the baseline" in suspect.why) == bool(baseline)


@EITHER_WAY
@pytest.mark.parametrize("slow", ["orders", "search", "stock", "prices"])
def test_a_slow_way_to_a_service_is_that_services(slow, baseline):
    assert names(export(way=lambda _, callee: 50 * (callee == slow)), baseline) == [slow]


@EITHER_WAY
@pytest.mark.parametrize("slow", ["front", "orders", "search"])
def test_a_service_whose_every_call_is_slow_on_the_way_is_named_for_them_all(slow, baseline):
    (suspect,) = suspects(export(way=lambda *ends: 50 * (slow in ends)), baseline)
    assert suspect.service == slow
    assert "calls that it made to" in suspect.why


def test_two_faults_give_two_suspects_the_larger_first():
    both = export(own=lambda service, _: 30 * (service == "search"), way=lambda _, to: 90 * (to == "prices"))
    assert names(both, HEALTHY) == ["prices", "search"]


def test_what_was_always_slow_gives_way_to_what_grew():
    always = export(own=lambda service, _: 400 * (service == "prices"), seed=2)
    grown = export(own=lambda service, _: {"prices": 400, "search": 30}.get(service, 0))
    assert names(grown)[0] == "prices"
    assert names(grown, always) == ["search"]


def test_many_small_excesses_come_before_a_few_long_ones():
    def own(service, number):
        return {"search": 25, "prices": 900 * (number < 3)}.get(service, 0)

    assert names(export(own), HEALTHY)[0] == "search"


@pytest.mark.parametrize(("waits", "named"), [(1, []), (3, ["prices"])])
def test_rare_long_waits_count_from_the_third(waits, named):
    rare = export(own=lambda service, number: 4000 * (service == "prices" and number < waits), count=300)
    assert names(rare, HEALTHY) == named
    assert names(rare) == ["prices"]


@pytest.mark.parametrize(("count", "load"), [(60, 1), (5, 1), (400, 1), (60, 3), (60, 0.3)])
def test_healthy_exports_name_nobody_whatever_their_traffic_and_load(count, load):
    other = export(count=count, load=load, seed=3)
    assert names(other, HEALTHY) == names(HEALTHY, other) == []


def test_a_fault_stands_out_on_a_busier_host_and_the_reason_says_so():
    (suspect,) = suspects(export(own=lambda service, _: 60 * (service == "orders"), load=2), HEALTHY)
    assert suspect.service == "orders"
    assert "most services slowed" in suspect.why


def test_more_queries_of_the_same_length_are_growth():
    def requests(queries):
        spans = lambda: (client("SELECT", 3 * n, 3 * n + 3) for n in range(queries))  # noqa: E731
        return [trace(server("GET /", 0, 3 * queries + 1, *spans())) for _ in range(20)]

    (suspect,) = suspects(requests(30), requests(2))
    assert suspect.excess_ms == pytest.approx(20 * 28 * 3)
    assert "waiting for callees that send no spans" in suspect.why


def test_a_span_beside_the_call_does_not_make_the_callees_time_the_callers():
    def request():
        call = client("GET", 1, 501, server("GET /stock", 2, 500, service="stock"))
        return trace(server("GET /", 0, 502, span("filter", 0, 502), call))

    assert names([request() for _ in range(10)]) == ["stock"]


def test_environments_are_suspects_apart():
    slow = export(own=lambda service, _: 40 * (service == "stock"), environment="staging")
    baseline = export(seed=4, environment="staging") + export(seed=5, environment="prod")
    (suspect,) = suspects(slow + export(environment="prod"), baseline)
    assert (suspect.service, suspect.environment) == ("stock", "staging")


def test_only_the_chosen_services_time_is_ranked():
    both = export(own=lambda service, _: {"prices": 90, "search": 30}.get(service, 0))
    assert names(both, HEALTHY, services=["search"]) == ["search"]


def test_what_is_ignored_or_long_by_design_makes_no_suspect():
    slow = export(own=lambda service, _: 400 * (service == "prices"))
    assert names(slow, ignore=["GET /prices"]) == []
    streams = [trace(server("flags.Service/EventStream", 0, 600_000, service="flags")) for _ in range(9)]
    assert names(slow + streams, HEALTHY) == names(slow + streams) == ["prices"]


def test_parts_of_an_export_give_the_wholes_answer():
    slow = export(own=lambda service, _: 40 * (service == "stock"))
    parts = [analyze_partition(table(*part), Selection()) for part in (slow[:7], [], slow[7:])]
    assert summarize(parts, Selection()).suspects == suspects(slow) != []


def test_an_export_without_spans_has_no_suspect():
    assert names([]) == names([], HEALTHY) == []


@pytest.mark.parametrize(
    ("name", "service"),
    [
        ("boutique-cpu-frontend.csv.gz", "frontend"),
        ("boutique-delay-currencyservice.csv.gz", "currencyservice"),
        ("trainticket-cpu-basic-service.csv.gz", "ts-basic-service"),
        ("trainticket-delay-basic-service.csv", "ts-basic-service"),
        ("trainticket-delay-route-service.csv", "ts-route-service"),
    ],
)
def test_the_nezha_authors_faults_are_named_first(name, service):
    (baseline,) = corpus("table").glob(f"nezha-{name.split('-')[0]}-baseline.*")
    analysis = otel_gap.analyze(corpus(f"table/nezha-{name}"), baseline=baseline)
    assert analysis.suspects.service[0] == service
    assert f"Look first at {service}, " in str(analysis)


@pytest.mark.slow
def test_faults_in_real_services_are_named_in_the_json(tmp_path):
    """A sample of `benchmarks/suspects.py`, with faults that stand far above a busy machine's noise."""
    faults = [Fault("pricing", "cpu", 120), Fault("reviews", "network", 400), Fault("catalog", "lock", 700)]
    with Shop() as shop:
        healthy = shop.record(tmp_path / "healthy.pb", count=16)
        exports = [shop.record(tmp_path / f"{fault.kind}.pb", fault, 16) for fault in faults]
    reports = [otel_gap.analyze(each, baseline=healthy).report("json") for each in exports]
    firsts = [json.loads(report)["suspects"][0] for report in reports]
    assert [first["service"] for first in firsts] == [fault.service for fault in faults]
    assert all(first["excess_ms"] > 0 and "in the baseline" in first["why"] for first in firsts)


def queries(ms, count, name="GET /report", **columns):
    return [
        trace(server(name, 0, ms, client("SELECT", 1, ms - 1, **columns), **columns)) for _ in range(count)
    ]


def reports(traces, baseline=None, **selection):
    """The text on one line, and the answer that opens the page."""
    result = result_of(*traces, baseline=baseline and result_of(*baseline), **selection)
    return " ".join(render_text(result).split()), plain_words.answer(result)


def test_a_baseline_from_before_environments_were_named_still_counts():
    named = {"environment": "prod", "namespace": "shop"}
    (suspect,) = suspects(queries(3000, 10, **named), queries(20, 10))
    assert (suspect.environment, suspect.excess_ms) == ("prod", pytest.approx(10 * 2980))
    assert names(export(way=lambda _, callee: 50 * (callee == "stock"), **named), HEALTHY) == ["stock"]


@pytest.mark.parametrize(
    ("now", "before", "said"),
    [
        (queries(450, 1), queries(20, 9), "takes 450 ms at p50 in 1 call, against 20.0 ms in the baseline"),
        (export(load=3), HEALTHY, 'No one service stands out, but "GET /front" of front takes'),
        (queries(90, 30, service="new"), queries(20, 30), "Nothing could be compared"),
        (queries(20, 30) + queries(90, 3, "GET /new"), queries(20, 30), 'no call of "GET /new"'),
    ],
    ids=["one call", "all alike", "another service", "a new endpoint"],
)
def test_no_suspect_is_no_all_clear_where_calls_slowed_or_could_not_be_compared(now, before, said):
    assert names(now, before) == []
    assert all(said in report for report in reports(now, before))


def test_an_unchanged_export_gets_its_all_clear():
    text, answer = reports(export(seed=7), HEALTHY)
    assert "No service's calls stand out as slower" in text
    assert answer.startswith("No gap is new or worse")


@pytest.mark.parametrize("baseline", [HEALTHY, None], ids=["baseline", "alone"])
def test_a_filter_that_matches_nothing_is_no_all_clear(baseline):
    text, answer = reports(export(own=lambda *_: 900), baseline, services=["typo"])
    assert answer.startswith("No gaps could be looked for: no span matches")
    assert text.startswith(answer)
    assert "--min-gap" not in text
    assert "stand out" not in text


def test_no_gaps_under_a_filter_speaks_only_of_what_was_chosen():
    text, _ = reports(export(own=lambda service, _: 900 * (service == "stock")), services=["prices"])
    assert text.startswith("No gaps of 100 ms or more among the chosen spans.")


def test_one_trace_is_not_set_against_a_typical_call():
    one = export(own=lambda service, _: 400 * (service == "prices"), count=1)
    (suspect,) = suspects(one)
    assert suspect.service == "prices"
    assert suspect.excess_ms > 402
    text, _ = reports(one)
    assert "Look first at prices. The one call was slow" in text
    assert "typical service" not in text
    assert "With no baseline, a service that is always this slow ranks too" in text
