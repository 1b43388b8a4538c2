"""examples/coupon_service, run as its docstrings say, and the drill."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests

import otel_gap
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import SECRET, rows
from tests.servers import free_port, listening, running
from tests.servers.kafka import shared_kafka
from tests.support import ROOT, eventually

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "coupon_service"
TOPICS = ("coupon-issued", "risk-control")


def test_the_outbox_form_answers_while_kafka_is_frozen_and_the_finding_is_gone(tmp_path):
    kafka, ports = shared_kafka(), {"blocking": free_port(), "with_outbox": free_port()}
    database = f"sqlite:///{tmp_path}/outbox.db"
    environment = os.environ | {
        "OTEL_SERVICE_NAME": "coupon-service",
        "OTEL_GAP_OUTBOX_KAFKA": kafka.proxy.bootstrap,
        "OTEL_GAP_OUTBOX_SQL": database,
        "COUPON_SECRET": SECRET,
        "COUPON_CALLBACK": f"http://127.0.0.1:{ports['with_outbox']}/outbox",
        "COUPON_CONSUMER_SQL": f"sqlite:///{tmp_path}/inbox.db",
    }

    def issue(form, user):
        answer = requests.post(f"http://127.0.0.1:{ports[form]}/coupons", params={"user": user}, timeout=60)
        assert answer.status_code == 201
        return answer.json()["code"]

    for topic in TOPICS:
        kafka.create_topic(topic)
    with ExitStack() as stack:

        def start(name, *arguments):
            command, log = [sys.executable, *arguments], tmp_path / f"{name}.log"
            stack.enter_context(running(command, log, lambda: True, cwd=EXAMPLE, env=environment))

        for form, port in ports.items():
            traced = ["-m", "otel_gap", "run", "--gap_detect=kafka", "-o", tmp_path / f"{form}.jsonl", "--"]
            gunicorn = [sys.executable, "-m", "gunicorn", "--no-control-socket", f"--bind=127.0.0.1:{port}"]
            forking = ["--preload", "--workers=2"] if form == "with_outbox" else []
            start(form, *traced, *gunicorn, *forking, f"{form}:app")
        start("consumer", "consumer.py")
        eventually(lambda: all(map(listening, ports.values())), "gunicorn")

        kafka.proxy.delay_next_ack(0.5)
        issue("blocking", "ann")
        codes = [issue("with_outbox", "bob")]
        with kafka.frozen():
            codes += [issue("with_outbox", "bob") for _ in range(3)]
        eventually(lambda: not rows(SqlStore(database)), "every confirmation")

    printed = [line for line in (tmp_path / "consumer.log").read_text().splitlines() if "bob" in line]
    assert sorted(printed) == sorted(f"{topic}: coupon {code} for bob" for topic in TOPICS for code in codes)
    findings = otel_gap.analyze(tmp_path / "with_outbox.jsonl", baseline=tmp_path / "blocking.jsonl").findings
    waits = findings[(findings.cause == "kafka-wait") & (findings.span == "POST /coupons")]
    assert set(waits.change) == {"gone"}


def test_the_drill_breaks_every_part_and_loses_nothing():
    command = [sys.executable, ROOT / "benchmarks" / "outbox_drill.py", "--messages", "200"]
    # A send or a failover that never ends still fails it. How long they take is for the benchmark.
    command += ["--database", "postgresql", "--slack", "30"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    result = json.loads(run.stdout)
    assert (result["accepted"], result["lost"], result["handled_twice"]) == (200, 0, 0)
    faults = {"producer", "relay", "consumer", "broker", "redis", "failover", "database", "topic", "clock"}
    assert set(result["kills_by_part"]) == faults
    assert result["refused"] >= 2
