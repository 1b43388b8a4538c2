"""What is learnt from an export."""

import itertools
import random
import re

import pytest
import yaml

import otel_gap
from otel_gap.alerts import write_alerts
from tests.alerts.exports import analysis_of, assert_firing, histogram, series_of, traffic
from tests.analysis.builders import (
    EPOCH_NS,
    client,
    consumer,
    ns,
    send,
    server,
    span,
    table,
    trace,
    waiting_request,
)
from tests.support import INCIDENTS


def learnt(analysis, folder):
    """The site rules by kind: how often each fired, and its annotations."""
    fired = write_alerts(analysis, folder).fired
    rules = yaml.safe_load((folder / "rules.yml").read_text())["groups"][0]["rules"]
    return {
        rule["alert"].split("_")[0].removeprefix("OtelGap"): {
            "fired": fired[rule["alert"]],
            **rule["annotations"],
        }
        for rule in rules
        if "_" in rule["alert"]
    }


def test_one_trace_of_the_incident_gives_a_rule_that_fires_on_it(tmp_path):
    rule = learnt(otel_gap.analyze(INCIDENTS / "stock-4s.otlp.jsonl"), tmp_path)["SlowCall"]
    assert rule["fired"] == 1
    assert rule["threshold"].startswith("3 s is a bucket edge under 4.00 s")
    assert (rule["cause"], rule["example_trace"]) == ("kafka-wait", "39bfc7fd75d0acdf0e9b977a527447d0")
    assert "get()" in rule["advice"]
    assert rule["runbook_url"].endswith("#slow-call")


@pytest.mark.parametrize(
    ("wait_ms", "edge"),
    [
        pytest.param(lambda minute, number: 4000 * (number == 0), "3 s", id="rare"),
        pytest.param(lambda minute, number: 4000, "3 s", id="the whole export is the incident"),
        pytest.param(lambda minute, number: 4000 if minute > 5 else 150, "3 s", id="most of it is"),
        pytest.param(
            lambda minute, number: 4000 if (minute, number) == (9, 0) else 150, "3 s", id="among routine"
        ),
        pytest.param(lambda minute, number: 550 if minute == 9 else 200, "250 ms", id="just above routine"),
        pytest.param(lambda minute, number: 3100 * (number == 0), "2 s", id="just over an edge"),
        pytest.param(
            lambda minute, number: (4000 if minute else 900_000) * (number == 0), "3 s", id="one freak"
        ),
        pytest.param(
            lambda minute, number: 5000 if minute == number == 0 else 500 * (minute == 9),
            "250 ms",
            id="burst",
        ),
        pytest.param(
            lambda minute, number: 4000 * (minute == number == 0) or 120 * (minute == 9 and number < 15),
            "3 s",
            id="trifles",
        ),
    ],
)
def test_the_incident_is_never_learnt_as_normal(tmp_path, wait_ms, edge):
    rules = learnt(analysis_of(traffic(20, 30, wait_ms)), tmp_path)
    assert any(rule["fired"] and rule["threshold"].startswith(f"{edge} is") for rule in rules.values())


@pytest.mark.parametrize("seed", range(12))
def test_a_site_has_a_rule_that_fires_on_its_own_export_or_is_said_to_be_left_out(tmp_path, seed):
    rng = random.Random(seed)
    share, scale = 10 ** rng.uniform(-2, 0), 10 ** rng.uniform(0, 4)
    requests = traffic(
        rng.randint(1, 30),
        rng.randint(1, 20),
        lambda *_: (rng.random() < share) * (100 + scale * rng.random()),
    )
    written = write_alerts(analysis_of([*requests, (0, 100)]), tmp_path)
    has_fired = any(count for name, count in written.fired.items() if "_" in name)
    assert has_fired != ("POST /orders in shop" in str(written))


@pytest.mark.parametrize(
    ("wait_ms", "reason"),
    [
        (lambda minute, number: 700 * (minute < 4 and number == 0), "too few traces"),
        (lambda minute, number: 200 * (minute == 4), "too few traces"),
        (lambda minute, number: 200, "recur throughout"),
    ],
)
def test_noise_teaches_no_rule_and_the_output_says_why(tmp_path, wait_ms, reason):
    written = write_alerts(analysis_of(traffic(10, 10, wait_ms)), tmp_path)
    assert [name for name in written.fired if "_" in name] == []
    assert re.search(f"1 site, as .*{reason}.*: POST /orders in shop", str(written))


