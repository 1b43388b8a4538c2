"""Times what Kafka producers wait for."""

from collections.abc import Callable

from otel_gap.agent.runtime import Runtime


def start(runtime: Runtime) -> Callable[[], None]:
    return lambda: None
