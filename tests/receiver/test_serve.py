"""`otel-gap serve`, as senders and Prometheus meet it."""

import gzip
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import otel_gap
from tests.analysis.builders import waiting_request
from tests.receiver.running import PROTOBUF, certificate_in, export, receiver, request_of, total
from tests.support import INCIDENTS, ROOT, eventually, otel_gap_cli

pytestmark = pytest.mark.slow
JSON = {"Content-Type": "application/json; charset=utf-8"}
GZIP = {"Content-Encoding": "gzip"}
GAPS = "gap_duration_seconds_count"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with receiver(
        tmp_path_factory.mktemp("serve"), "--quiet-after", "200ms", "--max-request", "1"
    ) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


def test_it_listens_on_loopback_and_is_healthy(server):
    assert server.url.startswith("http://127.0.0.1:")
    assert server.get("/healthz").text == "ok\n"


def test_the_incident_in_json_reaches_the_metrics_and_the_report(server):
    lines = (INCIDENTS / "stock-4s.otlp.jsonl").read_text().splitlines()
    groups = [group for line in lines for group in json.loads(line).get("resourceSpans", ())]
    reply = server.post(json.dumps({"resourceSpans": groups}), JSON)
    assert (reply.status_code, reply.headers["Content-Type"], reply.json()) == (200, "application/json", {})
    site = {"job": "coupon-service", "span_name": "POST /coupons"}
    server.wait_for(GAPS, 1, otel_gap_cause="kafka-wait", otel_gap_source="serve", **site)
    assert server.total("gap_duration_seconds_sum", **site) == pytest.approx(4.00304, abs=1e-5)
    assert [server.total("gap_duration_seconds_bucket", le=edge, **site) for edge in "35"] == [0, 1]
    assert server.total("operation_duration_seconds_count", **site) == 1
    assert "POST /coupons" in server.get("/").text
    (finding,) = server.get("/api/findings?service=coupon-service").json()["findings"]
    (gap,) = server.get(f"/api/traces/{finding['examples'][0].upper()}").json()["gaps"]
    assert (gap["cause"], gap["finding_id"]) == ("kafka-wait", finding["id"])
    assert server.get("/api/findings?service=coupon").json()["findings"] == []
    assert server.get("/api/traces/abc").json()["state"] == "not-kept"


def test_every_way_in_counts(server):
    odd = 'a "b" \\ \n é'

    def body():
        return request_of(waiting_request(200, service=odd))

    assert server.post(body()).status_code == 200
    assert server.post(gzip.compress(body()), PROTOBUF | GZIP).status_code == 200
    assert server.post(iter([body(), body()])).status_code == 200  # chunked
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        assert export(server, body(), compression=compression) == ExportTraceServiceResponse()
    server.wait_for(GAPS, 6, job=odd)


def test_an_empty_request_is_a_success(server):
    assert [server.post(b"").status_code, server.post("{}", JSON).status_code] == [200, 200]
    assert export(server, b"") == ExportTraceServiceResponse()


def test_a_bad_span_is_rejected_and_the_rest_are_kept(server):
    nameless = [row | {"span_id": ""} for row in waiting_request(200)[:1]]
    reply = server.post(request_of(waiting_request(200, service="partly"), nameless))
    assert ExportTraceServiceResponse.FromString(reply.content).partial_success.rejected_spans == 1
    server.wait_for(GAPS, 1, job="partly")
    assert server.total("serve_spans_total", outcome="rejected") == 1


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"\xff\xff\xff", PROTOBUF, 400, "protobuf"),
        (b"\xff" * 100_000, PROTOBUF, 400, "protobuf"),
        (b"plain", PROTOBUF | GZIP, 400, "gzip"),
        (gzip.compress(bytes(1000))[:-12], PROTOBUF | GZIP, 400, "gzip"),
        (bytes(2 << 20), PROTOBUF, 413, "1 MiB"),
        (gzip.compress(bytes(2 << 20)), PROTOBUF | GZIP, 413, "1 MiB"),
        (b"", {"Content-Type": "text/plain"}, 415, "Content-Type"),
        (b"", PROTOBUF | {"Content-Encoding": "br"}, 415, "Content-Encoding"),
    ],
    ids=["garbage", "much garbage", "not gzip", "cut gzip", "large", "large once inflated", "text", "brotli"],
)
def test_a_bad_request_gets_the_specifications_status(server, body, headers, status, words):
    before = server.total("serve_refused_requests_total")
    reply = server.post(body, headers)
    assert reply.status_code == status
    assert words in Status.FromString(reply.content).message
    assert server.total("serve_refused_requests_total") == before + 1


