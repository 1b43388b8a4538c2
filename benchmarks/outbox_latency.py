"""The coupon endpoint in its blocking and its outbox form, while Kafka stalls for 4 s again and again.

    python benchmarks/outbox_latency.py                          # about 10 minutes
    python benchmarks/outbox_latency.py --seconds 25 --due 8     # a short look

Three copies of examples/coupon_service take the same calls side by side, under gunicorn and the agent:
the two forms on a Kafka that is stopped with SIGSTOP, and the outbox form on a healthy Kafka. Calls
are made on a schedule and timed from when they were due, so a slow answer hides no later call.
"""

import argparse
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from werkzeug import Request, Response

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import SqlStore
from otel_gap.outbox.status import measure
from tests.outbox.support import SECRET, serving
from tests.servers import free_port, listening, running
from tests.servers.kafka import Kafka
from tests.servers.mariadb import mariadb
from tests.servers.redis import Redis
from tests.support import ROOT, eventually

EXAMPLE = ROOT / "examples" / "coupon_service"
TOPICS = ("coupon-issued", "risk-control")
OTEL_GAP = (sys.executable, "-m", "otel_gap")
CALLS_PER_SECOND = 15
STALL, STALL_EVERY, FIRST_STALL = 4, 20, 2
TIMEOUT = 3  # the caller's patience in the incident


