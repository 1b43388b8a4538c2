"""`--export-to`, `--label` and exemplars: what the receiver hands on."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import otel_gap
from otel_gap.errors import InputError
from otel_gap.receiver import export
from otel_gap.receiver.settings import ExportTarget
from tests.analysis.builders import client, evidence, ns, send, server, table, trace, waiting_request
from tests.receiver.running import pipeline_of, request_of
from tests.support import INCIDENTS, eventually


@contextmanager
def backend(*statuses):
    """Answers with these statuses, and then with 200. Gives its URL and the requests that it got."""
    got, statuses = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            got.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses.pop(0) if statuses else 200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://user:p%40ss@127.0.0.1:{listener.server_port}", got
        finally:
            listener.shutdown()


def receive(pipeline, body, is_json=False):
    pipeline.intake._accept(body, is_json, False)
    pipeline.sweep()


def spans_in(body):
    groups = ExportTraceServiceRequest.FromString(body).resource_spans
    return [span for group in groups for scope in group.scope_spans for span in scope.spans]


def test_a_gap_is_sent_until_it_is_taken_and_is_not_counted_when_it_comes_back(tmp_path):
    plain = waiting_request(4000)
    by_agent = [
        trace(server("POST /orders", 0, 510, send(9, 10), evidence(cause, 10, 510)))
        for cause in ("kafka-wait", "unknown")
    ]
    with backend(503, 429) as (url, got):
        pipeline = pipeline_of(export=ExportTarget.of(url, {"X-Scope-OrgID": "shop"}))
        pipeline.exporter.start()
        receive(pipeline, request_of(plain, *by_agent))
        eventually(lambda: pipeline.exporter.counts["sent"], "the third try")
        path, headers, body = got[-1]
        receive(pipeline, body)
        assert pipeline.exporter.close(30)
    assert (len(got), path, headers["X-Scope-OrgID"]) == (3, "/v1/traces", "shop")
    assert headers["Authorization"] == "Basic dXNlcjpwQHNz"
    (span,) = spans_in(body)
    assert (span.name, span.start_time_unix_nano, span.end_time_unix_nano) == (
        "gap kafka-wait",
        ns(10),
        ns(4010),
    )
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (plain[0]["trace_id"], plain[0]["span_id"])
    assert (pipeline.intake.own_spans, pipeline.analyzed_spans) == (1, 8)

    (tmp_path / "before.pb").write_bytes(request_of(plain))
    (tmp_path / "after.pb").write_bytes(request_of(plain) + body)
    before, after = (otel_gap.analyze(tmp_path / name).findings for name in ("before.pb", "after.pb"))
    assert before.equals(after)


def test_a_gap_under_a_wrong_clock_lies_within_its_parent_as_the_backend_has_it():
    callee = server("GET /stock", 60_001, 60_499, send(60_001, 60_002), service="stock")
    with backend() as (url, got):
        pipeline = pipeline_of(export=ExportTarget.of(url, {}))
        pipeline.exporter.start()
        receive(pipeline, request_of(trace(client("GET", 0, 500, callee))))
        assert pipeline.exporter.close(30)
    (span,) = spans_in(got[0][2])
    assert (span.start_time_unix_nano, span.end_time_unix_nano) == (ns(60_002), ns(60_499))


def test_the_queue_is_bounded_and_a_refusal_is_not_tried_again(monkeypatch):
    monkeypatch.setattr(export, "MAX_WAITING", 3)
    with backend(401) as (url, got):
        pipeline = pipeline_of(export=ExportTarget.of(url, {}))
        pipeline._holding.add(table(*(waiting_request(200) for _ in range(5))).to_batches()[0], now=0)
        pipeline.sweep()
        pipeline.exporter.start()
        pipeline.exporter.close(30)
    assert (len(got), pipeline.exporter.counts) == (1, {"sent": 0, "rejected": 3, "dropped": 2})


def test_the_histograms_carry_chosen_attributes_and_exemplars():
    pipeline = pipeline_of(labels=("team", "cloud.region", "telemetry.sdk.language"))
    slow, slower = waiting_request(3500), waiting_request(4000)
    receive(pipeline, request_of(slow, slower, resource={"team": 'pay "ments"', "service.version": "7"}))
    receive(pipeline, request_of(waiting_request(200), resource={"team": "search", "cloud.region": "eu"}))
    lines = (INCIDENTS / "stock-4s.otlp.jsonl").read_text().splitlines()
    groups = [group for line in lines for group in json.loads(line).get("resourceSpans", ())]
    receive(pipeline, json.dumps({"resourceSpans": groups}).encode(), is_json=True)
    text, _ = pipeline.metrics("application/openmetrics-text;version=1.0.0")
    samples = [
        sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples
    ]
    for name in ("otel_gap_gap_duration_seconds", "otel_gap_operation_duration_seconds"):
        assert {
            tuple(map(sample.labels.get, ("team", "cloud_region", "telemetry_sdk_language"))): sample.value
            for sample in samples
            if sample.name == f"{name}_count"
        } == {('pay "ments"', None, None): 2, ("search", "eu", None): 1, (None, None, "python"): 1}
        (bucket,) = (
            s for s in samples if name in s.name and s.exemplar and "pay" in s.labels.get("team", "")
        )
        assert (bucket.labels["le"], bucket.exemplar.labels["trace_id"]) == ("5", slower[0]["trace_id"])
    assert pipeline.latest.trace(slow[0]["trace_id"]).gaps["version"].to_pylist() == ["7"]
    assert b"trace_id" not in pipeline.metrics("")[0]


@pytest.mark.parametrize("labels", [("job",), ("span.name",), ("a.b", "a_b"), ("1st",), ("team=a",), ("",)])
def test_an_attribute_that_cannot_be_a_label_is_refused(labels):
    with pytest.raises(InputError, match="--label"):
        pipeline_of(labels=labels)
