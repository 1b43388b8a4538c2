import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

import otel_gap
from tests.servers import free_port, listening, running
from tests.support import ROOT, eventually

pytestmark = pytest.mark.slow
APP = "tests.agent.live.shop"


def spans_in(export):
    lines = (json.loads(line) for line in export.read_text().splitlines())
    spans = [line["resourceSpans"][0]["scopeSpans"][0]["spans"][0] for line in lines]
    for span in spans:
        span |= {each["key"]: next(iter(each["value"].values())) for each in span["attributes"]}
    return spans


@contextmanager
def served(tmp_path, server):
    """Two slow requests at once under `otel-gap run`. Gives each one's longest gap, and the log."""
    port, export, log = free_port(), tmp_path / "traces.jsonl", tmp_path / "log"
    command = [sys.executable, "-m", "otel_gap", "run", "-o", export, "--", sys.executable, "-m"]
    command += server.format(port=port, app=APP).split()

    def gaps():
        spans = spans_in(export)
        names = {span["spanId"]: span["name"] for span in spans}
        found = [
            span for span in spans if span["name"].startswith("gap ") and "otel_gap.position" not in span
        ]
        found.sort(key=lambda span: int(span["endTimeUnixNano"]) - int(span["startTimeUnixNano"]))
        by_request = {names.get(span["parentSpanId"]): span for span in found}
        return by_request if set(by_request) == {"GET /first", "GET /second"} else None

    with running(command, log, lambda: listening(port), cwd=ROOT) as process:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http:
            with ThreadPoolExecutor() as pool:
                assert [reply.status_code for reply in pool.map(http.get, ["/first", "/second"])] == [200] * 2
            found = eventually(gaps, "both gaps")
        process.send_signal(signal.SIGTERM)
        try:
            process.wait(60)
        except subprocess.TimeoutExpired:
            pytest.fail(log.read_text())
        yield found, log.read_text()


@pytest.mark.parametrize(
    "server",
    [
        "gunicorn -b 127.0.0.1:{port} --workers 2 {app}:wsgi",
        "gunicorn -b 127.0.0.1:{port} --threads 4 {app}:wsgi",
        "gunicorn -b 127.0.0.1:{port} --workers 2 --preload {app}:wsgi",
        "gunicorn -b 127.0.0.1:{port} -k gevent {app}:wsgi",
        "uvicorn --host 127.0.0.1 --port {port} --loop asyncio {app}:asgi",
        "uvicorn --host 127.0.0.1 --port {port} --loop uvloop --workers 2 {app}:asgi",
    ],
)
def test_each_request_gets_its_own_line_and_run_prints_them(tmp_path, server):
    with served(tmp_path, server) as (gaps, log):
        for name, gap in gaps.items():
            assert gap["name"] == "gap sleep"
            assert gap["code.function.name"].rpartition(".")[2].startswith(name.removeprefix("GET /"))
            assert f"shop.py:{gap['code.line.number']}" in log
        assert "otel-gap failed" not in log and "Exception ignored in thread" not in log


def test_a_request_that_waits_for_one_of_gunicorns_threads_is_queued(tmp_path):
    with served(tmp_path, "gunicorn -b 127.0.0.1:{port} -k gthread --threads 1 {app}:wsgi"):
        gaps = otel_gap.analyze(tmp_path / "traces.jsonl").gaps
    (queued,) = gaps[gaps["position"] == "queued"].to_dict("records")
    assert queued["cause"] == "server-queue" and queued["duration_ms"] > 300