class Service:
    """One copy of the endpoint. In the outbox form, with its own Redis, database, relay and consumer."""

    def __init__(self, stack, folder, name, kafka, sql=None, due=None):
        self.name, self.port, self.traces = name, free_port(), folder / f"{name}.jsonl"
        self.latencies, self.failures, self.settled = [], 0, Counter()
        self._stack, self._folder = stack, folder
        self._environment = os.environ | {
            "OTEL_SERVICE_NAME": "coupon-service",
            "OTEL_GAP_OUTBOX_KAFKA": kafka.bootstrap,
        }
        if sql:
            self._start_outbox_parts(sql, due)
        gunicorn = [sys.executable, "-m", "gunicorn", "--threads", 96, "--bind", f"127.0.0.1:{self.port}"]
        gunicorn += ["--no-control-socket", "with_outbox:app" if sql else "blocking:app"]
        self._server = self._start("server", [*OTEL_GAP, "run", "-o", self.traces, "--", *gunicorn])

    def _start_outbox_parts(self, sql, due):
        redis, database = self._stack.enter_context(Redis()), sql.create_database()
        self.stores = (RedisStore(redis.url), SqlStore(database))
        self._environment |= {
            "OTEL_GAP_OUTBOX_REDIS": redis.url,
            "OTEL_GAP_OUTBOX_SQL": database,
            "COUPON_DUE_SECONDS": str(due),
            "COUPON_SECRET": SECRET,
            "COUPON_CALLBACK": self._stack.enter_context(serving(Request.application(self._pass_on))),
            "COUPON_CONSUMER_SQL": database,
        }
        self._start("relay", [*OTEL_GAP, "outbox", "relay"])
        self._start("consumer", [sys.executable, "consumer.py"])

    def _start(self, part, command):
        log = self._folder / f"{self.name}-{part}.log"
        return self._stack.enter_context(
            running(command, log, lambda: True, cwd=EXAMPLE, env=self._environment)
        )

    def _post(self, path, body=None, headers=None):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()

    def _pass_on(self, request):
        """Between the consumer and the service's callback, to add up the answers."""
        status, body = self._post(
            "/outbox", request.data, {"Authorization": request.headers["Authorization"]}
        )
        if status == 200:
            self.settled.update(json.loads(body))
        return Response(body, status)

    def warm_up(self):
        eventually(lambda: listening(self.port), f"{self.name} to listen")
        assert self._post("/coupons?user=warm-up")[0] == 201
        if hasattr(self, "stores"):
            eventually(lambda: self.backlog() == 0, f"{self.name}'s consumer")
            self.settled.clear()

    def call(self, number, due_at):
        try:
            self.failures += self._post(f"/coupons?user=user-{number}")[0] != 201
        except OSError:
            self.failures += 1
        self.latencies.append(time.monotonic() - due_at)

    def backlog(self):
        status = measure(*self.stores)
        assert not status.failures, status.failures
        return sum(status.backlog.values()) + status.dead_letters

    def stop(self):
        self._server.send_signal(signal.SIGTERM)

    def summary(self):
        self._server.wait(60)
        ordered = sorted(self.latencies)
        return {
            "calls": len(ordered),
            "failed": self.failures,
            "over_3_s": sum(latency > TIMEOUT for latency in ordered),
            "p50_ms": round(ordered[len(ordered) // 2] * 1000, 1),
            "p99_ms": round(ordered[len(ordered) * 99 // 100] * 1000, 1),
            "max_ms": round(ordered[-1] * 1000, 1),
        } | ({"confirmations": self.settled} if self.settled else {})


def sleep_until(moment):
    time.sleep(max(moment - time.monotonic(), 0))


def run_load(services, kafka, seconds):
    """Returns the number of stalls."""
    start, stalls = time.monotonic(), range(FIRST_STALL, seconds - STALL + 1, STALL_EVERY)

    def stall():
        for offset in stalls:
            sleep_until(start + offset)
            with kafka.frozen():
                time.sleep(STALL)

    staller = threading.Thread(target=stall, daemon=True)
    staller.start()
    with ThreadPoolExecutor(256) as callers:
        for number in range(seconds * CALLS_PER_SECOND * len(services)):
            due_at = start + number / (CALLS_PER_SECOND * len(services))
            sleep_until(due_at)
            callers.submit(services[number % len(services)].call, number, due_at)
    staller.join()
    return len(stalls)


def kafka_waits(traces, baseline):
    command = [*OTEL_GAP, "analyze", traces, "--baseline", baseline, "--format", "json"]
    findings = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["findings"]
    shown = ("span", "after", "count", "change")
    return [{key: found[key] for key in shown} for found in findings if found["cause"] == "kafka-wait"]


def start_kafka(stack):
    kafka = stack.enter_context(Kafka())
    for topic in TOPICS:
        kafka.create_topic(topic)
    return kafka


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=int, default=545, help="how long calls are made")
    parser.add_argument("--due", type=float, default=180, help="the outbox's due period, in seconds")
    arguments = parser.parse_args()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outbox-latency-")))
        with ThreadPoolExecutor() as threads:
            stalling, healthy = threads.map(start_kafka, [stack, stack])
        sql = stack.enter_context(mariadb())
        services = blocking, cured, reference = (
            Service(stack, folder, "blocking", stalling),
            Service(stack, folder, "outbox", stalling, sql, arguments.due),
            Service(stack, folder, "outbox_healthy_broker", healthy, sql, arguments.due),
        )
        for service in services:
            service.warm_up()
        stalls = run_load(services, stalling, arguments.seconds)
        # A message whose first attempt was lost counts too, so wait for the relay if need be.
        eventually(lambda: cured.backlog() == 0, "the last confirmations", arguments.due + 60, interval=0.5)
        for service in services:
            service.stop()
        result = {service.name: service.summary() for service in services}
        waits = kafka_waits(cured.traces, blocking.traces)

    slow_calls = [result[service.name]["over_3_s"] for service in (blocking, cured)]
    p99_ratio = result[cured.name]["p99_ms"] / result[reference.name]["p99_ms"]
    share = cured.settled["redis"] / (cured.settled["redis"] + cured.settled["sql"])
    checks = {
        "outlasts_three_due_periods": arguments.seconds > 3 * arguments.due,
        "no_call_failed": not any(service.failures for service in services),
        "blocking_has_300_calls_over_3_s": slow_calls[0] >= 300,
        "outbox_has_150_times_fewer": slow_calls[0] >= max(150 * slow_calls[1], 1),
        "p99_under_twice_healthy": p99_ratio < 2,
        "97_percent_settled_in_redis": share >= 0.97,
        "finding_gone": {wait["change"] for wait in waits} == {"gone"},
    }
    result |= {"stalls": stalls, "p99_ratio": round(p99_ratio, 2), "share_settled_in_redis": round(share, 4)}
    print(json.dumps(result | {"kafka_wait_findings": waits, "checks": checks}, indent=2))
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
