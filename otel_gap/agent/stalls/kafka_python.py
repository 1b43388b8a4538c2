"""Tells the consumer watch when a kafka-python consumer asks for records, and when it gets them."""

from functools import wraps
from types import ModuleType
from typing import Any

import wrapt

from otel_gap.agent.guard import guarded
from otel_gap.agent.patches import Method, Patches
from otel_gap.agent.stalls.consumers import Consumers

_PROXY = getattr(wrapt, "BaseObjectProxy", wrapt.ObjectProxy)


class ConsumerHook:
    """Hooks kafka-python now, or when the application imports it."""

    def __init__(self, consumers: Consumers) -> None:
        self._consumers = consumers
        self._patches = Patches()
        self._is_on = True
        self._next: tuple[type, Method, Method] | None = None
        wrapt.register_post_import_hook(self._install, "kafka")

    def remove(self) -> None:
        self._is_on = False  # for a wrapper that someone else has wrapped since, and so must stay
        self._patches.undo()
        if self._next:
            (consumer, original, wrapper), self._next = self._next, None
            holder, name, current = _beneath_proxies(consumer)
            if current is wrapper:
                setattr(holder, name, original)

    @guarded
    def _install(self, kafka: ModuleType) -> None:
        if not self._is_on or not hasattr(kafka, "KafkaConsumer"):  # an application's own kafka.py
            return
        self._patches.wrap(kafka.KafkaConsumer, "poll", self._around_poll)
        for name in ("close", "unsubscribe"):
            self._patches.wrap(kafka.KafkaConsumer, name, self._around_leaving)
        holder, name, original = _beneath_proxies(kafka.KafkaConsumer)
        wrapper = wraps(original)(self._around_next(original))
        setattr(holder, name, wrapper)
        self._next = kafka.KafkaConsumer, original, wrapper

    def _around_next(self, next_record: Method) -> Method:
        def wrapper(consumer: Any, /) -> Any:
            if not self._is_on:
                return next_record(consumer)
            self._consumers.asks(consumer)
            record = None
            try:
                record = next_record(consumer)
                return record
            finally:
                self._took(consumer, record)

        return wrapper

    def _around_poll(self, poll: Method) -> Method:
        def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
            # Iteration polls too, in this way, and hands the records out one by one.
            if not self._is_on or kwargs.get("update_offsets") is False:
                return poll(consumer, *args, **kwargs)
            self._consumers.asks(consumer)
            batches = None
            try:
                batches = poll(consumer, *args, **kwargs)
                return batches
            finally:
                self._took(consumer, _first_record(batches))

        return wrapper

    def _around_leaving(self, leave: Method) -> Method:
        def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._consumers.leaves(consumer)
            return leave(consumer, *args, **kwargs)

        return wrapper

    @guarded
    def _took(self, consumer: Any, record: Any) -> None:
        if record is None:
            self._consumers.took(consumer, None)
        else:
            self._consumers.took(consumer, record.topic, record.headers)


@guarded
def _first_record(batches: Any) -> Any:
    """Of the first topic by name, so that one subscription makes few names."""
    firsts = [records[0] for records in (batches or {}).values() if records]
    return min(firsts, key=lambda record: record.topic, default=None)


def _beneath_proxies(consumer: Any) -> tuple[Any, str, Method]:
    """Where the innermost `__next__` hangs, under what name, and the function itself.

    The stock instrumentation's undo strips the outermost wrapper, and only if that is a proxy. So ours
    goes beneath, whichever comes first.
    """
    holder, name, current = consumer, "__next__", vars(consumer)["__next__"]
    while isinstance(current, _PROXY):
        holder, name, current = current, "__wrapped__", current.__wrapped__
    return holder, name, current
