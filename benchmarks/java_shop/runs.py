"""One run of the cases on one JDK, kept in a folder so that it can be scored again."""

import json
import time
from dataclasses import asdict

import otel_gap
from benchmarks.applications import scoring, traffic
from benchmarks.java_shop.deployment import SOURCES, deployed
from benchmarks.java_shop.labels import SLOW_ACK
from tests.servers.kafka import shared_kafka

_ACK_SECONDS = 0.8


def record(folder, release, variables, cases, options=(), settings="default"):
    """Leaves `traces.jsonl`, `shop.jfr` and each case's request in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "shop.log"
    with deployed(release, variables, log, options) as service, traffic.steady_load(service.port):
        _send(service.port, [case for case in cases if case.cause != "gc"])  # to warm it up
        service.tool("jcmd", "JFR.start", "name=shop", f"settings={settings}")
        requests = _send(service.port, cases)
        service.tool("jcmd", "JFR.stop", "name=shop", f"filename={folder / 'shop.jfr'}")
    spans = [line for line in log.read_bytes().splitlines(True) if line.startswith(b'{"resource')]
    (folder / "traces.jsonl").write_bytes(b"".join(spans))
    (folder / "requests.json").write_text(json.dumps(requests, indent=1))


def _send(port, cases):
    requests = {}
    for case in cases:
        if case.name in SLOW_ACK:
            shared_kafka().proxy.delay_next_ack(_ACK_SECONDS)
        requests[case.name] = asdict(traffic.send_case(port, case))
        if case.name in ("fire-and-forget", "async-sleep", "listener-sleep"):
            time.sleep(_ACK_SECONDS)  # their work goes on after the reply
    return requests


def score(folder, cases, verbose=False, **options):
    """How many of the cases had each result."""
    sent = json.loads((folder / "requests.json").read_text())
    requests = {case: traffic.Request(**sent[case.name]) for case in cases}
    analysis = otel_gap.analyze([folder / "traces.jsonl", folder / "shop.jfr"], **options)
    return scoring.score(folder.name, SOURCES, requests, analysis, verbose)
