import json
import os
import signal
import subprocess
import sys

import pytest

from otel_gap.demo.broker import EmbeddedBroker
from tests.support import otel_gap_cli

pytestmark = pytest.mark.slow

PRELUDE = """
import os, signal, sys, time
from opentelemetry import trace
tracer = trace.get_tracer("app")
"""


def script(tmp_path, body):
    path = tmp_path / "shop.py"
    path.write_text(PRELUDE + body)
    return path


def span_names(path):
    requests = [json.loads(line) for line in path.read_text().splitlines()]
    return [request["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["name"] for request in requests]


def test_the_findings_and_the_programs_exit_code_come_out(tmp_path):
    with EmbeddedBroker() as broker:
        broker.create_topic("orders")
        broker.delay_next(1)
        body = f"""
from kafka import KafkaProducer
producer = KafkaProducer(**{broker.client_config})
producer.partitions_for("orders")
with tracer.start_as_current_span("checkout", attributes={{"odd": "\\udcff", "nan": float("nan")}}):
    producer.send("orders", b"x").get(30)
print("arguments", sys.argv[1:])
sys.exit(7)
"""
        result = otel_gap_cli("run", "--", sys.executable, script(tmp_path, body), "-o", "--help")
    assert (result.returncode, result.stderr) == (7, "")
    assert result.stdout.startswith("arguments ['-o', '--help']\n")
    for expected in ("checkout", "kafka-wait", "measured", "shop.py"):
        assert expected in result.stdout


def test_forked_workers_and_a_second_provider_lose_no_span(tmp_path):
    body = """
from opentelemetry.sdk.trace import TracerProvider
for _ in range(3):
    if os.fork() == 0:
        for _ in range(200):
            tracer.start_span("work").end()
        os._exit(0)
for _ in range(3):
    os.wait()
TracerProvider().get_tracer("own").start_span("own").end()
"""
    traces = tmp_path / "traces.jsonl"
    otel_gap_cli("run", "-o", traces, "--gap_detect", "kafka", sys.executable, script(tmp_path, body))
    assert span_names(traces) == ["work"] * 600 + ["own"]


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_the_program_gets_a_signal_once_and_its_spans_are_still_analysed(tmp_path, send, number):
    body = f"""
with tracer.start_as_current_span("job"):
    tracer.start_span("first").end()
    time.sleep(0.3)
def count(*_):
    print("signalled", flush=True)
signal.signal({number}, count)
print("ready", flush=True)
sys.stdin.read()
signal.signal({number}, signal.SIG_DFL)
os.kill(os.getpid(), {number})
"""
    command = [sys.executable, "-m", "otel_gap", "run", sys.executable, script(tmp_path, body)]
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job ignores SIGINT
    ) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, number)
        assert process.stdout.readline() == "signalled\n"
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.5)  # time for a second one to arrive
        rest, _ = process.communicate(timeout=60)
    assert process.returncode == 128 + number
    assert "signalled" not in rest
    assert "job" in rest


def test_a_child_that_gets_only_the_path_starts_quietly(tmp_path):
    body = """
import subprocess
silent = {f"OTEL_{kind}_EXPORTER": "none" for kind in ("TRACES", "METRICS", "LOGS")}
subprocess.run([sys.executable, "-c", ""], env={"PYTHONPATH": os.environ["PYTHONPATH"], **silent})
tracer.start_span("work").end()
"""
    result = otel_gap_cli("run", sys.executable, script(tmp_path, body))
    assert result.returncode == 0
    assert "sitecustomize" not in result.stderr


def test_a_program_without_spans_is_told_so():
    result = otel_gap_cli("run", sys.executable, "-c", "pass")
    assert result.returncode == 0
    assert "no span" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("-o", "shop.py", "no-such-program"),
        ("-o", "shop.py", "--gap_min", "soon", sys.executable),
        ("-o", "shop.py", sys.executable, "shop.py"),
        ("-o", "missing/traces.jsonl", sys.executable, "shop.py"),
    ],
)
def test_bad_usage_gets_one_line_and_loses_nothing(tmp_path, arguments):
    path = script(tmp_path, "")
    result = otel_gap_cli("run", *arguments, cwd=tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert path.read_text() == PRELUDE


def test_a_long_argument_is_no_obstacle_to_writing_over_an_earlier_output(tmp_path):
    (tmp_path / "out").touch()
    done = otel_gap_cli("run", "-o", tmp_path / "out", "--", sys.executable, "-c", "#" * 300)
    assert done.returncode == 0, done.stderr
