"""Runs what the README and the manual show."""

import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from otel_gap import conventions
from otel_gap.agent import environment_variables
from otel_gap.cli.main import build_app
from tests.servers.kafka import shared_kafka
from tests.servers.redis import Redis
from tests.sources import exports
from tests.support import INCIDENTS, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*/README.md")]
OURS = re.compile(r"(?:^|\| )((?:otel-gap|opentelemetry-instrument) .*?)(?: +#.*| &.*)?$")
# These run until stopped, take long, or need a server or a process. Their parts' own tests run them.
ONLY_PARSED = re.compile(
    r" demo| serve| outbox | --pid|analyze '?(http|s3)|convert http|gunicorn|indexer\.py|shop\.jfr"
)
APP = """
import time
from opentelemetry import trace
with trace.get_tracer("app").start_as_current_span("GET /", kind=trace.SpanKind.SERVER):
    time.sleep(0.2)
"""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def commands():
    """Each command of ours in a block or in the README's table, with the output shown under it."""
    for page in PAGES:
        if page.name == "tutorial.md":  # tests/examples follows it
            continue
        for language, text in blocks(page):
            is_session = text.startswith("$ ")
            for entry in re.split(r"^\$ ", text, flags=re.MULTILINE) if is_session else text.splitlines():
                line, _, shown = entry.partition("\n")
                if language not in ("python", "text") and (found := OURS.search(line)):
                    yield found[1], shown
    for line in re.findall(r"\| `(otel-gap .*)` \|", PAGES[0].read_text()):
        yield line, ""


def distinct_commands():
    for line, shown in dict.fromkeys(commands()):
        has_launcher = line.startswith(("opentelemetry-instrument", "otel-gap run"))
        yield pytest.param(line, shown, id=line[:70], marks=[pytest.mark.slow] * has_launcher)


def python_examples(page):
    return [text for language, text in blocks(ROOT / "docs" / page) if language == "python"]


@pytest.fixture
def run(tmp_path):
    """Runs a command in a folder that has the files which the examples name."""
    export = INCIDENTS / "stock-4s.otlp.jsonl"
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    (tmp_path / "archive" / "may").mkdir(parents=True)
    (tmp_path / "archive" / "may" / "1.jsonl.gz").write_bytes(gzip.compress(export.read_bytes()))
    (tmp_path / "traces").mkdir()
    for name in ("traces.jsonl", "last-week.jsonl", "before.jsonl", "after.jsonl", "traces/1.jsonl"):
        shutil.copy(export, tmp_path / name)
    for name in ("dump.txt", "dump1.txt", "dump2.txt"):
        shutil.copy(INCIDENTS / "jdk17-bulk-writer-stall.txt", tmp_path / name)
    (tmp_path / "jaeger-download.json").write_text(json.dumps(exports.jaeger()))
    (tmp_path / "spans.csv").write_text("TraceId,SpanId,ParentId,StartTime,duration\na,b,,2026-01-01,250\n")
    (tmp_path / "app.py").write_text(APP)
    environment = os.environ | {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    environment |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "80",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_SUBMIT_ARGS": "--master local[2] --conf spark.ui.enabled=false "
        "--driver-java-options '-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' pyspark-shell",
    }
    options = {"cwd": tmp_path, "env": environment, "input": export.read_text(), "timeout": 200}
    return lambda *command: subprocess.run(command, capture_output=True, text=True, **options)


def parse(words, monkeypatch):
    monkeypatch.setenv("OTEL_GAP_OUTBOX_KAFKA", "kafka:9092")  # as the outbox's example exports it
    command = typer.main.get_command(build_app(words))
    while hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    command.make_context(command.name, words)


@pytest.mark.parametrize(("line", "shown"), list(distinct_commands()))
def test_a_command_does_what_its_page_shows(run, monkeypatch, line, shown):
    words = shlex.split(line)
    if ONLY_PARSED.search(line):
        parse(words[1:], monkeypatch)
        return
    result = run(*words)
    assert result.returncode == (2 if shown.startswith("otel-gap: ") else 0), result.stderr
    assert "Traceback" not in result.stderr
    printed = " ".join((result.stdout + result.stderr).split())
    for expected in shown.splitlines():
        assert " ".join(expected.split()).removesuffix("...") in printed


@pytest.mark.slow
@pytest.mark.parametrize("page", ["agent.md", "live-gaps.md", "analyzer.md", "reports.md"])
def test_a_python_example_runs(run, page):
    (example,) = python_examples(page)
    result = run("python", "-c", example)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_the_spark_examples_run(run, tmp_path):
    result = run("python", "-c", "\n".join(python_examples("spark.md")), "traces.jsonl", "gaps")
    assert result.returncode == 0, result.stderr
    assert "kafka-wait" in result.stdout and "coupon-service" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_the_outbox_examples_deliver_and_confirm_a_message(run):
    service, consumer = python_examples("outbox.md")
    broker = shared_kafka()
    topic = broker.create_topic()
    with Redis() as redis:
        program = f"""
import itertools, kafka, threading, wsgiref.simple_server
SECRET, MAILER_DB, send_mail = "s" * 32, "sqlite:///mailer.db", lambda record, _: print(record.key)
{service}
server = wsgiref.simple_server.make_server("127.0.0.1", 0, callback)
threading.Thread(target=server.serve_forever, daemon=True).start()
records = kafka.KafkaConsumer(bootstrap_servers="kafka:9092", auto_offset_reset="earliest")
records.assign([kafka.TopicPartition("coupon-issued", 0)])
consumer = itertools.islice(records, 1)
{consumer}
"""
        for shown, real in {
            '"kafka:9092"': repr(broker.bootstrap),
            "coupon-issued": topic,
            "redis://redis:6379/0": redis.url,
            "mariadb+pymysql://app:secret@db/shop": "sqlite:///shop.db",
            '"http://coupons:8000': 'f"http://127.0.0.1:{server.server_port}',
        }.items():
            assert shown in program
            program = program.replace(shown, real)
        result = run("python", "-c", program)
        assert (result.returncode, result.stdout) == (0, "b'user-7'\n"), result.stderr
        assert redis.client.keys() == []


def test_every_page_with_python_is_run():
    pages = {page.name for page in PAGES if any(language == "python" for language, _ in blocks(page))}
    assert pages == {"agent.md", "live-gaps.md", "analyzer.md", "reports.md", "spark.md", "outbox.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_reference_has_every_cause_attribute_metric_and_setting():
    text = (ROOT / "docs" / "reference.md").read_text()
    constants = vars(conventions) | vars(environment_variables)
    values = [value for name, value in constants.items() if name.isupper() and isinstance(value, str)]
    names = [value for value in values if re.fullmatch(r"[a-z_.]+\.\w+|OTEL\w+", value)]
    assert [
        name for name in [*names, *conventions.Cause, *conventions.Basis] if f"`{name}`" not in text
    ] == []
