"""Live gaps: notices a span with no running child, samples it, and reports what the time was."""

from collections.abc import Callable

from otel_gap.agent.runtime import Runtime


def start(runtime: Runtime) -> Callable[[], None]:
    """Turn live gaps and stalls on. The function returned turns them off again."""
    from otel_gap.agent.live.session import Session  # the stall watch imports from this package

    return Session(runtime).close
