"""Hooks the consumer of each Kafka client now, or when the application imports it."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType

from otel_gap.agent.guard import guarded
from otel_gap.agent.observe.consumers.progress import ConsumerProgress
from otel_gap.agent.patches import when_imported
from otel_gap.agent.settings import is_disabled

# Each client's package, which is also the name of its stock instrumentation; its consumer; our module for it.
_CLIENTS = (
    ("kafka", "KafkaConsumer", "kafka_python"),
    ("aiokafka", "AIOKafkaConsumer", "aiokafka"),
    ("confluent_kafka", "Consumer", "confluent"),
)


def hook_consumers(consumers: ConsumerProgress) -> Callable[[], None]:
    """Returns the undo."""

    def install(module: str, client: ModuleType) -> Callable[[], None]:
        undo: Callable[[], None] = import_module(f"{__package__}.{module}").install(client, consumers)
        return undo

    undos = [
        when_imported(package, consumer, partial(install, module))
        for package, consumer, module in _CLIENTS
        if not is_disabled(package)
    ]

    def unhook() -> None:
        for undo in undos:
            guarded(undo)()

    return unhook
