"""The agent on the oldest, a middle and the installed kafka-python."""

import json
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest
import requests

from tests.agent.traced import launcher, run_tests
from tests.servers import free_port, listening, running
from tests.servers.kafka import shared_kafka
from tests.servers.pythons import with_packages
from tests.support import eventually

pytestmark = pytest.mark.slow
OLDER = ("2.0.2", "2.3.3")
HERE = Path(__file__).parent


def environment_with(version):
    return dict(os.environ) if version == "installed" else with_packages(f"kafka-python=={version}")


def test_every_behaviour_holds_on_the_older_clients():
    def run_suite(version, environment):
        check = [sys.executable, "-c", "import kafka; print(kafka.__version__)"]
        assert subprocess.check_output(check, env=environment, text=True).strip() == version
        run_tests(environment, HERE / "kafka_python")

    with ThreadPoolExecutor() as pool:  # the suite mostly sleeps
        list(pool.map(run_suite, OLDER, [environment_with(version) for version in OLDER]))


def printed_spans(log):
    """The complete spans that the console exporter has written among other output."""
    text = log.read_text()
    return [
        json.loads('{"name"' + part.split("\n}\n")[0] + "}")
        for part in text.split('{\n    "name"')[1:]
        if "\n}\n" in part
    ]


@pytest.mark.parametrize("version", [*OLDER, "installed"])
def test_an_unchanged_flask_app_shows_a_late_ack_and_a_quota_on_real_kafka(version, tmp_path):
    kafka = shared_kafka()
    topic, client_id, port, log = kafka.create_topic(), uuid.uuid4().hex, free_port(), tmp_path / "app.log"
    app = (sys.executable, HERE / "coupon_app.py", kafka.proxy.bootstrap, topic, client_id, port)
    command = launcher("--traces_exporter", "console", "--gap_detect", "kafka", *app)
    environment = environment_with(version) | {"OTEL_BSP_SCHEDULE_DELAY": "50"}

    def post(size):
        """How long `get()` took by the app's own clock, and the request's spans by name."""
        trace_id = uuid.uuid4().hex
        headers = {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
        answer = requests.post(f"http://127.0.0.1:{port}/coupons", b"x" * size, headers=headers, timeout=90)

        def finished():
            spans = [span for span in printed_spans(log) if span["context"]["trace_id"] == f"0x{trace_id}"]
            return any(span["name"] == "POST /coupons" for span in spans) and spans

        spans = eventually(finished, "the request's spans")
        assert [span["name"] for span in spans].count(f"{topic} send") == 1
        return answer.json()["get_ms"], {span["name"]: span for span in spans}

    def throttled():
        _, spans = post(50_000)
        wait = spans.get(f"wait {topic}", {}).get("attributes", {})
        return wait.get("otel_gap.kafka.phase") == "throttle" and wait["otel_gap.kafka.throttle_ms"] > 200

    with running(command, log, lambda: listening(port), env=environment):
        post(10)
        kafka.proxy.delay_next_ack(1)
        get_ms, spans = post(10)
        wait = spans[f"wait {topic}"]
        start, end = (datetime.fromisoformat(wait[edge]) for edge in ("start_time", "end_time"))
        assert get_ms > 900
        assert (end - start).total_seconds() * 1000 == pytest.approx(get_ms, rel=0.1)
        assert wait["parent_id"] == spans["POST /coupons"]["context"]["span_id"]
        assert wait["attributes"]["otel_gap.kafka.phase"] == "in-flight"
        assert wait["attributes"]["code.function.name"] == "__main__.issue"

        kafka.limit_producer(client_id, 25_000)
        eventually(throttled, "a wait that is mostly throttle time")
