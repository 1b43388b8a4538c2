"""collectors/write-back.yaml: from a Java service, through a Collector and `serve`, into Jaeger."""

import subprocess
from contextlib import ExitStack

import pytest
import requests

from otel_gap.demo.broker import EmbeddedBroker
from tests.analysis.builders import waiting_request
from tests.collectors.test_whole_way import telemetry
from tests.examples.conftest import java_downloads  # noqa: F401
from tests.receiver.running import PROTOBUF, receiver, request_of
from tests.servers import QUICK_JVM, free_port, listening, program, running
from tests.servers.collector import collector
from tests.servers.jaeger import jaeger_2
from tests.servers.java_agent import java_agent
from tests.servers.postgres import postgres
from tests.support import ROOT, eventually

pytestmark = pytest.mark.slow
EXAMPLE = ROOT / "examples" / "java"


@pytest.fixture(scope="module")
def coupons(tmp_path_factory, java_downloads):  # noqa: F811
    """The port that the Java service exports to, and a function that issues a coupon whose ack takes 2 s."""
    folder, port, otlp_port = tmp_path_factory.mktemp("java"), free_port(), free_port()
    classes = f"{folder}:{EXAMPLE}/target/lib/*"
    subprocess.run([program("javac"), "-cp", classes, "-d", folder, EXAMPLE / "Coupons.java"], check=True)
    java = [program("java"), *QUICK_JVM, f"-javaagent:{java_agent()}", "-cp", classes, "Coupons", port]
    environment = telemetry("coupons", f"http://127.0.0.1:{otlp_port}") | {"OTEL_METRICS_EXPORTER": "none"}
    with EmbeddedBroker() as broker:
        broker.create_topic("coupon-issued")

        def issue():
            broker.delay_next(2)
            requests.post(f"http://127.0.0.1:{port}/coupons?user=7", timeout=60).raise_for_status()

        environment["KAFKA"] = broker.bootstrap
        with running(java, folder / "log", lambda: listening(port), env=environment):
            yield otlp_port, issue


def waits(server, service):
    findings = server.get(f"/api/findings?since=1h&service={service}").json()["findings"]
    return [finding for finding in findings if finding["cause"] == "kafka-wait"]


@pytest.mark.parametrize("receivers", [1, 2], ids=["SQLite", "PostgreSQL with two receivers"])
def test_the_gap_is_named_in_jaeger_and_its_finding_survives_a_kill(coupons, tmp_path, receivers):
    port, issue = coupons
    with ExitStack() as stack:
        jaeger, send_to_jaeger = stack.enter_context(jaeger_2(tmp_path))
        store = stack.enter_context(postgres()).create_database() if receivers > 1 else tmp_path / "gaps.db"
        options = ("--quiet-after", "2s", "--store", store, "--export-to", f"http://127.0.0.1:{port}")
        options += ("--trace-url", f"{jaeger}/api/traces/{{trace_id}}")
        servers = [stack.enter_context(receiver(tmp_path, *options)) for _ in range(receivers)]
        variables = {
            "OTLP_HTTP_LISTEN": f"127.0.0.1:{port}",
            "BACKEND_URL": send_to_jaeger.args[0].removesuffix("/v1/traces"),
            "RECEIVERS": f"[{', '.join(server.grpc for server in servers)}]",
        }
        url = stack.enter_context(collector(["write-back.yaml"], tmp_path, **variables)).http

        issue()
        others = request_of(*(waiting_request(200) for _ in range(40)))
        requests.post(f"{url}/v1/traces", others, headers=PROTOBUF, timeout=60).raise_for_status()
        eventually(lambda: waits(servers[0], "coupons"), "the finding", interval=0.5)
        (finding,) = waits(servers[0], "coupons")
        trace_path = f"/api/traces/{finding['examples'][0]}"
        link = servers[0].get(trace_path).json()["url"]
        eventually(lambda: "gap kafka-wait" in requests.get(link, timeout=60).text, "the gap", interval=0.5)
        (trace,) = requests.get(link, timeout=60).json()["data"]
        (gap,) = (span for span in trace["spans"] if span["operationName"] == "gap kafka-wait")
        (parent,) = (span for span in trace["spans"] if span["spanID"] == gap["references"][0]["spanID"])
        assert 1_900_000 < gap["duration"] <= parent["duration"]
        assert trace["processes"][gap["processID"]]["serviceName"] == "coupons"
        assert {"key": "otel_gap.advice", "type": "string", "value": finding["advice"]} in gap["tags"]

        def total(name, **labels):
            return sum(server.total(name, **labels) for server in servers)

        def is_settled():
            gaps = total("gap_duration_seconds_count")
            stored = total("serve_history_spans_total") == total("serve_spans_total", outcome="analyzed")
            return stored and total("serve_spans_total", outcome="own") == gaps > 40

        eventually(is_settled, "every gap to be stored, and to have come back", interval=0.5)
        assert all(server.total("gap_duration_seconds_count", job="shop") for server in servers)
        for server in servers:
            server.process.kill()
            server.process.wait()

        restarted = stack.enter_context(receiver(tmp_path, *options))
        assert waits(restarted, "coupons") == [finding]
        (shop,) = restarted.get("/api/findings?service=shop").json()["findings"]
        assert (finding["count"], shop["count"], shop["calls"]) == (1, 40, 40)
        assert "kafka-wait" in [gap["cause"] for gap in restarted.get(trace_path).json()["gaps"]]
        assert finding["id"] in restarted.get("/").text
