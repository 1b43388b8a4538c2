"""From a running service to a firing alert, with nothing stood in for but the broker."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path

import pytest
import requests
import yaml

import otel_gap
from otel_gap.alerts import write_alerts
from otel_gap.alerts.choices import Translation
from otel_gap.demo.broker import TOPIC_AUTHORIZATION_FAILED, EmbeddedBroker
from tests.receiver.running import receiver
from tests.servers import free_port, program, running
from tests.servers.collector import collector
from tests.servers.java_agent import java_agent
from tests.servers.prometheus import prometheus, prometheus_3
from tests.support import INCIDENTS, eventually

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent


def telemetry(service, endpoint):
    return {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")} | {
        "OTEL_SERVICE_NAME": service,
        "OTEL_RESOURCE_ATTRIBUTES": "service.namespace=prod,team=payments",
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_METRIC_EXPORT_INTERVAL": "1000",
        "OTEL_BSP_SCHEDULE_DELAY": "100",
    }


@contextmanager
def coupon_app(folder, service, endpoint, broker, *flags):
    launcher = Path(sys.executable).with_name("opentelemetry-instrument")
    command = [launcher, *flags, sys.executable, HERE / "coupon_app.py", broker.bootstrap]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
    with subprocess.Popen(command, env=telemetry(service, endpoint), **options) as app:
        try:
            assert app.stdout.readline() == "ready\n"
            yield lambda request: print(request, file=app.stdin, flush=True)
        finally:
            app.kill()


def kinds(server):
    """The alerts that fire or are pending, each as often as it does."""
    return sorted(
        alert["labels"]["alertname"].split("_")[0].removeprefix("OtelGap") for alert in server.alerts()
    )


def expect(server, *expected):
    try:
        eventually(lambda: kinds(server) == sorted(expected), f"{expected} at {server.url}", interval=0.2)
    finally:
        assert kinds(server) == sorted(expected)
    assert [(rule["name"], rule.get("lastError")) for rule in server.rules() if rule["health"] != "ok"] == []


def expect_one_of(server, *symptoms):
    """Whichever metric arrives first raises the incident's alert."""
    eventually(lambda: kinds(server), f"one of {symptoms} at {server.url}", interval=0.2)
    expect(server, *set(kinds(server)[:1]).intersection(symptoms))


def assert_nothing_has_fired(server, by):
    def evaluated():
        return datetime.fromisoformat(server.rules()[0]["lastEvaluation"]).timestamp() > by

    eventually(evaluated, "an evaluation that saw all the data", interval=0.2)
    expect(server)
    assert server.query('count_over_time(ALERTS{alertstate="firing"}[1h])') == []


@pytest.fixture
def world(tmp_path):
    """One Collector, which feeds `serve`, a file, and a Prometheus by each documented route."""
    analysis, newest, exported = (
        otel_gap.analyze(INCIDENTS / "stock-4s.otlp.jsonl"),
        prometheus_3(),
        free_port(),
    )
    with ExitStack() as stack:
        routes = {}

        def start(route, *flags, translation=Translation.UNDERSCORES_WITH_SUFFIXES, **options):
            folder = tmp_path / route
            write_alerts(analysis, folder / "alerts", translation=translation, outbox=True)
            dashboard = write_alerts(
                None, folder, format="grafana", translation=translation, outbox=True
            ).files[2]
            server = routes[route] = stack.enter_context(prometheus(folder, *flags, **options))
            server.panels = json.loads(dashboard.read_text())["panels"]
            return server.url

        serve = stack.enter_context(receiver(tmp_path, "--quiet-after", "1s"))
        targets = {"otel-collector": [f"127.0.0.1:{exported}"], "otel-gap-serve": [serve.target]}
        start("scrape", targets=targets)
        start("scrape by version 3", targets=targets, binary=newest)
        pushed = start("remote write", "--web.enable-remote-write-receiver")
        exporters = {}
        for strategy in Translation:
            settings = {"otlp": {"translation_strategy": strategy.value}}
            url = start(
                strategy, "--web.enable-otlp-receiver", binary=newest, translation=strategy, settings=settings
            )
            exporters[f"otlp_http/{strategy}"] = {"endpoint": f"{url}/api/v1/otlp"}
        pipeline = {"exporters": ["prometheus", "prometheus_remote_write", *exporters]}
        fan_out = tmp_path / "fan-out.yaml"
        fan_out.write_text(
            yaml.safe_dump({"exporters": exporters, "service": {"pipelines": {"metrics": pipeline}}})
        )

        backend = stack.enter_context(collector(["export-files.yaml"], tmp_path))
        variables = {
            "BACKEND_URL": backend.http,
            "SERVE_GRPC": serve.grpc,
            "METRICS_LISTEN": f"127.0.0.1:{exported}",
            "REMOTE_WRITE_URL": f"{pushed}/api/v1/write",
        }
        setups = ["tee.yaml", "metrics-scrape.yaml", "metrics-remote-write.yaml", fan_out]
        yield stack.enter_context(collector(setups, tmp_path, **variables)).http, routes, backend


