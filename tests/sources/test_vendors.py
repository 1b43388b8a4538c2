"""Vendors' formats. The files in data/ were written by their real programs; see programs/."""

import csv
import json
import re

import pytest

import otel_gap
from otel_gap.errors import InputError
from otel_gap.span_table import Kind
from tests.sources import vendor_exports as v
from tests.sources.exports import dumps, spans_of
from tests.sources.test_logs import LOGS
from tests.sources.vendor_exports import DATA, ROWS, one_a_line
from tests.support import corpus


def file(name):
    return lambda: (DATA / name).read_bytes()


def elastic_documents():
    return [v.nested(v.elastic_fields(row)) for row in ROWS]


def grafana_fields(columns):
    return {"fields": [{"name": name, "values": values} for name, values in columns.items()]}


def grafana_with_tags_as_text():
    columns = v.grafana_columns()
    return grafana_fields(columns | {"tags": list(map(json.dumps, columns["tags"]))})


FORMS = {
    "otlp": v.otlp,
    **{name: file(name) for name in LOGS},
    "x-ray api": v.xray_reply,
    "x-ray console": lambda: v.xray_reply(spell=dict),
    "x-ray documents": lambda: one_a_line(v.xray_segments()),
    "elastic search": lambda: v.search_reply(elastic_documents()),
    "elastic hits": lambda: one_a_line(v.search_reply(elastic_documents())["hits"]["hits"]),
    "elastic documents with dots": lambda: one_a_line(map(v.elastic_fields, ROWS)),
    "elastic in kibana": lambda: {"rawResponse": {"hits": {"hits": list(map(v.kibana_hit, ROWS))}}},
    "elastic otel": lambda: {"responses": [v.search_reply(map(v.elastic_otel, ROWS))]},
    "datadog lambda": file("datadog-lambda.log"),
    "datadog agent": v.datadog_chunks,
    "datadog numbers as text": lambda: re.sub(rb'(?<=": )\d+', rb'"\g<0>"', dumps(v.datadog_chunks())),
    "datadog children first": lambda: [chunk[::-1] for chunk in v.datadog_chunks()],
    "datadog spans": lambda: one_a_line(span for chunk in v.datadog_chunks() for span in chunk),
    "datadog search": v.datadog_search,
    "datadog trace api": v.datadog_trace_reply,
    "datadog download": v.datadog_download,
    "sentry events": lambda: one_a_line(v.sentry_events()),
    "sentry api": lambda: list(map(v.sentry_api_event, v.sentry_events())),
    "sentry spans": file("sentry-spans.envelope"),
    "jaeger in opensearch": file("jaeger-opensearch-lists.json"),
    "jaeger in opensearch, tags as fields": file("jaeger-opensearch-fields.json"),
    "jaeger in documents": lambda: one_a_line(
        hit["_source"] for hit in v.documents("jaeger-opensearch-fields.json")[0]["hits"]["hits"]
    ),
    "grafana api": v.grafana_reply,
    "grafana query inspector": lambda: {"request": {"url": "api/ds/query"}, "response": v.grafana_reply()},
    "grafana panel data": lambda: {"state": "Done", "series": [grafana_fields(v.grafana_columns())]},
    "grafana tags as text": grafana_with_tags_as_text,
}
GAPS = [
    ("checkout", "between", "unknown", 340),
    ("checkout", "handoff", "broker-queue", 2088),
    ("checkout", "leading", "transit", 250),
    ("checkout", "trailing", "kafka-wait", 1088),
]


def content(made):
    return made if isinstance(made, bytes) else dumps(made, indent=1)


@pytest.fixture
def read(saved):
    def read(made):
        spans, warnings = spans_of(saved(content(made)))
        return sorted(spans, key=lambda span: span["span_id"]), warnings

    return read


@pytest.mark.parametrize("form", FORMS)
def test_one_trace_has_the_same_gaps_in_every_format(form, saved):
    analysis = otel_gap.analyze(saved(content(FORMS[form]())))
    gaps = [(g.service, g.position, g.cause, round(g.duration_ms, 3)) for g in analysis.gaps.itertuples()]
    assert (sorted(gaps), analysis.warnings) == (GAPS, [])


