"""Says which parts of the agent are on in this environment, which are off, and why."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from importlib.util import find_spec
from textwrap import fill
from typing import NamedTuple

from opentelemetry import trace

from otel_gap.agent import compatibility, installation, providers
from otel_gap.agent.environment_variables import OTEL_PYTHON_GAP_DETECT
from otel_gap.agent.guard import logger
from otel_gap.agent.observe import kernel
from otel_gap.agent.settings import DISABLED_VARIABLE, AgentSettings, Detect, is_disabled, read_settings
from otel_gap.durations import format_ms

ON, OFF, PARTLY, NOTE = "on", "off", "partly", "note"

# Each client's name, and its package, which is also the name of its stock instrumentation.
_CLIENTS = {"kafka-python": "kafka", "aiokafka": "aiokafka", "confluent-kafka": "confluent_kafka"}
# What other packages mean for the agent, if the program uses them.
_NEIGHBOURS = {
    "ddtrace": "its provider (DD_TRACE_OTEL_ENABLED) takes no span processor: no live gaps or stalls",
    "sentry-sdk": "with its span processor, a gap is judged on the request's thread, to join its trace",
    "logfire": "turn the agent on in code: under a launcher, its provider is not the global one",
    "gevent": compatibility.GEVENT,
    "eventlet": compatibility.EVENTLET,
}


class Check(NamedTuple):
    """Whether one part of the agent is on, and why."""

    subject: str
    state: str
    reason: str


def report() -> str:
    release = installation.own_version() or "(not installed as a package)"
    sdk = installation.version_of("opentelemetry-sdk")
    lines = [f"otel-gap agent {release}, Python {platform.python_version()}, OpenTelemetry SDK {sdk}", ""]
    for subject, state, reason in checks():
        lead = f"{subject:17}{state:8}"
        lines.append(
            fill(reason, 110, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)
        )
    return "\n".join(lines)


def checks() -> Iterator[Check]:
    """Under a launcher, they see the provider that it has set up."""
    settings, complaints = _settings()
    provider = trace.get_tracer_provider()
    if is_disabled("gap"):
        off: str | None = f"{DISABLED_VARIABLE} names gap"
    elif os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        off = "OTEL_SDK_DISABLED is true"
    else:
        off = f"{OTEL_PYTHON_GAP_DETECT} is off" if settings.detect is Detect.OFF else None
    for client, package in _CLIENTS.items():
        yield _kafka_client(client, package, off)
    if not off and settings.detect is not Detect.ALL:
        off = f"set {OTEL_PYTHON_GAP_DETECT}=all, or pass --gap_detect all or instrument(detect='all')"
    yield from _live(settings, off or compatibility.reason_to_stay_off(provider))
    yield _launcher()
    if providers.is_unset(provider):
        yield Check(
            "provider", NOTE, "none is set here. To check yours, put your launcher before this command"
        )
    else:
        yield Check("provider", NOTE, f"{type(provider).__module__}.{type(provider).__name__}")
    problems = (*complaints, installation.double_installation(), installation.distro_conflict())
    yield from (Check("set-up", NOTE, problem) for problem in problems if problem)
    yield from (
        Check(name, NOTE, text) for name, text in _NEIGHBOURS.items() if installation.version_of(name)
    )


def _settings() -> tuple[AgentSettings, list[str]]:
    """Also the warnings about variables that could not be read."""
    complaints: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        complaints.append(record.getMessage().removeprefix("otel-gap: "))
        return False

    logger.addFilter(keep)
    try:
        return read_settings(), complaints
    finally:
        logger.removeFilter(keep)


def _kafka_client(client: str, package: str, off: str | None) -> Check:
    if not ((spec := find_spec(package)) and spec.origin):  # a mere folder of that name has none
        return Check(client, OFF, "it is not installed")
    if off:
        return Check(client, OFF, off)
    if package == "kafka" and not is_disabled(package) and (problem := installation.stock_kafka_problem()):
        return Check(client, PARTLY, problem)
    return Check(client, ON, "its producers' waits are timed")


def _live(settings: AgentSettings, off: str | None) -> Iterator[Check]:
    if off:
        yield from (Check(subject, OFF, off) for subject in ("live gaps", "stalls"))
        return
    if green := compatibility.green_threads():
        yield Check("live gaps", ON if green == compatibility.GEVENT else PARTLY, green)
        yield Check("stalls", OFF, green)
        return
    lack = compatibility.shortcoming()
    if not lack and not kernel.shows_system_calls():
        lack = "/proc/self/task/*/syscall cannot be read, so a wait inside C code may be `unknown`"
    yield Check("live gaps", PARTLY if lack else ON, lack or f"from {format_ms(settings.min_gap * 1e3)}")
    yield Check("stalls", ON, f"after {format_ms(settings.stall_after * 1e3)} without progress")


def _launcher() -> Check:
    in_code = "Or call GapInstrumentor().instrument() in your code"
    if not installation.version_of("opentelemetry-instrumentation"):
        return Check(
            "launcher", OFF, f"opentelemetry-instrument is not installed; a distro brings it. {in_code}"
        )
    distros = sorted({each.dist.name for each in entry_points(group="opentelemetry_distro") if each.dist})
    if not distros:
        return Check(
            "launcher", PARTLY, "opentelemetry-instrument starts the agent, but no distro sets up the SDK"
        )
    return Check("launcher", ON, f"opentelemetry-instrument starts the agent, with {' or '.join(distros)}")


def main() -> None:
    if sys.argv[1:] not in ([], ["doctor"]):
        asks_for_help = sys.argv[1:] in (["-h"], ["--help"])
        print(f"usage: python -m otel_gap.agent\n{__doc__}", file=sys.stdout if asks_for_help else sys.stderr)
        sys.exit(0 if asks_for_help else 2)
    print(report())