def test_a_bout_of_short_gaps_teaches_burn_rates_and_no_alert_on_each(tmp_path):
    rules = learnt(analysis_of(traffic(20, 30, lambda minute, number: 300 * (minute == 9))), tmp_path)
    assert set(rules) == {"HiddenTimeFastBurn", "HiddenTimeSlowBurn", "ServiceUnwatched"}
    assert rules["HiddenTimeFastBurn"]["fired"] == 1


def test_a_pause_teaches_no_rule_and_counts_as_one_alert(tmp_path):
    def request(name, at, paused):
        return trace(server(name, 0, 20 + paused, client("SELECT", 0, 10), instance="a"), at=at)

    busy = [request("GET /", at, 0) for at in range(0, 20_000, 50) if not 10_000 <= at < 14_100]
    stopped = [request(f"GET /{route}", 9980, 4100) for route in "abcdef" for _ in range(5)]
    written = write_alerts(otel_gap.analyze(table(*busy, *stopped)), tmp_path)
    assert {name: count for name, count in written.fired.items() if count} == {"OtelGapSlowCall": 1}
    assert "6 sites, as the gaps are pauses of the whole process" in str(written)


@pytest.mark.slow
def test_the_counts_that_are_printed_are_what_prometheus_does(tmp_path):
    """Routine gaps of 150 ms all along, and two bouts of 4 s waits."""
    requests = traffic(100, 30, lambda minute, number: 4000 if minute in (30, 31, 80, 81) else 150)
    on_the_minute = -EPOCH_NS // 10**9 % 60
    rules = learnt(analysis_of([(at + on_the_minute, ms) for at, ms in requests]), tmp_path)
    page = ["HiddenTimeFastBurn"]
    assert [rules[kind]["fired"] for kind in (*page, "SlowCall")] == [2, 0]
    expected = {30: [], 31: page, 33: page, 45: [], 62: [], 70: [], 81: page, 83: page, 95: []}
    assert_firing(tmp_path, series_of(requests, 100), expected)


@pytest.mark.slow
def test_a_sites_rule_survives_a_namespace_other_ids_and_a_newly_named_cause(tmp_path):
    write_alerts(
        otel_gap.analyze(table(*(trace(server(f"GET /users/{n}", 0, 800), at=n * 1000) for n in range(5)))),
        tmp_path,
    )

    def at(span_name):
        return series_of([(70, 800)], 5, f'job="prod/shop", span_name="{span_name}"', cause="sleep")

    assert_firing(tmp_path, at("GET /users/98765"), {3: ["SlowCall"]})
    assert_firing(tmp_path, at("GET /users/{id}"), {3: ["SlowCall"]})
    assert_firing(tmp_path, at("GET /users/me"), {3: []})


@pytest.mark.slow
@pytest.mark.parametrize("from_export", [True, False], ids=["learnt", "default"])
def test_each_namespace_has_one_alert_from_the_agent_and_the_receiver_together(tmp_path, from_export):
    write_alerts(otel_gap.analyze(table(waiting_request(4000))) if from_export else None, tmp_path)
    series = {}
    for namespace in ("eu", "us"):
        serve = f'job="shop", service_namespace="{namespace}", otel_gap_source="serve"'
        for source in (f'job="{namespace}/shop"', serve):
            series |= series_of([(70, 4000)], 5, f'{source}, span_name="POST /orders"')
        topic = f'job="{namespace}/shop", messaging_destination_name="orders"'
        series |= histogram("kafka_delivery", topic, [(70, 4)], 5)
    assert_firing(tmp_path, series, {3: ["SlowCall eu", "SlowCall us"]}, ["service_namespace"])


