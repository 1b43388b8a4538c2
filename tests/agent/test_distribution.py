"""otel-gap-agent: the agent alone, in an environment that has only the SDK."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distributions

import pytest

from tests.agent.traced import launcher
from tests.servers import install_step
from tests.servers.pythons import with_packages
from tests.support import ROOT

pytestmark = pytest.mark.slow

APP = """
import logging, time
from datetime import timedelta
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind
from otel_gap import GapInstrumentor

logging.getLogger("otel_gap").addFilter(lambda record: "stall" not in record.getMessage())
provider, exporter, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
provider.add_span_processor(SimpleSpanProcessor(exporter))
options = {"detect": "all", "min_gap": timedelta(milliseconds=200), "stall_after": 0.3}
GapInstrumentor().instrument(tracer_provider=provider, meter_provider=MeterProvider([reader]), **options)
tracer = provider.get_tracer("app")

def cart():
    with tracer.start_as_current_span("GET /cart", kind=SpanKind.SERVER):
        while not exporter.get_finished_spans():
            time.sleep(0.5)

cart()
for _ in range(999):
    tracer.start_span("GET /cart").end()
provider.force_flush()
spans = {span.name: span.attributes.get("code.function.name") for span in exporter.get_finished_spans()}
metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
counts = sorted(each.data.data_points[0].count for each in metrics if "duration" in each.name)
print(dict(sorted(spans.items())), counts)
GapInstrumentor().uninstrument()
"""
KAFKA_APP = """
from tests.agent.traced import Traced
traced = Traced().instrument()
import kafka
from otel_gap.demo.broker import EmbeddedBroker
with EmbeddedBroker() as broker:
    broker.create_topic("orders")
    producer = kafka.KafkaProducer(**broker.client_config)
    broker.delay_next(0.3)
    with traced.request():
        producer.send("orders", b"x").get(30)
    producer.close()
print(set(traced.names()) - {"request"})
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)


@pytest.fixture(scope="module")
def sources(agent_packages, tmp_path_factory):
    repository = tmp_path_factory.mktemp("repository")
    for name in ("otel_gap", "distributions"):
        shutil.copytree(ROOT / name, repository / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "LICENSE", repository)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), ("commit", "-m", "Copy")):
        install_step(*git, *step)
    return agent_packages | {"git": f"git+{repository.as_uri()}#subdirectory=distributions/agent"}


@pytest.fixture(
    scope="module", params=["opentelemetry-sdk==1.30.0", "opentelemetry-sdk"], ids=["1.30", "newest"]
)
def python(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    install_step(sys.executable, "-m", "venv", "--without-pip", folder)
    pip(folder / "bin" / "python", "install", "--no-compile", request.param)
    return folder / "bin" / "python"


def pip(python, *arguments):
    return install_step(sys.executable, "-m", "pip", "--python", python, *arguments)


def packages(python):
    path = [str(folder) for folder in python.parent.parent.glob("lib/*/site-packages")]
    found = {each.name: each.version for each in distributions(path=path)}
    assert "opentelemetry-sdk" in found
    return found


def size(python):
    files = (python.parent.parent / "lib").rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file())


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_it_installs_beside_the_sdk_moves_nothing_and_names_a_gap(python, sources, source, tmp_path):
    before, size_before = packages(python), size(python)
    pip(python, "install", sources[source])
    try:
        after = packages(python)
        assert before.items() <= after.items() and after.keys() - before.keys() <= {"otel-gap-agent", "wrapt"}
        assert size(python) - size_before < 5_000_000
        result = run(python, "-B", "-c", APP, cwd=tmp_path)
        names = "{'GET /cart': None, 'gap sleep': '__main__.cart', 'stall': '__main__.cart'}"
        assert (result.stdout, result.stderr) == (f"{names} [1, 1000]\n", "")
        doctor = run(
            python, "-B", "-m", "otel_gap.agent", cwd=tmp_path, env={"OTEL_PYTHON_GAP_DETECT": "all"}
        )
        assert "live gaps        on" in doctor.stdout and "launcher         off" in doctor.stdout
        assert (
            "install otel-gap in"
            in run(python, "-B", "-c", "from otel_gap import analyze", cwd=tmp_path).stderr
        )
    finally:
        pip(python, "uninstall", "--yes", "otel-gap-agent")


def test_both_distributions_have_one_version_and_the_same_entry_points():
    whole, agent = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "distributions" / "agent")
    )
    for key in ("version", "requires-python", "entry-points"):
        assert whole[key] == agent[key]


def test_with_both_installed_the_launcher_works_and_says_so_once(agent_folder):
    program = "import threading; print(sorted(each.name for each in threading.enumerate()))"
    result = run(
        *launcher("--gap_detect", "all", sys.executable, "-c", program),
        env=os.environ | {"PYTHONPATH": str(agent_folder)},
    )
    assert (result.returncode, result.stdout.count("otel-gap-watchdog")) == (0, 1)
    assert result.stderr.count("uninstall both") == 1 and "Traceback" not in result.stderr


@pytest.mark.parametrize("state", ["is too old (0.51b0)", "is not installed"])
def test_without_a_usable_stock_instrumentation_waits_are_timed_and_one_warning_says_why(state):
    program, environment = KAFKA_APP, None
    if "old" in state:
        environment = with_packages("opentelemetry-instrumentation-kafka-python==0.51b0")
    else:
        hide = "from otel_gap.agent import installation; installation.STOCK_KAFKA = 'not-installed'"
        program = f"{hide}\n{program}"
    result = run(sys.executable, "-c", program, env=environment, cwd=ROOT)
    assert result.stdout == "{'wait orders'}\n", result.stderr
    assert result.stderr.count("otel-gap:") == result.stderr.count(state) == 1