@pytest.mark.parametrize("form", FORMS)
def test_one_trace_has_the_same_columns_in_every_format(form, read):
    columns = ["span_id", "parent_id", "kind", "error", "service", "start_ns", "peer_system", "peer_address"]
    columns += (
        ["destination"] if form.startswith("x-ray") else ["destination", "name", "environment", "route"]
    )

    def cells(made):
        return [{key: span[key] for key in columns} for span in read(made)[0]]

    expected, found = cells(v.otlp()), cells(FORMS[form]())
    if form.startswith("elastic") and form != "elastic otel":  # whose transactions do not name the system
        expected[-1]["peer_system"] = None
    assert found == expected


def test_every_further_corpus_export_has_its_counts():
    with corpus("MORE-SOURCES.tsv").open() as listing:
        files = [row for row in csv.DictReader(listing, delimiter="\t") if row["traces"] != "-"]
    assert len(files) > 10
    for each in files:
        spans, warnings = spans_of(corpus(each["file"]))
        found = len(spans), len({span["trace_id"] for span in spans}), warnings
        assert found == (int(each["span_records"]), int(each["traces"]), []), each["file"]


@pytest.mark.parametrize("name", ["sentry-transactions.envelope", "xray-daemon.jsonl"])
def test_what_an_sdk_sends_is_read_among_its_headers_and_errors(name):
    analysis = otel_gap.analyze(DATA / name)  # these SDKs have no links, so there is no handoff
    gaps = [(g.service, g.position, g.cause, g.duration_ms) for g in analysis.gaps.itertuples()]
    assert (sorted(gaps), analysis.warnings) == ([gap for gap in GAPS if "handoff" not in gap], [])


@pytest.mark.parametrize(
    ("form", "good", "bad"),
    [
        ("x-ray console", b'"start_time": 1772366400.01', b'"start_time": "soon"'),
        ("elastic search", b'"us": 1772366400010000', b'"us": "soon"'),
        ("datadog agent", b'"start": 1772366400010000000', b'"start": "soon"'),
        ("sentry events", b'"2026-03-01T12:00:00.010000Z"', b'"soon"'),
        ("grafana api", b"1772366400010.0", b'"soon"'),
        ("go-stdouttrace.log", b'"2026-03-01T13:00:00.01+01:00"', b'"soon"'),
    ],
)
def test_a_bad_span_costs_only_itself(form, good, bad, read):
    spans, (warning,) = read(content(FORMS[form]()).replace(good, bad))
    assert len(spans) == 6
    assert "skipped 1 bad record" in warning


@pytest.mark.parametrize(
    ("form", "field"),
    [
        ("datadog agent", b'"component": "java-kafka"'),
        ("datadog agent", b'"component": "celery"'),
        ("sentry events", b'"sentry.origin": "auto.queue.celery"'),
    ],
)
def test_nothing_waits_after_a_vendors_send_that_ends_when_it_is_done(form, field, saved):
    text = content(FORMS[form]()).replace(b'"origin": "manual", ', b"")
    gaps = otel_gap.analyze(saved(text.replace(b'"messaging.system"', field + b', "messaging.system"'))).gaps
    assert list(gaps[gaps.position == "trailing"].cause) == ["unknown"]


def test_an_inferred_x_ray_segment_has_no_gap(saved):
    segments = v.xray_segments()[:1]
    call = segments[0]["subsegments"][1]
    inferred = {key: call[key] for key in ("trace_id", "start_time", "end_time")}
    segments.append(inferred | {"id": "f" * 16, "name": "bank", "parent_id": call["id"], "inferred": True})
    gaps = otel_gap.analyze(saved(one_a_line(segments))).gaps
    assert sorted(gaps.duration_ms) == [340, 1088]


def test_x_ray_documents_sent_in_pieces_are_joined(read):
    whole = v.xray_segments()[0]
    ended = {key: value for key, value in whole.items() if key != "subsegments"}
    begun = {key: value for key, value in ended.items() if key != "end_time"} | {"in_progress": True}
    assert read(one_a_line([begun, *whole["subsegments"], ended])) == read(whole)
    assert [span["end_ns"] for span in read(begun)[0]] == [None]


def test_a_4xx_is_the_callers_error_only(read):
    segments = json.loads(json.dumps(v.xray_segments()).replace('"fault"', '"error"'))
    events = json.loads(json.dumps(v.sentry_events()).replace("internal_error", "not_found"))
    for made in (segments, events):
        assert [span["kind"] for span in read(made)[0] if span["error"]] == [Kind.CLIENT]


