"""Starts tracing in a program under `otel-gap run`, by way of the `sitecustomize` in this folder."""

import os
from pathlib import Path
from typing import Any

_TRACE_FILE = "_OTEL_GAP_RUN_FILE"
_FOLDER = str(Path(__file__).parent)


def environment(trace_file: Path, service: str) -> dict[str, str]:
    """The variables under which every Python process is traced into `trace_file`."""
    # The distro would send all three signals to a Collector on localhost.
    defaults = {f"OTEL_{signal}_EXPORTER": "none" for signal in ("TRACES", "METRICS", "LOGS")}
    if "service.name" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        defaults["OTEL_SERVICE_NAME"] = service
    # The working directory is where instrumentations, such as Django's, look for the program's settings.
    path = filter(None, (_FOLDER, os.getcwd(), os.environ.get("PYTHONPATH")))
    return {
        **defaults,
        **os.environ,
        "PYTHONPATH": os.pathsep.join(path),
        _TRACE_FILE: str(trace_file.absolute()),
    }


def start_tracing() -> None:
    if _TRACE_FILE not in os.environ:  # a parent passed on PYTHONPATH, and not the rest
        return
    from opentelemetry.instrumentation.auto_instrumentation import initialize
    from opentelemetry.sdk.trace import TracerProvider

    from otel_gap.agent.patches import Method, Patches
    from otel_gap.agent.trace_file import TraceFile

    trace_file = TraceFile(Path(os.environ[_TRACE_FILE]))

    def also_to_the_file(construct: Method) -> Method:
        def wrapper(provider: TracerProvider, /, *args: Any, **kwargs: Any) -> None:
            construct(provider, *args, **kwargs)
            provider.add_span_processor(trace_file)

        return wrapper

    # Every provider, since a program that sets up tracing itself makes a second one.
    Patches().wrap(TracerProvider, "__init__", also_to_the_file)
    # A Python that an instrumentation starts while loading must not load it again.
    path = os.environ.get("PYTHONPATH", "")
    os.environ["PYTHONPATH"] = os.pathsep.join(part for part in path.split(os.pathsep) if part != _FOLDER)
    try:
        initialize()
    finally:
        os.environ["PYTHONPATH"] = path
