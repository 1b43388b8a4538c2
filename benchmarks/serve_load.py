#!/usr/bin/env python3
"""Loads `otel-gap serve` for a while, and sets its rate and totals against `otel-gap analyze`.

The same export is sent again and again with fresh trace ids, as fast as the receiver takes it. Exits with 1
if the rate is under a quarter of analyze's, memory grows by over a tenth, or the totals differ; with --keep,
also if the store leaves under 85% of the rate, or its files grow by over a tenth. Needs Linux.
"""

import argparse
import base64
import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import grpc
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

OTEL_GAP = [sys.executable, "-m", "otel_gap"]
MARK = "feedfacecafe"  # begins every trace id, until a round's number takes its place
SENDERS = 2


def make_export(spans, path):
    maker = Path(__file__).with_name("make_traces.py")
    subprocess.run([sys.executable, maker, str(spans), path], check=True, stdout=subprocess.DEVNULL)
    path.write_bytes(re.sub(rb'(?<="traceId":")\w{12}', MARK.encode(), path.read_bytes()))


def as_protobuf(line):
    def base64_id(match):
        return match[1] + base64.b64encode(bytes.fromhex(match[2].decode()))

    document = json.loads(re.sub(rb'(Id":")(\w+)', base64_id, line))
    return ParseDict(document, ExportTraceServiceRequest()).SerializeToString()


def analyze(path):
    """Its report, and the best of three times."""
    times = []
    for _ in range(3):
        started = time.monotonic()
        output = subprocess.run(
            [*OTEL_GAP, "analyze", path, "--format", "json"], check=True, capture_output=True
        )
        times.append(time.monotonic() - started)
    return json.loads(output.stdout), min(times)


class Sender(threading.local):
    """One connection for each thread."""

    def __init__(self, protocol, http_address, grpc_address):
        self.protocol = protocol
        self.connection = http.client.HTTPConnection(http_address)
        channel = grpc.insecure_channel(grpc_address, [("grpc.enable_http_proxy", 0)])
        self.export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")

    def send(self, body):
        while not self._taken(body):
            time.sleep(0.25)

    def _taken(self, body):
        if self.protocol == "grpc":
            try:
                self.export(body)
            except grpc.RpcError as error:
                if "max-memory" not in error.details():
                    raise
                return False
            return True
        media_type = "application/json" if self.protocol == "json" else "application/x-protobuf"
        self.connection.request("POST", "/v1/traces", body, {"Content-Type": media_type})
        reply = self.connection.getresponse()
        message = reply.read()
        if reply.status not in (200, 503):
            raise RuntimeError(f"{reply.status}: {message}")
        return reply.status == 200


def scrape(address):
    """Each metric's total, also by cause and by outcome."""
    connection = http.client.HTTPConnection(address)
    connection.request("GET", "/metrics")
    totals = Counter()
    for family in text_string_to_metric_families(connection.getresponse().read().decode()):
        for sample in family.samples:
            detail = sample.labels.get("otel_gap_cause") or sample.labels.get("outcome")
            totals[sample.name.removeprefix("otel_gap_"), detail] += sample.value
    return totals


