"""The hidden Kafka wait in a Java service, under the OpenTelemetry Java agent and with a real broker."""

import os
import subprocess
from pathlib import Path

import pytest
import requests

import otel_gap
from tests.servers import QUICK_JVM, free_port, program, running
from tests.servers.java_agent import java_agent
from tests.servers.kafka import kafka_libraries, shared_kafka
from tests.support import eventually

pytestmark = pytest.mark.slow

TELEMETRY = {
    "OTEL_SERVICE_NAME": "orders",
    "OTEL_TRACES_EXPORTER": "experimental-otlp/stdout",
    "OTEL_METRICS_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_BSP_SCHEDULE_DELAY": "100",
}


def test_send_and_get_against_a_slow_broker_is_a_kafka_wait(tmp_path):
    kafka, port, log = shared_kafka(), free_port(), tmp_path / "orders.log"
    topic = kafka.create_topic()
    jars = [next(kafka_libraries().glob(f"{name}-*.jar")) for name in ("kafka-clients", "slf4j-api")]
    classes = os.pathsep.join(map(str, [tmp_path, *jars]))
    source = Path(__file__).with_name("Orders.java")
    subprocess.run([program("javac"), "-cp", classes, "-d", tmp_path, source], check=True)
    java = [program("java"), *QUICK_JVM, f"-javaagent:{java_agent()}", "-cp", classes]
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | TELEMETRY

    def exported():
        return [
            line for line in log.read_text().splitlines(True) if line.startswith("{") and line.endswith("\n")
        ]

    command = [*java, "Orders", port, kafka.proxy.bootstrap, topic]
    with running(command, log, lambda: "orders is ready" in log.read_text(), env=env):
        kafka.proxy.delay_next_ack(1.5)
        requests.get(f"http://127.0.0.1:{port}/wait", timeout=60).raise_for_status()
        kafka.proxy.delay_next_ack(3)
        requests.get(f"http://127.0.0.1:{port}/forget", timeout=60).raise_for_status()
        eventually(lambda: "".join(exported()).count('"traceId"') >= 5, "both requests and all three sends")
    (tmp_path / "traces.jsonl").write_text("".join(exported()))

    findings = otel_gap.analyze(tmp_path / "traces.jsonl")._result.findings
    (wait,) = (finding for finding in findings if finding.cause == "kafka-wait")
    assert (wait.span, wait.position, wait.basis) == ("GET /wait", "inside", "inferred")
    assert topic.split("-")[0] in wait.within
    assert wait.total_ms >= 1400
    assert "Callback" in wait.advice
