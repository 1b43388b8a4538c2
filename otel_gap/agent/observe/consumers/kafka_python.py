"""Tells the consumer watch when a kafka-python consumer asks for records, and when it gets them."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from otel_gap.agent.observe.consumers.progress import ConsumerProgress, first_record
from otel_gap.agent.patches import Method, Patches


def install(kafka: ModuleType, consumers: ConsumerProgress) -> Callable[[], None]:
    return _KafkaPythonConsumerHooks(kafka.KafkaConsumer, consumers).remove


class _KafkaPythonConsumerHooks:
    """The wrappers on kafka-python's consumer."""

    def __init__(self, consumer: type, consumers: ConsumerProgress) -> None:
        self._consumers = consumers
        self._is_on = True
        self._patches = Patches()
        self._patches.wrap_beneath(consumer, "__next__", self._around_next)
        self._patches.wrap(consumer, "poll", self._around_poll)
        for name in ("close", "unsubscribe"):
            self._patches.wrap(consumer, name, self._around_leaving)

    def remove(self) -> None:
        self._is_on = False  # for a wrapper that someone else has wrapped since, and so must stay
        self._patches.undo()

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
                self._consumers.took(consumer, record)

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
                self._consumers.took(consumer, first_record(batches))

        return wrapper

    def _around_leaving(self, leave: Method) -> Method:
        def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._consumers.leaves(consumer)
            return leave(consumer, *args, **kwargs)

        return wrapper
