"""The agent beside vendors' own packages. Each gets loopback endpoints, and its calls out are turned off."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.servers import free_port, install_step
from tests.servers.pythons import environment_with

pytestmark = pytest.mark.slow

REQUEST = """
import time
from opentelemetry import trace

def request():
    with trace.get_tracer("app").start_as_current_span("GET /cart", kind=trace.SpanKind.SERVER):
        time.sleep(0.5)
"""
START = "from otel_gap import GapInstrumentor; GapInstrumentor().instrument(detect='all')\n"


@pytest.fixture(scope="module")
def vendors():
    return environment_with("ddtrace==4.16.1", "logfire==6.2.0", "sentry-sdk==2.78.0")


@pytest.fixture(scope="module")
def elastic():
    return environment_with("elastic-opentelemetry==1.18.0")


@pytest.fixture
def run(agent_folder, tmp_path):
    def run(*command, path=agent_folder, **variables):
        environment = {"PYTHONPATH": str(path), "HOME": str(tmp_path), "PATH": "/usr/bin:/bin", **variables}
        options = {"env": environment, "cwd": tmp_path, "capture_output": True, "text": True, "timeout": 120}
        result = subprocess.run(list(map(str, command)), **options)
        assert result.returncode == 0, result.stderr
        return result.stdout, [
            line for line in result.stderr.splitlines() if "otel-gap:" in line or "otel-gap failed" in line
        ]

    return run


def under_elastic(run, elastic, **options):
    return run(
        *(elastic / "opentelemetry-instrument", "--gap_detect", "all", elastic / "python", "-c"),
        f"{REQUEST}\nrequest()",
        OTEL_EXPERIMENTAL_RESOURCE_DETECTORS="telemetry_distro",  # and no cloud's
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{free_port()}",
        OTEL_TRACES_EXPORTER="console",
        OTEL_METRICS_EXPORTER="none",
        OTEL_LOGS_EXPORTER="none",
        **options,
    )


def test_the_agent_alone_works_under_elastics_distro(run, elastic):
    output, warnings = under_elastic(run, elastic)
    assert '"name": "gap sleep"' in output and '"telemetry.distro.name": "elastic"' in output
    assert warnings == []


def test_the_distro_that_otel_gap_brings_does_not_replace_elastics_in_silence(
    run, elastic, agent_folder, tmp_path
):
    distro = f"opentelemetry-distro=={version('opentelemetry-distro')}"
    install_step(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "distro", distro)
    _, (warning,) = under_elastic(run, elastic, path=f"{agent_folder}:{tmp_path / 'distro'}")
    assert "beside elastic-opentelemetry" in warning and "install otel-gap-agent" in warning


@pytest.mark.parametrize("is_agent_first", [False, True])
def test_under_ddtraces_provider_one_warning_says_why_there_are_no_gaps(run, vendors, is_agent_first):
    provider = "import ddtrace.opentelemetry as dd; trace.set_tracer_provider(dd.TracerProvider())\n"
    steps = (START, provider) if is_agent_first else (provider, START)
    switches = ("INSTRUMENTATION_TELEMETRY", "REMOTE_CONFIGURATION", "CRASHTRACKING", "FEATURE_FLAGS")
    doctor, (warning,) = run(
        *(vendors / "python", "-c"),
        f"{REQUEST}\n{''.join(steps)}request()\nfrom otel_gap.agent.doctor import main; main()",
        OTEL_PYTHON_GAP_DETECT="all",
        DD_TRACE_OTEL_ENABLED="true",
        DD_TRACE_AGENT_URL=f"http://127.0.0.1:{free_port()}",
        DD_DOGSTATSD_URL=f"udp://127.0.0.1:{free_port()}",
        **{f"DD_{name}_ENABLED": "false" for name in (*switches, "SYMBOL_DATABASE_UPLOAD")},
    )
    assert "ddtrace" in warning and "takes no span processor" in warning
    assert "live gaps        off" in doctor


def test_under_sentrys_span_processor_a_gap_is_part_of_its_transaction(run, vendors):
    program = f"""{REQUEST}
import json, sentry_sdk
from opentelemetry.sdk.trace import TracerProvider
from sentry_sdk.integrations.opentelemetry import SentrySpanProcessor

class Printing(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_transaction_event():
            print(json.dumps([event["transaction"], *(span["description"] for span in event["spans"])]))

options = {{"instrumenter": "otel", "traces_sample_rate": 1, "default_integrations": False}}
sentry_sdk.init("http://key@127.0.0.1:{free_port()}/1", transport=Printing, **options)
trace.set_tracer_provider(TracerProvider())
trace.get_tracer_provider().add_span_processor(SentrySpanProcessor())
{START}request()
"""
    output, warnings = run(vendors / "python", "-c", program)
    assert (list(map(json.loads, output.splitlines())), warnings) == ([["GET /cart", "gap sleep"]], [])


@pytest.mark.parametrize("steps", ["configure start", "start configure", "configure start configure"])
def test_under_logfire_a_gap_is_exported_in_whatever_order_they_start(run, vendors, steps):
    configure = f"""
exporter = ConsoleSpanExporter(formatter=lambda span: span.name + ";")
logfire.configure(
    send_to_logfire=False, fleet=False, console=False,
    additional_span_processors=[BatchSpanProcessor(exporter)],
    advanced=logfire.AdvancedOptions(base_url="http://127.0.0.1:{free_port()}"),
)
"""
    imports = (
        "import logfire\nfrom opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter\n"
    )
    setup = "".join({"configure": configure, "start": START}[step] for step in steps.split())
    output, warnings = run(vendors / "python", "-c", f"{REQUEST}{imports}{setup}time.sleep(1)\nrequest()")
    assert (sorted(output.split(";")), warnings) == (["", "GET /cart", "gap sleep"], [])