@pytest.mark.slow
def test_a_rule_is_for_its_own_route_namespace_and_environment(tmp_path):
    own = {"namespace": "eu", "environment": "staging"}
    write_alerts(
        otel_gap.analyze(table(waiting_request(1500, route="/cart", name="GET", **own))),
        tmp_path,
    )
    series = {}
    for job, environment, route in itertools.product(
        ["eu/shop", "us/shop"], ["staging", "prod"], ["/a", "/cart"]
    ):
        labels = f'job="{job}", deployment_environment_name="{environment}", span_name="GET {route}"'
        series |= series_of([(70, 1500)], 5, labels)
    by = ["service_namespace", "deployment_environment_name", "span_name"]
    assert_firing(tmp_path, series, {3: ["SlowCall eu staging GET /cart"]}, by)


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        (server("GET /", 0, 1600, send(5, 1595, scope="io.opentelemetry.kafka-clients-0.11")), "kafka-wait"),
        (server("GET /", 1600, 1610, queue_header=f"t={ns(0) // 1000}"), "server-queue"),
    ],
    ids=["inside", "queued"],
)
def test_a_wait_inside_or_before_a_span_gives_a_rule(tmp_path, root, cause):
    rule = learnt(otel_gap.analyze(table(trace(root))), tmp_path)["SlowCall"]
    assert (rule["cause"], rule["threshold"][:3], rule["fired"]) == (cause, "1 s", 1)


def test_a_stream_gives_no_rule(tmp_path):
    streams = [trace(server("flags.Service/EventStream", 0, 600_000)) for _ in range(9)]
    assert not any(write_alerts(otel_gap.analyze(table(*streams)), tmp_path).fired.values())


def test_short_gaps_that_add_up_give_a_rule(tmp_path):
    queries = lambda: (client("SELECT", 40 * n, 40 * n + 1) for n in range(20))  # noqa: E731
    traces = [trace(server("GET /", 0, 800, *queries()), at=1000 * n) for n in range(5)]
    rule = learnt(otel_gap.analyze(table(*traces)), tmp_path)["SlowCall"]
    assert (rule["threshold"][:6], rule["fired"]) == ("500 ms", 1)


@pytest.mark.slow
def test_a_service_whose_rules_match_nothing_says_so(tmp_path):
    write_alerts(otel_gap.analyze(table(waiting_request(4000))), tmp_path)
    elsewhere = series_of(
        traffic(35, 5, lambda *_: 0), 35, 'job="collector", exported_job="shop", span_name="x"'
    )
    assert_firing(tmp_path, elsewhere, {25: [], 35: ["ServiceUnwatched"]})


def test_a_gap_below_the_entry_span_is_set_against_its_services_calls(tmp_path):
    step = lambda wait: span("price", 0, 10 + wait, client("SELECT", 0, 10))  # noqa: E731
    traces = [trace(server("POST /orders", 0, 4010, step(4000)), at=second * 1000) for second in range(60)]
    rule = learnt(otel_gap.analyze(table(*traces)), tmp_path)["HiddenTimeFastBurn"]
    assert rule["fired"] == 1
    assert "of all calls" in rule["summary"]


def test_a_wait_in_the_broker_gets_its_own_rule(tmp_path):
    handoff = trace(send(0, 1, consumer("orders receive", 8000, 8001, service="billing")))
    rule = learnt(otel_gap.analyze(table(handoff)), tmp_path)["SlowCall"]
    assert (rule["cause"], rule["fired"]) == ("broker-queue", 1)


def test_a_cliff_in_the_export_fires_the_cliff_rule(tmp_path):
    requests = traffic(10, 200, lambda *_: 0) + [(600 + 20 * step, 0) for step in range(30)]
    assert write_alerts(analysis_of(requests), tmp_path).fired["OtelGapThroughputCliff"] == 1


def test_an_export_without_gaps_gives_the_default_rules(tmp_path):
    assert learnt(analysis_of(traffic(1, 5, lambda *_: 0)), tmp_path) == {}


def test_sites_past_the_twentieth_are_left_to_the_default_rules(tmp_path):
    traces = [
        waiting_request(4000 + number, at=number * 3_600_000, name=f"POST /{letter}")
        for number, letter in enumerate("abcdefghijklmnopqrstuvw")
    ]
    written = write_alerts(otel_gap.analyze(table(*traces)), tmp_path)
    assert sum(name.startswith("OtelGapSlowCall_") for name in written.fired) == 20
    assert written.fired["OtelGapSlowCall"] == 3
    assert "3 lesser sites" in str(written)
