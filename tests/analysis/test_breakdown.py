"""Where an endpoint's time went, and how endpoints are grouped."""

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gap.analysis import operation_names
from otel_gap.analysis.columns import Labels
from otel_gap.report.text import render_text
from otel_gap.span_names import normalize
from tests.analysis.builders import client, result_of, server, span, trace, waiting_request


def text_of(*traces, **selection):
    return " ".join(render_text(result_of(*traces, **selection)).split())


def lookup(query_ms):
    return trace(
        server(
            "GET /",
            0,
            query_ms + 10,
            span("parse", 0, 8),
            client("SELECT", 10, 10 + query_ms, peer_system="mysql"),
        )
    )


@pytest.mark.parametrize(
    ("columns", "label"),
    [
        ({"peer_system": "mysql", "peer_address": "orders-db"}, "call orders-db"),
        ({"peer_system": "mysql", "peer_address": "10.0.0.7"}, "call mysql"),
        ({"peer_address": "10.0.0.7"}, "call 10.0.0.7"),
        ({}, "call SELECT"),
    ],
)
def test_a_call_is_named_by_its_peer_or_else_its_system(columns, label):
    result = result_of(trace(server("GET /", 0, 50, client("SELECT", 0, 50, **columns))))
    assert result.endpoints[0].breakdown == {label: 50}


def test_slow_calls_are_set_against_typical_ones():
    traces = [*(lookup(20) for _ in range(38)), lookup(920), lookup(920)]
    (endpoint,) = result_of(*traces).endpoints
    assert (endpoint.typical.calls, endpoint.typical.breakdown) == (
        38,
        {"call mysql": 20, "work": 8, "short-gaps": 2},
    )
    assert (endpoint.slow.calls, endpoint.slow.mean_ms, endpoint.slow.breakdown["call mysql"]) == (
        2,
        930,
        920,
    )
    assert "the slowest 2 take 930 ms against a typical 30.0 ms: +900 ms call mysql" in text_of(*traces)


def test_one_slow_call_among_many_equal_ones_is_the_slow_group():
    (endpoint,) = result_of(*(lookup(20) for _ in range(99)), lookup(920)).endpoints
    assert (endpoint.slow.calls, endpoint.typical.calls) == (1, 99)


def test_calls_that_are_all_alike_have_no_slow_ones():
    (endpoint,) = result_of(lookup(20), lookup(20)).endpoints
    assert (endpoint.slow, endpoint.typical) == (None, None)


def test_an_ignored_gap_keeps_its_label_but_is_not_hidden_time():
    (endpoint,) = result_of(waiting_request(500), ignore=["cause=kafka-wait"]).endpoints
    assert (endpoint.breakdown["kafka-wait"], endpoint.hidden_ms) == (500, 0)


def test_very_many_callees_are_folded_and_still_sum():
    calls = [client("GET", n, n + 1, peer_address=f"host-{n}") for n in range(80)]
    (endpoint,) = result_of(trace(server("GET /", 0, 80, *calls))).endpoints
    assert (
        len(endpoint.breakdown),
        endpoint.breakdown["call (others)"],
        sum(endpoint.breakdown.values()),
    ) == (51, 30, 80)


def test_a_chain_of_services_too_deep_to_follow_still_sums():
    chain = server("GET /leaf", 0, 50)
    for _ in range(300):
        chain = server("GET /", 0, 50, chain)
    endpoint = result_of(trace(chain)).endpoints[0]
    assert endpoint.breakdown == {"work": endpoint.total_ms}


def test_with_no_gap_the_minimum_that_is_offered_shows_one():
    request = trace(server("GET /", 0, 900, client("SELECT", 42, 900, peer_system="mysql")))
    text = text_of(request)
    assert "95% call mysql, 5% short-gaps" in text
    assert "42.0 ms; --min-gap 20ms shows it" in text
    assert len(result_of(request, min_gap_ns=20 * 10**6).gaps) == 1


def test_with_no_gap_work_that_outlives_its_endpoint_is_named():
    request = trace(server("POST /", 0, 2, span("resize 1234", 1, 5001)))
    assert 'The longest span with no children is "resize {id}" of shop, at 5.00 s.' in text_of(request)


def test_an_ignore_that_matches_nothing_gets_a_warning():
    result = result_of(waiting_request(500), ignore=["POST /orders", "POST /ordres", "position=inside"])
    assert result.warnings == [
        "--ignore POST /ordres matches no gap",
        "--ignore position=inside matches no gap",
    ]


def test_one_that_matches_only_in_the_baseline_does_not():
    baseline = result_of(waiting_request(500, name="GET /old"), ignore=["GET /old"])
    assert result_of(waiting_request(500), baseline=baseline, ignore=["GET /old"]).warnings == []


@pytest.mark.parametrize(("chosen", "count"), [("GET", 2), ("GET /a", 1), ("GET /c", 0)])
def test_a_span_is_chosen_by_its_name_or_with_its_route(chosen, count):
    requests = (trace(server("GET", 0, 500, route=route)) for route in ("/a", "/b"))
    assert len(result_of(*requests, spans=[chosen]).findings) == count


def test_a_baseline_speaks_for_its_own_environment_or_if_it_names_none_for_any():
    now = [waiting_request(500, environment=name) for name in ("prod", "staging")]
    for earlier, changes in (
        ("prod", {"prod": "same", "staging": "new"}),
        (None, {"prod": "same", "staging": "same"}),
    ):
        result = result_of(*now, baseline=result_of(waiting_request(500, environment=earlier)))
        assert {finding.environment: finding.change for finding in result.findings} == changes


WORDS = [
    "GET ",
    "/",
    "-",
    ".",
    "?a=",
    "#",
    "_",
    "@",
    " ",
    "v1",
    "7",
    "42",
    "12345",
    "sha256",
    "é",
    "deadbeef",
    "a1b2c3d4",
    "2026-03-01",
    "T10:00:00Z",
    "10.0.0.1",
    "123e4567-e89b-12d3-a456-426614174000",
]


@settings(max_examples=100)
@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=6).map("".join), min_size=20, max_size=20))
def test_many_names_lose_their_ids_as_a_few_do(names):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(operation_names, "_MIN_NAMES_FOR_ARROW", 1)
        assert operation_names.without_ids(Labels.of(pa.array(names))).to_list() == list(
            map(normalize, names)
        )
