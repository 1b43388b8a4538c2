"""Each reader fills the columns of threads, processes, routes and peers."""

import io

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import otel_gap
from tests.sources import exports as x
from tests.sources.exports import Step, dumps, spans_of

RESOURCE = {
    "process.pid": "41",
    "host.name": "node-1",
    "service.namespace": "retail",
    "deployment.environment": "prod",
    "telemetry.sdk.language": "Java",
}
SERVED = {"thread.id": "7", "thread.name": "exec-1", "http.route": "/a/{id}", "server.address": "itself"}
STEPS = [
    Step("a1" * 8, "", "shop", "GET", 2, 0, 9, SERVED | {"http.request.header.x-request-start": '["t=17"]'}),
    Step("b2" * 8, "a1" * 8, "shop", "SELECT", 3, 1, 2, {"db.system": "MySQL", "net.peer.name": "db"}),
    Step("c3" * 8, "a1" * 8, "shop", "GET", 3, 3, 4, {"http.url": "https://me:pw@stock:8443/a?b=c"}),
]
COLUMNS = ["thread_id", "thread_name", "route", "queue_header", "peer_system", "peer_address"]
EXPECTED = [
    [7, "exec-1", "/a/{id}", "t=17", None, None],
    [None, None, None, None, "mysql", "db"],
    [None, None, None, None, None, "stock"],
]
IN_TAGS = [step._replace(tags=step.tags | RESOURCE) for step in STEPS]


def otlp(spell=str):
    request = x.otlp(STEPS, spell)
    for each in request["resourceSpans"]:
        each["resource"]["attributes"] += x.pairs(RESOURCE)
    header = request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"][-1]
    header["value"] = {"arrayValue": {"values": [{"stringValue": "t=17"}]}}
    return request


def jaeger():
    reply = x.jaeger(STEPS)
    tags = RESOURCE | {"telemetry.sdk.language": None, "jaeger.version": "Java-1.8.1"}
    reply["data"][0]["processes"]["shop"]["tags"] = [{"key": k, "value": v} for k, v in tags.items() if v]
    return dumps(reply)


def flat_table():
    frame = pd.read_csv(io.BytesIO(x.clickhouse(STEPS)), dtype=str).drop(columns="SpanAttributes")
    return frame.join(pd.DataFrame([step.tags for step in IN_TAGS])).to_csv(index=False).encode()


FORMS = {
    "otlp": lambda: dumps(otlp()),
    "otlp, indented": lambda: dumps(otlp(), indent=2, separators=(",", " : ")),
    "protobuf": lambda: x.ParseDict(otlp(x.as_base64), x.TracesData()).SerializeToString(),
    "jaeger": jaeger,
    "zipkin": lambda: dumps(x.zipkin(IN_TAGS)),
    "console": lambda: x.console(STEPS).replace(
        b'"service.name"', dumps(RESOURCE)[1:-1] + b', "service.name"'
    ),
    "table with a map": lambda: x.clickhouse(IN_TAGS),
    "table with a column each": flat_table,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_columns_are_filled_and_survive_a_dataframe(form, saved):
    export = saved(FORMS[form]())
    for source in (export, otel_gap.analyze(export).spans):
        spans = sorted(spans_of(source)[0], key=lambda span: span["span_id"])
        assert [[span[name] for name in COLUMNS] for span in spans] == EXPECTED
        origins = {(s["pid"], s["host"], s["namespace"], s["environment"], s["language"]) for s in spans}
        assert origins == {(41, "node-1", "retail", "prod", "java")}


def test_zipkin_and_skywalking_name_a_peer_in_a_field_of_their_own(saved):
    (record,) = x.zipkin([STEPS[1]._replace(tags={})])
    (span,), _ = spans_of(saved(dumps([record | {"remoteEndpoint": {"serviceName": "mysql"}}])))
    assert span["peer_address"] == "mysql"
    segment = x.skywalking()[0]
    segment["spans"][2] |= {"peer": "db:3306", "tags": [{"key": "db.type", "value": "Mysql"}]}
    span = spans_of(saved(dumps(segment)))[0][2]
    assert (span["peer_system"], span["peer_address"]) == ("mysql", "db:3306")


@pytest.mark.parametrize("as_protobuf", [False, True])
def test_jaegers_link_to_a_parent_that_does_not_wait(as_protobuf, saved):
    spell = x.as_base64 if as_protobuf else str
    marked = x.pairs({"opentracing.ref_type": "follows_from"})
    request = x.otlp(
        STEPS[1:2],
        spell,
        links=[{"traceId": spell(x.TRACE), "spanId": spell("a1" * 8), "attributes": marked}],
    )
    content = x.ParseDict(request, x.TracesData()).SerializeToString() if as_protobuf else dumps(request)
    (span,), _ = spans_of(saved(content))
    assert (span["parent_id"], span["follows_from"], span["links"]) == ("a1" * 8, True, None)


TRICKY = ["/a", "key", '"key":', '{"key":"http.route","value":{"stringValue":"x"}}', "]", "é\\"]
NESTED = {"kvlistValue": {"values": x.pairs({"http.route": "inner", "other": ""})}}
PAIRS = st.tuples(
    st.sampled_from(["http.route", "thread.name", "key", "other"]), st.sampled_from(TRICKY), st.booleans()
)


@settings(max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.lists(PAIRS, max_size=3, unique_by=lambda pair: pair[0]), min_size=1, max_size=3),
    st.booleans(),
)
def test_attributes_are_found_whatever_their_order_and_text(saved, lists, with_nested):
    def pair(key, text, is_reversed):
        return dict([("key", key), ("value", {"stringValue": text})][:: -1 if is_reversed else 1])

    nested = [{"key": "map", "value": NESTED}] * with_nested
    requests = [x.otlp(STEPS[:1], attributes=[*(pair(*each) for each in pairs), *nested]) for pairs in lists]
    spans, _ = spans_of(saved(b"\n".join(map(dumps, requests))))
    maps = [{key: text for key, text, _ in pairs} for pairs in lists]
    assert [(s["route"], s["thread_name"]) for s in spans] == [
        (m.get("http.route"), m.get("thread.name")) for m in maps
    ]


@pytest.mark.parametrize("write", [x.lines, x.protobuf, x.clickhouse])
def test_a_task_keeps_its_delay(write, saved):
    tags = [{"celery.eta": "2026-01-01T00:00:00"}, {"celery.countdown": "0"}, {}]
    spans, _ = spans_of(
        saved(write([step._replace(tags=each) for step, each in zip(STEPS, tags, strict=True)]))
    )
    assert [span["delay"] for span in spans] == ["2026-01-01T00:00:00", "0", None]