def test_lambda_does_not_wait_for_an_invocation_that_it_queues(read):
    segment = v.xray_segments()[1] | {"origin": "AWS::Lambda", "http": {"response": {"status": 202}}}
    span = read(segment)[0][0]
    assert (span["name"], span["kind"], span["follows_from"]) == ("Lambda.Invoke", Kind.CONSUMER, True)


def test_elastic_errors_and_unsampled_transactions_are_no_spans(read):
    error = {"trace": {"id": ROWS[0].trace}, "transaction": {"id": ROWS[0].span}, "error": {"id": "e1"}}
    unsampled = v.nested(v.elastic_fields(ROWS[0]) | {"trace.id": "f" * 32, "transaction.sampled": False})
    spans, (warning,) = read(v.search_reply([error, unsampled, *elastic_documents()]))
    assert len(spans) == 7
    assert "not sampled" in warning


def test_the_agents_attributes_are_known_in_elastics_labels(read):
    labels = {"labels.otel_gap_cause": "sleep", "numeric_labels.code_line_number": 12.0}
    (span,), _ = read(v.elastic_fields(ROWS[4]) | labels)
    assert dict(span["details"]) == {"otel_gap.cause": "sleep", "code.line.number": "12"}


@pytest.mark.parametrize(
    ("made", "words"),
    [
        (lambda: v.search_reply(elastic_documents(), total=4000), "more hits than this reply holds"),
        (lambda: v.elastic_fields(ROWS[0]) | {"transaction.span_count.dropped": 3}, "dropped spans"),
        (lambda: v.xray_reply()["Traces"][0] | {"LimitExceeded": True}, "size limit"),
        (lambda: v.datadog_download() | {"is_truncated": True}, "size limit"),
        (lambda: (event := v.sentry_events()[1]) | {"spans": event["spans"] * 1000}, "1,000 spans"),
    ],
)
def test_an_export_that_says_it_is_incomplete_gets_a_warning(made, words, read):
    (warning,) = read(made())[1]
    assert words in warning


def test_old_datadog_tracers_have_only_types_and_a_service_for_each_integration(read):
    names = {1: ("checkout", "web"), 2: ("postgres", "sql"), 3: ("requests", "http"), 4: ("payments", "web")}
    names |= {5: ("payments", "web"), 6: ("kafka", "queue")}
    spans = [span for chunk in v.datadog_chunks()[:2] for span in chunk]
    for span in spans:
        service, category = names[span["span_id"] % 16]
        span.update(meta={}, service=service, type=category, name=span["name"].replace("ucer", "uce"))
    expected = [(span["service"], span["kind"]) for span in read(v.otlp())[0][:6]]
    assert [(span["service"], span["kind"]) for span in read(spans)[0]] == expected


def test_datadog_snapshots_that_all_have_trace_id_0_stay_apart(read):
    chunks = [[span | {"trace_id": 0} for span in chunk] for chunk in v.datadog_chunks()]
    assert {span["trace_id"] for span in read(chunks)[0]} == {row.trace[:16] + "0" * 16 for row in ROWS}


def test_a_sentry_service_is_the_best_name_that_the_event_has(read):
    event = v.sentry_events()[2]
    for more, service in (
        ({"contexts": event["contexts"] | {"otel": {"resource": {"service.name": "post"}}}}, "post"),
        ({}, "mailer"),
        ({"release": "5c1f3e9", "project": 42}, "project 42"),
        ({"release": "5c1f3e9"}, "mailer-1"),
    ):
        assert [span["service"] for span in read(event | more)[0]] == [service]


def test_a_grafana_frame_of_search_results_is_named_as_that(read):
    with pytest.raises(InputError, match="open a trace, and save its frame"):
        read(v.grafana_frame({"traceID": [ROWS[0].trace], "traceName": ["POST /orders"]}))


def test_grafanas_snapshot_is_read_after_its_comments(read):
    comments = b'//  Frame[0] {\n//      "custom": {}\n//  }\n//  | {"traceId":"4bf92f... |\n'
    assert read(comments + content(v.grafana_reply())) == read(v.grafana_reply())


def test_a_page_of_datadogs_search_says_if_more_follow(read):
    whole, _ = read(v.datadog_search())
    assert read(v.datadog_search() | {"meta": {"page": None}}) == (whole, [])
    spans, (warning,) = read(v.datadog_search() | {"meta": {"page": {"after": "eyJhZnRlciI"}}})
    assert (spans, "further pages" in warning) == (whole, True)
