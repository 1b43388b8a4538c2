import pytest

from otel_gap.analysis.advice import advise
from otel_gap.conventions import Cause
from tests.analysis.builders import client, consumer, evidence, gaps_of, result_of, send, server, span, trace

JAVA_AGENT = "io.opentelemetry.kafka-clients-0.11"


def verdict(*children, beside=()):
    """Of the one gap in a request of a second."""
    found = gaps_of(server("GET /", 0, 1000, *children), *beside, columns=("span", "cause", "basis", "peer"))
    [gap] = [gap[1:] for gap in found if gap[0] == "GET /"]
    return gap


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({}, "kafka-wait"),
        ({"messaging_system": None, "scope": "opentelemetry.instrumentation.kafka"}, "kafka-wait"),
        ({"messaging_system": "rabbitmq"}, "messaging-wait"),
    ],
)
def test_a_gap_after_a_producer_is_a_wait_for_its_broker(columns, cause):
    assert verdict(send(0, 1, **columns)) == (cause, "inferred", None)


@pytest.mark.parametrize(
    "children",
    [
        pytest.param([send(0, 1, scope=JAVA_AGENT)], id="the span ends on the ack"),
        pytest.param([send(0, 1, details={"otel_gap.kafka.watched": "true"})], id="watched, no wait"),
        pytest.param([send(0, 1), evidence("kafka-wait", 1, 3)], id="the wait was short"),
        pytest.param([send(0, 1, span("deliver orders", 0, 990, scope="otel_gap"))], id="nobody waited"),
        pytest.param([send(0, 1), span("query", 1, 2)], id="not directly after"),
        pytest.param([send(999, 1000)], id="before the send"),
        pytest.param([send(0, 1, consumer("orders receive", 2, 999), scope=JAVA_AGENT)], id="own consumer"),
    ],
)
def test_kafka_is_not_blamed_without_evidence(children):
    assert verdict(*children) == ("unknown", "none", None)


def test_the_agents_evidence_overrules_the_shape():
    assert verdict(send(0, 1), evidence("sleep", 1, 1000)) == ("sleep", "sampled", None)


def test_time_around_a_child_in_another_service_is_transit_even_without_kinds():
    call = span("HTTP POST", 0, 1000, span("/routes", 300, 350, service="routes"))
    assert gaps_of(call, columns=("position", "cause", "peer")) == [
        ("leading", "transit", "routes"),
        ("trailing", "transit", "routes"),
    ]


def test_a_gap_between_two_peers_blames_neither():
    assert verdict(span("a", 0, 9, service="one"), span("b", 990, 1000, service="two"))[0] == "unknown"


def test_a_gap_after_a_finished_client_call_is_not_transit():
    assert verdict(client("call", 0, 10, server("api", 1, 9, service="api")))[0] == "unknown"


def test_a_descendant_that_outlives_its_parent_explains_the_gap():
    submit = span("submit", 0, 5, span("dispatch", 1, 4, span("resize", 3, 990)))
    assert verdict(submit) == ("async-child", "inferred", None)


@pytest.mark.parametrize("descendant", [span("resize", 3, 400), span("resize", 3, 990, service="other")])
def test_a_brief_or_remote_descendant_does_not(descendant):
    assert verdict(span("submit", 0, 5, descendant))[0] == "unknown"


def test_an_orphan_in_the_gap_shows_missing_spans():
    orphan = span("query", 300, 400, parent_id="dropped")
    assert verdict(span("a", 0, 1), beside=[orphan]) == ("missing-spans", "inferred", None)


@pytest.mark.parametrize(
    "orphan",
    [
        span("elsewhere", 2000, 2100, parent_id="dropped"),
        span("around", -5, 1005, parent_id="dropped"),
        consumer("orders receive", 300, 400, parent_id="dropped"),
    ],
)
def test_an_orphan_that_cannot_be_a_descendant_does_not(orphan):
    assert verdict(span("a", 0, 1), beside=[orphan])[0] == "unknown"


def test_a_root_whose_caller_is_not_exported_is_no_sign_of_missing_spans():
    assert gaps_of(server("GET /", 0, 500, parent_id="upstream"), columns=("cause",)) == [("unknown",)]


def test_a_child_that_never_ended_shows_missing_spans():
    assert verdict(span("stuck", 5, None))[0] == "missing-spans"


def test_every_cause_has_its_own_advice():
    assert len({advise(cause) for cause in Cause}) == len(Cause)


def test_kafka_advice_follows_the_phase():
    assert "quota" in advise(Cause.KAFKA_WAIT, "throttle")
    assert "outbox" in advise(Cause.KAFKA_WAIT, "in-flight")


@pytest.mark.parametrize(
    ("children", "step"),
    [
        pytest.param([], "--gap_detect all", id="no agent"),
        pytest.param([evidence("kafka-wait", 0, 5)], "--gap_detect all", id="only Kafka is watched"),
        pytest.param([evidence("unknown", 0, 1000)], "`gap` span", id="the agent could not tell"),
        pytest.param([evidence("cpu", 0, 300), evidence("io", 300, 600)], "`gap` span", id="no half"),
    ],
)
def test_the_agent_is_advised_only_where_it_did_not_watch(children, step):
    [finding] = result_of(trace(server("GET /", 0, 1000, *children))).findings
    assert finding.cause == "unknown"
    assert [each for each in ("--gap_detect all", "`gap` span") if each in finding.advice] == [step]
