"""The set-ups in collectors/, in a real Collector."""

import subprocess

import pytest
import requests

import otel_gap
from otel_gap.alerts import write_alerts
from tests.analysis.builders import client, evidence, server, span, trace, waiting_request
from tests.receiver.running import PROTOBUF, receiver, request_of
from tests.servers.collector import MANIFEST, SETUPS, collector, otelcol
from tests.servers.prometheus import promtool
from tests.support import INCIDENTS, eventually

pytestmark = pytest.mark.slow


def post(running, body, headers=PROTOBUF):
    requests.post(f"{running.http}/v1/traces", body, headers=headers, timeout=60).raise_for_status()


@pytest.mark.parametrize("path", sorted(set(SETUPS.glob("*.yaml")) - {MANIFEST}), ids=lambda path: path.name)
def test_the_collector_validates_it_as_it_stands(path, tmp_path):
    result = subprocess.run(
        [otelcol(), "validate", "--config", path], capture_output=True, env={}, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr


def test_promtool_accepts_the_prometheus_configuration_as_it_stands(tmp_path):
    (tmp_path / "prometheus.yml").write_bytes((SETUPS / "prometheus.yml").read_bytes())
    write_alerts(None, tmp_path / "alerts")
    assert "1 rule files found" in promtool("check", "config", tmp_path / "prometheus.yml")


@pytest.mark.parametrize("file_format", ["json", "proto"])
@pytest.mark.parametrize(
    ("compression", "flags"),
    [("", ()), ("zstd", ()), ("zstd", ("--feature-gates=exporter.file.nativeCompression",))],
    ids=["plain", "zstd", "native zstd"],
)
def test_analyze_reads_each_kind_of_file(tmp_path, file_format, compression, flags):
    source = INCIDENTS / "stock-4s.otlp.jsonl"
    variables = {"FILE_FORMAT": file_format} | ({"FILE_COMPRESSION": compression} if compression else {})
    one_span_a_message = (
        "--set=processors.batch.send_batch_size=1",
        "--set=processors.batch.send_batch_max_size=1",
    )
    with collector(["export-files.yaml"], tmp_path, *flags, *one_span_a_message, **variables) as running:
        for line in source.read_bytes().splitlines():
            post(running, line, {"Content-Type": "application/json"})
        running.stop()
    written, expected = otel_gap.analyze(tmp_path / "traces"), otel_gap.analyze(source)
    assert (len(written.spans), written.warnings) == (7, [])
    assert written.gaps.equals(expected.gaps)


def test_analyze_joins_traces_that_rotation_spread_over_files(tmp_path):
    traces = [waiting_request(200) for _ in range(2500)]
    small = ("--set=exporters.file.rotation.max_megabytes=1", "--set=processors.batch.send_batch_size=333")
    with collector(
        ["export-files.yaml"], tmp_path, *small, "--set=processors.batch.send_batch_max_size=333"
    ) as running:
        for rows in zip(*traces, strict=True):
            post(running, request_of(rows))
        running.stop()
    assert len(list((tmp_path / "traces").iterdir())) > 1
    assert otel_gap.analyze(tmp_path / "traces").findings[["cause", "count"]].values.tolist() == [
        ["kafka-wait", 2500]
    ]


def test_tail_sampling_keeps_gaps_and_stalls_and_drops_the_healthy(tmp_path):
    ours = {"scope": "otel_gap"}
    kept = [
        trace(server("reported", 0, 300, evidence("sleep", 0, 200))),
        trace(span("stall", 0, 5, details={"otel_gap.stall.kind": "deadlock"}, **ours)),
        trace(server("undelivered", 0, 5, span("deliver orders", 1, 300, **ours))),
        waiting_request(4000, name="without the agent"),
    ]
    healthy = [
        trace(server("quick wait", 0, 9, evidence("kafka-wait", 1, 6))),
        trace(server("busy", 0, 300, client("SELECT", 0, 300))),
    ]
    with collector(["export-files.yaml"], tmp_path) as backend:
        options = {"BACKEND_URL": backend.http, "DECISION_WAIT": "1s", "HEALTHY_PERCENT": "0"}
        with collector(["tail-sampling.yaml"], tmp_path, **options) as sampler:
            post(sampler, request_of(*healthy, *kept))
            eventually(lambda: any(path.stat().st_size for path in tmp_path.glob("traces/*")), "a decision")
            sampler.stop()
        backend.stop()
    assert set(otel_gap.analyze(tmp_path / "traces").spans.span_id) == {
        row["span_id"] for rows in kept for row in rows
    }


def test_scale_out_gives_each_receiver_whole_traces(tmp_path):
    traces = [waiting_request(200) for _ in range(200)]
    with (
        receiver(tmp_path, "--quiet-after", "200ms", token="s3cret") as first,
        receiver(tmp_path, "--quiet-after", "200ms", token="s3cret") as second,
        collector(
            ["scale-out.yaml"],
            tmp_path,
            SERVE_GRPC=first.grpc,
            SECOND_SERVE_GRPC=second.grpc,
            OTEL_GAP_TOKEN="s3cret",
        ) as running,
    ):

        def each(name, **labels):
            return [one.total(name, **labels) for one in (first, second)]

        for one in (first, second):
            one.session.headers["Authorization"] = "Bearer s3cret"
        roots, children = zip(*traces, strict=True)
        post(running, request_of(children))
        eventually(lambda: sum(each("serve_spans_total", outcome="accepted")) == 200, "the children")
        post(running, request_of(roots))
        eventually(lambda: sum(each("serve_spans_total", outcome="analyzed")) == 400, "the analysis")
        found = each("gap_duration_seconds_count", otel_gap_cause="kafka-wait")
    assert sum(found) == 200
    assert min(found) > 0
