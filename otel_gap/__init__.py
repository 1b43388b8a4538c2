"""Find the time that a trace does not explain, and say what it was."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_gap.agent.instrumentor import GapInstrumentor
    from otel_gap.api import Analysis, analyze
    from otel_gap.errors import InputError

__all__ = ["Analysis", "GapInstrumentor", "InputError", "analyze"]

# Loaded on first use: the agent's host must not pay for Arrow, nor the analyzer for the SDK.
_HOMES = {
    "Analysis": "otel_gap.api",
    "GapInstrumentor": "otel_gap.agent.instrumentor",
    "InputError": "otel_gap.errors",
    "analyze": "otel_gap.api",
}


if find_spec(f"{__name__}.api") is None:  # only the agent is installed
    __all__ = ["GapInstrumentor", "InputError"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name not in __all__:
        raise ImportError(
            f"otel_gap.{name} is part of the analyzer: install otel-gap in place of otel-gap-agent"
        )
    return getattr(import_module(_HOMES[name]), name)
