"""Which service is named first, on made-up traffic whose fault is known."""

import random

import pytest

from otel_gap.analysis.call_times import count_call_times, merge
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.suspects import find_suspects
from tests.analysis.builders import client, server, span, table, trace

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


def times(traces, **selection):
    return count_call_times(Forest(table(*traces)), Selection(**selection))


def suspects(traces, baseline=None, **selection):
    return find_suspects(times(traces, **selection), baseline and times(baseline), Selection().min_gap_ns)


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
    assert suspect.why.startswith(f"{calls} of {calls} calls were slow in its own code: 4")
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


def test_parts_of_an_export_add_up_to_the_whole():
    parts = [times(HEALTHY[:7]), times([]), times(HEALTHY[7:])]
    assert merge(parts).to_pylist() == times(HEALTHY).to_pylist()


def test_an_export_without_spans_has_no_suspect():
    assert names([]) == names([], HEALTHY) == []
