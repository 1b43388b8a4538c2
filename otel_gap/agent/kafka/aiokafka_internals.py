"""Reads the phases from aiokafka's private parts. All of this runs on the producer's event loop."""

import asyncio
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from time import monotonic_ns
from types import ModuleType
from typing import Any

from otel_gap.agent.kafka.internals import ClientInternals, after_noting, leader_in, tolerant
from otel_gap.agent.kafka.progress import NOTES, BatchProgress, ProducerNotes, SentRecord
from otel_gap.agent.patches import Method
from otel_gap.conventions import Phase

# The producer and the record of the `send` call that is under way.
sending: ContextVar[tuple[Any, SentRecord] | None] = ContextVar("otel_gap.aiokafka.sending", default=None)


class AiokafkaInternals(ClientInternals):
    """The hooks on aiokafka's private parts. A batch's note is its first record, whose progress all share."""

    @tolerant
    def install(self, aiokafka: ModuleType) -> None:
        wrap, batches = self._patches.wrap, aiokafka.producer.message_accumulator
        wrap(aiokafka.AIOKafkaClient, "_wait_on_metadata", partial(self._around_block, self._lacks_metadata))
        wrap(batches.MessageBatch, "wait_drain", partial(self._around_block, self._lacks_buffer))
        wrap(batches.MessageBatch, "append", partial(_before_noting, self._note_append))
        wrap(batches.MessageAccumulator, "_append_batch", partial(_before_noting, self._note_new_batch))
        request = aiokafka.producer.sender.SendProduceReqHandler
        wrap(request, "do", partial(after_noting, self._note_request))
        wrap(request, "handle_response", partial(after_noting, self._note_response))
        wrap(request, "_can_retry", partial(_before_noting, self._note_failure))

    @tolerant
    def pending_records(self, producer: Any) -> list[SentRecord | None]:
        """One for each batch; None for a batch from before the agent started."""
        accumulator = producer._message_accumulator
        queued = [batch for batches in accumulator._batches.values() for batch in batches]
        batches = (*queued, *accumulator._pending_batches)
        return [getattr(batch, NOTES, None) for batch in batches if not batch.future.done()]

    def _around_block(self, lacks: Callable[..., tuple[str, Phase] | None], method: Method) -> Method:
        async def wrapper(*args: Any, **kwargs: Any) -> Any:
            lack = lacks(*args, **kwargs)
            if lack is None:
                return await method(*args, **kwargs)
            topic, phase = lack
            call = sending.get()
            ended = partial(self._recorder.blocked, topic, call[1] if call else None, phase, monotonic_ns())
            try:
                result = await method(*args, **kwargs)
            except (Exception, asyncio.CancelledError) as error:
                ended(error)
                raise
            ended(None)
            return result

        return wrapper

    @tolerant
    def _lacks_metadata(self, client: Any, topic: object) -> tuple[str, Phase] | None:
        if isinstance(topic, str) and client.cluster.partitions_for_topic(topic) is None:
            return topic, Phase.METADATA
        return None

    @tolerant
    def _lacks_buffer(self, batch: Any, *_: Any, **__: Any) -> tuple[str, Phase]:
        return batch._tp.topic, Phase.BUFFER

    @tolerant
    def _note_append(self, future: object, batch: Any, *_: Any, **__: Any) -> None:
        if future is not None:  # or else the batch was full
            _attach(batch)

    @tolerant
    def _note_new_batch(self, batch: Any, *_: Any, **__: Any) -> None:
        _attach(batch)

    @tolerant
    def _note_request(self, request: Any, broker: int) -> None:
        now = monotonic_ns()
        for progress in _progress_of(request):
            progress.sent(broker, now)

    @tolerant
    def _note_response(self, request: Any, response: Any) -> None:
        now = monotonic_ns()
        throttle = getattr(response, "throttle_time_ms", 0) * 1_000_000
        for progress in _progress_of(request):
            progress.answer(now)
            # The client ignores it, and the broker then leaves its next request unread for that long.
            if throttle and progress.sent_to is not None:
                progress.producer.throttled(progress.sent_to, now, now + throttle)

    @tolerant
    def _note_failure(self, will_retry: bool, _request: Any, _error: Any, batch: Any) -> None:
        if will_retry and (first := getattr(batch, NOTES, None)):
            first.progress.retry()


def _before_noting(note: Callable[..., None], method: Method) -> Method:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        note(result, *args, **kwargs)
        return result

    return wrapper


def _attach(batch: Any) -> None:
    if (call := sending.get()) is None:
        return
    producer, record = call
    if (first := getattr(batch, NOTES, None)) is None:
        record.progress = BatchProgress(_notes_on(producer), record.topic, batch._tp.partition)
        setattr(batch, NOTES, record)
    else:
        record.progress = first.progress


def _progress_of(request: Any) -> list[BatchProgress]:
    firsts = (getattr(batch, NOTES, None) for batch in request._batches.values())
    return [first.progress for first in firsts if first]


def _notes_on(producer: Any) -> ProducerNotes:
    notes: ProducerNotes | None = getattr(producer, NOTES, None)
    if notes is None:
        sender = producer._sender
        lingers = sender if hasattr(sender, "_linger_time") else producer._message_accumulator  # by version
        leader_of = partial(leader_in, weakref.ref(producer.client.cluster))
        notes = ProducerNotes(sender._acks, lingers._linger_time * 1000, leader_of)
        setattr(producer, NOTES, notes)
    return notes
