"""Times what Kafka producers wait for.

`progress`, `recorder` and `internals` know no client. The other modules are the hooks into one client each.
"""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from wrapt import register_post_import_hook

from otel_gap.agent.guard import guarded
from otel_gap.agent.kafka.kafka_python import KafkaPythonHooks
from otel_gap.agent.kafka.recorder import Recorder
from otel_gap.agent.kafka.stock import STOCK_MODULE, StockInstrumentation
from otel_gap.agent.patches import when_imported
from otel_gap.agent.runtime import Runtime


def start(runtime: Runtime) -> Callable[[], None]:
    """Hook each client now, or when the application imports it. Returns the undo."""

    def hook(name: str) -> Callable[[ModuleType], Callable[[], None]]:
        # Loaded only now, since these modules import their client or asyncio.
        return lambda client: import_module(f"{__name__}.{name}").install(client, runtime)

    undos = (
        _start_kafka_python(runtime),
        when_imported("aiokafka", "AIOKafkaProducer", hook("aiokafka")),
        when_imported("confluent_kafka", "Producer", hook("confluent")),
    )

    def stop() -> None:
        for undo in undos:
            guarded(undo)()

    return stop


def _start_kafka_python(runtime: Runtime) -> Callable[[], None]:
    recorder = Recorder(runtime, "kafka-python")
    hooks = KafkaPythonHooks(recorder)
    stock = StockInstrumentation(runtime.tracer_provider, hooks.send_lifted)

    @guarded
    def on_kafka(module: ModuleType) -> None:
        if recorder.is_open and hasattr(module, "KafkaProducer"):  # not an application's own kafka.py
            hooks.install(module)
            stock.load()

    @guarded
    def on_stock(module: ModuleType) -> None:
        if recorder.is_open:
            stock.adopt(module.KafkaInstrumentor)

    # Two hooks, since it may be the stock module, half loaded, that imports kafka.
    register_post_import_hook(on_kafka, "kafka")
    register_post_import_hook(on_stock, STOCK_MODULE)

    def stop() -> None:
        recorder.is_open = False
        hooks.remove()
        stock.release()

    return stop