def children(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def cpu_seconds(pid):
    """With its decoding processes."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children(pid)))


def resident_mib(pid):
    """With its decoding processes."""
    own = int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024
    return own + sum(map(resident_mib, children(pid)))


@contextmanager
def serving(*options):
    """The process, and its HTTP and gRPC addresses."""
    command = [*OTEL_GAP, "serve", "--http-port", "0", "--grpc-port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server, *re.findall(r"127\.0\.0\.1:\d+", server.stderr.readline())
        finally:
            server.kill()


def load(bodies, protocol, seconds, keep=None):
    """With a store if `keep` is given. The samples are of memory and of disk, in MiB."""
    with (
        tempfile.TemporaryDirectory() as folder,
        serving(*["--store", f"{folder}/gaps.db", "--keep", keep] * bool(keep)) as (server, *addresses),
    ):
        sender, encode = Sender(protocol, *addresses), str.encode if protocol == "json" else bytes.fromhex
        memory, done = [], threading.Event()

        def watch():
            while not done.wait(1):
                disk = sum(path.stat().st_size for path in Path(folder).iterdir()) / 2**20
                memory.append((resident_mib(server.pid), disk))
                if len(memory) % 15 == 1:
                    scrape(addresses[0])

        threading.Thread(target=watch, daemon=True).start()
        rounds, started, used = 0, time.monotonic(), cpu_seconds(server.pid)
        with ThreadPoolExecutor(SENDERS) as pool:
            while time.monotonic() - started < seconds:
                rounds += 1
                old, new = encode(MARK), encode(f"{rounds:012x}")
                list(pool.map(lambda body: sender.send(body.replace(old, new)), bodies))  # noqa: B023
        done.set()
        server.send_signal(signal.SIGTERM)
        next(line for line in server.stderr if line.startswith("Stopping"))
        elapsed = time.monotonic() - started  # until the last span was analysed
        print(f"{(cpu_seconds(server.pid) - used) / rounds:.2f} s of CPU for each export", file=sys.stderr)
        return rounds, elapsed, memory, scrape(addresses[0])


def totals_agree(totals, report, rounds):
    expected = Counter()
    for finding in report["findings"]:
        expected["gap_duration_seconds_count", finding["cause"]] += rounds * finding["count"]
        expected["gap_duration_seconds_sum", finding["cause"]] += rounds * finding["total_ms"] / 1000
    expected["operation_duration_seconds_count", None] = rounds * sum(e["calls"] for e in report["endpoints"])
    expected["serve_spans_total", "analyzed"] = rounds * report["spans"]
    keys = set(expected) | {key for key in totals if key[0] == "gap_duration_seconds_count"}
    rounding = rounds * len(report["findings"]) * 0.005 / 1000  # the report's milliseconds have two places
    return all(abs(totals[key] - expected[key]) <= rounding * key[0].endswith("_sum") for key in keys)


def second_and_last_quarter(samples):
    quarter = len(samples) // 4
    return median(samples[quarter : 2 * quarter]), median(samples[-quarter:])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--spans", type=int, default=1_000_000, help="in the export")
    parser.add_argument("--protocol", choices=["protobuf", "json", "grpc"], default="protobuf")
    parser.add_argument("--keep", help="then run again with --store and this --keep, such as 1m")
    arguments = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or `analyze` would be slower than once installed

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "traces.jsonl")
        make_export(arguments.spans, path)
        report, analyze_seconds = analyze(path)
        with path.open("rb") as lines:
            bodies = list(lines if arguments.protocol == "json" else map(as_protobuf, lines))
    rounds, seconds, samples, totals = load(bodies, arguments.protocol, arguments.seconds)
    memory = [each for each, _ in samples]
    early, late = second_and_last_quarter(memory)
    result = {
        "protocol": arguments.protocol,
        "seconds": round(seconds),
        "spans": rounds * report["spans"],
        "serve_spans_per_s": round(rounds * report["spans"] / seconds),
        "analyze_spans_per_s": round(report["spans"] / analyze_seconds),
        "rate_ratio": round(rounds * analyze_seconds / seconds, 3),
        "memory_mib": {
            "second_quarter": round(early),
            "last_quarter": round(late),
            "peak": round(max(memory)),
        },
        "memory_ratio": round(late / early, 3),
        "refused_requests": int(totals["serve_refused_requests_total", None]),
        "late_spans": int(totals["serve_spans_total", "late"]),
        "totals_equal": totals_agree(totals, report, rounds),
    }
    passed = result["totals_equal"] and result["rate_ratio"] >= 0.25 and result["memory_ratio"] <= 1.1
    if arguments.keep:
        rounds, seconds, samples, totals = load(bodies, arguments.protocol, arguments.seconds, arguments.keep)
        memory, disk = map(second_and_last_quarter, zip(*samples, strict=True))
        stored = result["with_store"] = {
            "share_of_rate": round(rounds * report["spans"] / seconds / result["serve_spans_per_s"], 3),
            "memory_mib": list(map(round, memory)),
            "disk_mib": [round(each, 1) for each in disk],
            "all_stored": totals["serve_history_spans_total", "stored"] == rounds * report["spans"],
        }
        passed &= stored["all_stored"] and stored["share_of_rate"] >= 0.85
        passed &= all(late <= 1.1 * early for early, late in (memory, disk))
    print(json.dumps(result, indent=2))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