def test_a_delayed_ack_and_a_stall_fire_and_healthy_traffic_does_not(world, tmp_path):
    endpoint, routes, backend = world
    with ExitStack() as stack:
        broker = stack.enter_context(EmbeddedBroker())
        broker.create_topic("coupon-issued", 1)
        relay = [sys.executable, "-m", "otel_gap", "outbox", "relay", "--kafka", broker.bootstrap]
        stack.enter_context(
            running(
                relay, tmp_path / "relay.log", lambda: True, env=telemetry("relay", endpoint), cwd=tmp_path
            )
        )
        everything = ("--gap_detect", "all", "--gap_stall_after", "6s")
        coupons = stack.enter_context(coupon_app(tmp_path, "coupon-service", endpoint, broker, *everything))
        default_mode = stack.enter_context(coupon_app(tmp_path, "gift-service", endpoint, broker))

        for _ in range(50):
            coupons("issue")
            default_mode("issue")
        delivered = '{__name__=~"otel_gap.kafka.delivery.duration.*_count"}'
        for server in routes.values():
            eventually(lambda: server.value(delivered) == 100, "the healthy traffic", interval=0.2)  # noqa: B023
        seen_by_serve = 'otel_gap_operation_duration_seconds_count{otel_gap_source="serve"}'
        eventually(
            lambda: routes["scrape"].value(seen_by_serve) == 100, "the receiver's metrics", interval=0.2
        )
        time_of_health = time.time()
        for server in routes.values():
            assert_nothing_has_fired(server, time_of_health)

        broker.delay_next(4)
        coupons("issue")
        for server in routes.values():
            expect_one_of(server, "SlowCall", "KafkaSlowDelivery")
        both = 'otel_gap_gap_duration_seconds_sum{otel_gap_cause="kafka-wait"} > 3'
        eventually(lambda: len(routes["scrape"].query(both)) == 2, "the gap from the agent and the receiver")

        coupons("stall")
        broker.fail_next(TOPIC_AUTHORIZATION_FAILED)
        default_mode("issue")
        for server in routes.values():
            expect(server, "Stall", "KafkaDeliveryFailed")
            summaries = {
                alert["annotations"]["summary"] for alert in server.alerts() if alert["state"] == "firing"
            }
            assert len(summaries) == 2
            assert "A record from prod/gift-service to coupon-issued was not delivered." in summaries
            assert [
                panel["title"] for panel in server.panels if not server.query(panel["targets"][0]["expr"])
            ] == []
    backend.stop()
    top = otel_gap.analyze(tmp_path / "traces").findings.iloc[0]
    assert (top.span, top.cause, top.basis) == ("POST /coupons", "kafka-wait", "measured")


def test_a_hidden_wait_in_java_fires_through_serve(tmp_path):
    port, log = free_port(), tmp_path / "java.log"
    subprocess.run([program("javac"), "-d", tmp_path, HERE / "Checkout.java"], check=True)
    java = [
        program("java"),
        f"-javaagent:{java_agent()}",
        "-XX:TieredStopAtLevel=1",
        "-cp",
        tmp_path,
        "Checkout",
        port,
    ]
    write_alerts(None, tmp_path / "alerts", serve_url="https://gaps.example.com", copy_labels=["team"])
    with (
        receiver(tmp_path, "--quiet-after", "1s", "--label", "team") as serve,
        prometheus(
            tmp_path, "--enable-feature=exemplar-storage", targets={"otel-gap-serve": [serve.target]}
        ) as server,
        running(
            java,
            log,
            lambda: "ready" in log.read_text(),
            env=telemetry("checkout", serve.url) | {"OTEL_METRICS_EXPORTER": "none"},
        ),
    ):
        for _ in range(25):
            requests.get(f"http://127.0.0.1:{port}/checkout", timeout=60).raise_for_status()
        calls = 'otel_gap_operation_duration_seconds_count{span_name="GET /checkout"}'
        eventually(lambda: server.value(calls) == 25, "the healthy traffic", interval=0.2)
        assert_nothing_has_fired(server, time.time())

        requests.get(f"http://127.0.0.1:{port}/checkout?slow", timeout=60).raise_for_status()
        expect(server, "SlowCall")
        (alert,) = server.alerts()
        link = alert["annotations"]["finding_url"].removeprefix("https://gaps.example.com")
        assert link == "/?service=checkout&namespace=prod&environment=&span=GET+%2Fcheckout&cause=unknown"
        (finding, *_) = serve.get(f"/api/findings{link[1:]}").json()["findings"]
        assert finding["id"] in serve.get(link).text
        exemplars = requests.get(
            f"{server.url}/api/v1/query_exemplars",
            {"query": "otel_gap_gap_duration_seconds_bucket"},
            timeout=60,
        )
        assert finding["examples"][0] in exemplars.text
    assert alert["labels"]["team"] == "payments"
    assert (alert["state"], alert["annotations"]["cause"]) == ("firing", "unknown")
    assert (
        alert["annotations"]["summary"]
        == "There was a hidden wait of more than 3 s at GET /checkout in checkout."
    )
