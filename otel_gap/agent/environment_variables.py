"""The names of the agent's environment variables.

Each becomes a flag of `opentelemetry-instrument`, which imports this on every launch.
"""

OTEL_PYTHON_GAP_DETECT = "OTEL_PYTHON_GAP_DETECT"
OTEL_PYTHON_GAP_MIN = "OTEL_PYTHON_GAP_MIN"
OTEL_PYTHON_GAP_STALL_AFTER = "OTEL_PYTHON_GAP_STALL_AFTER"
OTEL_PYTHON_GAP_STALL_EXEMPT = "OTEL_PYTHON_GAP_STALL_EXEMPT"

_listings = 0


def __dir__() -> list[str]:
    """With both distributions installed, the launcher lists this twice, and fails on a repeated flag."""
    from otel_gap.agent.installation import is_installed_twice

    global _listings
    _listings += 1
    return [] if _listings == 2 and is_installed_twice() else list(globals())
