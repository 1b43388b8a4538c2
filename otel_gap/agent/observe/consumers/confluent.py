"""Tells the consumer watch when a confluent-kafka consumer asks for records, and when it gets them."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, NamedTuple

from confluent_kafka import cimpl

from otel_gap.agent.extension_types import ExtensionSubclass, substitute
from otel_gap.agent.guard import guarded
from otel_gap.agent.observe.consumers.progress import ConsumerProgress
from otel_gap.agent.patches import Method

_consumers: ConsumerProgress | None = None  # the class outlives the agent, in its instances and subclasses


def install(package: ModuleType, consumers: ConsumerProgress) -> Callable[[], None]:
    global _consumers
    restore = substitute(package, cimpl.Consumer, Consumer)
    _consumers = consumers

    def undo() -> None:
        global _consumers
        _consumers = None
        restore()

    return undo


class Consumer(ExtensionSubclass, cimpl.Consumer):
    __slots__ = ()
    __doc__ = cimpl.Consumer.__doc__


class _Record(NamedTuple):
    """A message's topic and headers, as attributes like those of the other clients' records."""

    topic: str
    headers: Any


def _asking(method: Method) -> Method:
    @wraps(method)
    def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (consumers := _consumers) is None:
            return method(consumer, *args, **kwargs)
        consumers.asks(consumer)
        result = None
        try:
            result = method(consumer, *args, **kwargs)
            return result
        finally:
            consumers.took(consumer, None if result is None else _first_record(result))

    return wrapper


def _leaving(method: Method) -> Method:
    @wraps(method)
    def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (consumers := _consumers) is not None:
            consumers.leaves(consumer)
        return method(consumer, *args, **kwargs)

    return wrapper


@guarded
def _first_record(result: Any) -> _Record | None:
    """Of the first topic by name. An error or the end of a partition comes as a message too."""
    messages = result if isinstance(result, list) else [result]
    records = (message for message in messages if message.error() is None)
    first = min(records, key=lambda message: message.topic(), default=None)
    return None if first is None else _Record(first.topic(), first.headers())


for _name in ("poll", "consume"):
    setattr(Consumer, _name, _asking(getattr(cimpl.Consumer, _name)))
for _name in ("close", "unsubscribe", "__exit__"):
    if hasattr(cimpl.Consumer, _name):  # older versions are no context managers
        setattr(Consumer, _name, _leaving(getattr(cimpl.Consumer, _name)))
