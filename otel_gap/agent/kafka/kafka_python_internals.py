"""Reads the phases from kafka-python's private parts, which are alike from 2.0 to 3.x."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic_ns
from types import ModuleType
from typing import Any

from otel_gap.agent.kafka.internals import ClientInternals, after_noting, leader_in, tolerant
from otel_gap.agent.kafka.progress import NOTES, BatchProgress, ProducerNotes, SentRecord, slowest
from otel_gap.agent.patches import Method
from otel_gap.conventions import Phase

# The producer and the record of the `send` call that is under way.
sending: ContextVar[tuple[Any, SentRecord] | None] = ContextVar("otel_gap.kafka.sending", default=None)

_THROTTLES_AFTER_ANSWERING = (2, 0)  # an older broker holds back the answer itself


@dataclass(slots=True)
class _BatchNotes:
    """What is known of a batch. It is kept on the batch's latch, since 3.x's futures take no attributes."""

    progress: BatchProgress
    throttle_precedes_answer: bool
    records: dict[int, SentRecord] = field(default_factory=dict)  # by the id of the record's future


def _batch_of(produce_future: Any) -> _BatchNotes | None:
    return getattr(produce_future._latch, NOTES, None)


class KafkaPythonInternals(ClientInternals):
    """The hooks on kafka-python's private parts."""

    @tolerant
    def install(self, kafka: ModuleType) -> None:
        wrap, package = self._patches.wrap, kafka.producer
        wrap(kafka.KafkaProducer, "_wait_on_metadata", partial(self._around_block, self._lacks_metadata))
        if hasattr(package, "buffer"):  # until 2.1
            wrap(package.buffer.SimpleBufferPool, "allocate", partial(self._around_block, self._lacks_buffer))
        if hasattr(package.future.FutureRecordMetadata, "rebind"):  # since 3.0
            wrap(package.future.FutureRecordMetadata, "rebind", partial(after_noting, self._note_split))
        sender = package.sender.Sender
        wrap(sender, "_create_produce_requests", partial(after_noting, self._note_requests))
        wrap(sender, "_handle_produce_response", partial(self._around_answer, self._note_response))
        wrap(sender, "_failed_produce", partial(self._around_answer, self._note_failure))

    # On the calling thread.

    @tolerant
    def attach(self, record: SentRecord, future: Any, producer: Any) -> None:
        produce_future = future._produce_future
        batch = _batch_of(produce_future)
        if batch is None:
            progress = BatchProgress(_notes_on(producer), record.topic, produce_future.topic_partition[1])
            batch = _BatchNotes(progress, producer.config["api_version"] < _THROTTLES_AFTER_ANSWERING)
            setattr(produce_future._latch, NOTES, batch)
        batch.records[id(future)] = record
        record.progress = batch.progress

    @tolerant
    def record_of(self, future: Any) -> SentRecord | None:
        batch = _batch_of(future._produce_future)
        return batch.records.get(id(future)) if batch else None

    @tolerant
    def topic_of(self, future: Any) -> str:
        return str(future._produce_future.topic_partition[0])

    @tolerant
    def pending_batches(self, producer: Any) -> list[Any]:
        if not hasattr(producer, "_closed"):  # its constructor failed, and its finalizer closes it
            return []
        # Copied without the client's lock, which a finalizer's thread may be holding.
        batches = list(producer._accumulator._incomplete._incomplete)
        return [batch for batch in batches if not batch.produce_future._latch.is_set()]

    @tolerant
    def last_record(self, batches: list[Any]) -> SentRecord | None:
        noted = [_batch_of(batch.produce_future) for batch in batches]
        return slowest(record for batch in noted if batch for record in list(batch.records.values())[:1])

    def _around_block(self, lacks: Callable[..., tuple[str, Phase] | None], method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            # Asked beforehand: a call that is merely slow may have been waiting for the interpreter.
            lack = lacks(*args, **kwargs)
            if lack is None:
                return method(*args, **kwargs)
            topic, phase = lack
            call = sending.get()
            ended = partial(self._recorder.blocked, topic, call[1] if call else None, phase, monotonic_ns())
            try:
                result = method(*args, **kwargs)
            except BaseException as error:
                ended(error)
                raise
            ended(None)
            return result

        return wrapper

    @tolerant
    def _lacks_metadata(self, producer: Any, topic: object, *_: Any, **__: Any) -> tuple[str, Phase] | None:
        if isinstance(topic, str) and producer._metadata.partitions_for_topic(topic) is None:
            return topic, Phase.METADATA
        return None

    @tolerant
    def _lacks_buffer(self, pool: Any, *_: Any, **__: Any) -> tuple[str, Phase] | None:
        if not pool._free and pool._poolable_size and (call := sending.get()):
            return call[1].topic, Phase.BUFFER
        return None

    # On the client's I/O thread.

    @tolerant
    def _note_requests(self, _sender: Any, batches_by_broker: dict[int, list[Any]]) -> None:
        for broker, batches in batches_by_broker.items():
            now = monotonic_ns()
            for batch in batches:
                if noted := _batch_of(batch.produce_future):
                    noted.progress.sent(broker, now)

    def _around_answer(self, note: Callable[..., list[Any] | None], method: Method) -> Method:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            batches = note(*args, **kwargs)  # first, because the method wakes the waiters
            try:
                return method(*args, **kwargs)
            finally:
                self._note_outcomes(batches or [])

        return wrapper

    @tolerant
    def _note_response(
        self, _sender: Any, broker: int, _send_time: float, batches: list[Any], response: Any
    ) -> list[Any]:
        now = monotonic_ns()
        throttle = getattr(response, "throttle_time_ms", 0) * 1_000_000
        for batch in batches:
            if noted := _batch_of(batch.produce_future):
                noted.progress.answer(now)
                if throttle:
                    start = now - throttle if noted.throttle_precedes_answer else now
                    noted.progress.producer.throttled(broker, start, start + throttle)
        return batches

    @tolerant
    def _note_failure(self, sender: Any, batches: list[Any], broker: int, _error: Any) -> list[Any] | None:
        return self._note_response(sender, broker, 0, batches, None)

    @tolerant
    def _note_outcomes(self, batches: list[Any]) -> None:
        now = monotonic_ns()
        for batch in batches:
            if noted := _batch_of(batch.produce_future):
                if batch.produce_future.is_done:
                    noted.progress.finished = min(noted.progress.finished, now)
                else:
                    noted.progress.retry()

    @tolerant
    def _note_split(self, future: Any, new_produce_future: Any, *_: Any) -> None:
        """The broker refused a batch as too large, and the client moves its records to smaller ones."""
        old = _batch_of(future._produce_future)
        if old is None or (record := old.records.get(id(future))) is None:
            return
        new = _batch_of(new_produce_future)
        if new is None:
            new = replace(old, progress=replace(old.progress), records={})
            new.progress.retry()
            setattr(new_produce_future._latch, NOTES, new)
        new.records[id(future)] = record
        record.progress = new.progress


def _notes_on(producer: Any) -> ProducerNotes:
    notes: ProducerNotes | None = getattr(producer, NOTES, None)
    if notes is None:
        leader_of = partial(leader_in, weakref.ref(producer._metadata))
        notes = ProducerNotes(producer.config["acks"], producer.config["linger_ms"], leader_of)
        setattr(producer, NOTES, notes)
    return notes
