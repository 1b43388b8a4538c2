"""Tells the consumer watch when an aiokafka consumer asks for records, and when it gets them."""

import asyncio
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from otel_gap.agent.observe.consumers.progress import ConsumerProgress, first_record
from otel_gap.agent.patches import Method, Patches


def install(aiokafka: ModuleType, consumers: ConsumerProgress) -> Callable[[], None]:
    return _AiokafkaConsumerHooks(aiokafka.AIOKafkaConsumer, consumers).remove


class _AiokafkaConsumerHooks:
    """The wrappers on aiokafka's consumer."""

    def __init__(self, consumer: type, consumers: ConsumerProgress) -> None:
        self._consumers = consumers
        self._is_on = True
        self._patches = Patches()
        # Iteration calls `getone`.
        self._patches.wrap_beneath(consumer, "getone", partial(self._around_get, lambda record: record))
        self._patches.wrap_beneath(consumer, "getmany", partial(self._around_get, first_record))
        self._patches.wrap(consumer, "stop", self._around_stop)
        self._patches.wrap(consumer, "unsubscribe", self._around_unsubscribe)

    def remove(self) -> None:
        self._is_on = False  # for a wrapper that someone else has wrapped since, and so must stay
        self._patches.undo()

    def _around_get(self, first: Callable[[Any], Any], get: Method) -> Method:
        async def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
            if not self._is_on:
                return await get(consumer, *args, **kwargs)
            task, result = asyncio.current_task(), None
            self._consumers.asks(consumer, task)
            try:
                result = await get(consumer, *args, **kwargs)
                return result
            finally:
                self._consumers.took(consumer, first(result), task)

        return wrapper

    def _around_stop(self, stop: Method) -> Method:
        async def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._consumers.leaves(consumer)
            return await stop(consumer, *args, **kwargs)

        return wrapper

    def _around_unsubscribe(self, unsubscribe: Method) -> Method:
        def wrapper(consumer: Any, /, *args: Any, **kwargs: Any) -> Any:
            self._consumers.leaves(consumer)
            return unsubscribe(consumer, *args, **kwargs)

        return wrapper