def test_errors_follow_the_requests_encoding(server):
    reply = server.post('{"resourceSpans": [', JSON)
    assert (reply.status_code, list(reply.json())) == (400, ["message"])
    assert server.get("/v1/traces").status_code == 405
    assert export(server, b"\xff\xff\xff") == grpc.StatusCode.INVALID_ARGUMENT
    for compression in (grpc.Compression.NoCompression, grpc.Compression.Gzip):
        assert export(server, bytes(2 << 20), compression=compression) == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_each_sender_gets_its_own_reply_also_once_the_decoders_have_died(tmp_path):
    def send(bad):
        nameless = [row | {"span_id": ""} for row in waiting_request(200)[:1]]
        body = request_of(*(waiting_request(200) for _ in range(100)), *[nameless] * bad)
        return export(server, body).partial_success.rejected_spans

    with receiver(tmp_path, "--quiet-after", "200ms") as server, ThreadPoolExecutor(4) as senders:
        assert list(senders.map(send, range(12))) == list(range(12))
        pid = server.process.pid
        decoders = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        assert decoders or len(os.sched_getaffinity(0)) == 1
        replies = senders.map(send, range(12))
        for decoder in decoders:
            os.kill(int(decoder), signal.SIGKILL)
        assert list(replies) == list(range(12))
        server.wait_for(GAPS, 2400)


def test_a_full_receiver_asks_for_a_retry_and_sigterm_finishes_all_that_it_took(tmp_path):
    path = tmp_path / "traces.jsonl"
    subprocess.run([sys.executable, ROOT / "benchmarks" / "make_traces.py", "20000", path], check=True)
    with receiver(tmp_path, "--quiet-after", "5m", "--max-memory", "2") as server:
        taken = []
        for line in path.read_bytes().splitlines():
            if (reply := server.post(line, JSON)).status_code != 200:
                break
            taken.append(line)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "2")
        assert export(server, request_of(waiting_request(200))) == grpc.StatusCode.UNAVAILABLE
        assert server.total(GAPS) == 0

        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "last scrape" in server.log.read_text(), "the analysis of what it holds")
        assert server.get("/healthz").status_code == 503
        samples = server.samples()
        assert server.process.wait(60) == 0
    path.write_bytes(b"\n".join(taken))
    analysis = otel_gap.analyze(path)
    assert total(samples, GAPS) == len(analysis.gaps) > 10
    assert total(samples, "gap_duration_seconds_sum") == pytest.approx(analysis.gaps.duration_ms.sum() / 1000)
    assert total(samples, "operation_duration_seconds_count") == analysis.endpoints.calls.sum()
    assert total(samples, "serve_spans_total", outcome="analyzed") == len(analysis.spans)
    assert "kafka-wait" in server.log.read_text()


def test_tls_and_the_token_guard_both_protocols_and_the_pages(tmp_path):
    certificate = tmp_path / "cert.pem"
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    options = (*certificate_in(tmp_path), "--token-file", tmp_path / "token")
    with receiver(tmp_path, *options) as server:
        server.session.verify = str(certificate)
        credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
        assert server.get("/healthz").status_code == 200
        for header, status, reply in [
            ("", 401, grpc.StatusCode.UNAUTHENTICATED),
            ("Bearer s3cre", 401, grpc.StatusCode.UNAUTHENTICATED),
            ("Bearer s3cret", 200, ExportTraceServiceResponse()),
        ]:
            server.session.headers["Authorization"] = header
            assert [
                server.post(b"").status_code,
                server.get("/metrics").status_code,
                server.get("/").status_code,
            ] == [status] * 3
            assert export(server, b"", credentials, metadata=[("authorization", header)]) == reply
        assert export(server, b"") == grpc.StatusCode.UNAVAILABLE  # in plain text


def test_what_stops_it_from_starting_is_said_in_one_line(server, tmp_path):
    (tmp_path / "empty").touch()
    for options, words in [
        (["--http-port", server.url.rpartition(":")[2]], "--http-port"),
        (["--grpc-port", server.grpc.rpartition(":")[2]], "--grpc-port"),
        (["--token-file", tmp_path / "empty"], "not empty"),
        (["--tls-cert", tmp_path / "empty", "--tls-key", tmp_path / "empty"], "PEM"),
    ]:
        result = otel_gap_cli("serve", "--http-port", "0", "--grpc-port", "0", *options)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
        assert words in result.stderr
