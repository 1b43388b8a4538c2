"""The background thread that makes each message's first attempt, with acks=0."""

import time
from collections import deque

from otel_gap.outbox.background import BackgroundWorker
from otel_gap.outbox.message import Message
from otel_gap.outbox.producer import Delivery, KafkaSettings, NonBlockingProducer, poll_interval

QUEUE_BYTES = 32 * 2**20
_OBJECT_BYTES = 500  # what Python adds to a queued message
_BATCH_BYTES = 512 * 2**10
_TIMEOUT = 10.0
_MISSING_AFTER = 1.0  # seconds without a topic's metadata before it is warned of, and asked for less often
_LAST_WRITE = 0.05  # kafka-python reports success a moment before it buffers the request


class Sender(BackgroundWorker):
    """A queue of bounded size for each topic, and the thread that produces from them."""

    def __init__(self, settings: KafkaSettings, due_after: float) -> None:
        self._settings, self._due_after = settings, due_after
        self._producer: NonBlockingProducer | None = None
        super().__init__("otel-gap-outbox-sender")

    def submit(self, message: Message) -> None:
        """Never blocks. A full queue drops the oldest of its longest topic, which the relay will send."""
        with self._changed:
            self._queues.setdefault(message.topic, deque()).append((time.monotonic(), message))
            self._queued_bytes += message.size + _OBJECT_BYTES
            is_full = self._queued_bytes > QUEUE_BYTES
            while self._queued_bytes > QUEUE_BYTES:
                self._pop(max(self._queues, key=lambda topic: len(self._queues[topic])))
            self._start()
            self._changed.notify()
        if is_full:
            self._warnings.warn("Kafka is not keeping up, so messages are left for the relay to send")

    def _empty_queue(self) -> None:
        self._queues: dict[str, deque[tuple[float, Message]]] = {}  # by topic; none is empty
        self._queued_bytes = 0
        self._missing_since: dict[str, float] = {}  # by topic
        self._ask_at: dict[str, float] = {}  # when to look for a missing topic again

    def _reset(self) -> None:
        super()._reset()
        if self._producer:
            self._producer.disown()
            self._producer = None

    def _work(self) -> None:
        # One batch for each topic at a time, because kafka-python puts no limit on what it buffers.
        deliveries: dict[str, Delivery] = {}
        try:
            while (topics := self._ready_topics(may_wait=not deliveries)) or deliveries:
                if self._producer is None:
                    self._producer = NonBlockingProducer(self._settings, acks=0, timeout=_TIMEOUT)
                    self._drain_first_at_exit()  # before the hook that kafka-python has just registered
                for topic in topics:
                    if topic not in deliveries and (batch := self._take_batch(self._producer, topic)):
                        deliveries[topic] = Delivery(self._producer, batch)
                deliveries = {topic: each for topic, each in deliveries.items() if not self._is_over(each)}
                if deliveries:
                    time.sleep(poll_interval(each.sent_at for each in deliveries.values()))
            time.sleep(_LAST_WRITE)
        finally:
            if producer := self._producer:
                self._producer = None
                producer.close()

    def _failed(self, reason: str) -> None:
        self._warnings.warn("cannot send to Kafka (%s); the relay will send what is stored", reason)

    def _ready_topics(self, *, may_wait: bool) -> list[str]:
        """The topics to send to now. With `may_wait`, there are none only once it is closed and drained."""
        with self._changed:
            while True:
                now = time.monotonic()
                for topic in list(self._queues):
                    # From then on the relay sends it, and ours would only be a repeat.
                    while topic in self._queues and now - self._queues[topic][0][0] > self._due_after:
                        self._pop(topic)
                waits = {topic: self._ask_at.get(topic, now) - now for topic in self._queues}
                ready = [topic for topic, wait in waits.items() if wait <= 0]
                if ready or not may_wait or (self._closing.is_set() and not self._queues):
                    return ready
                self._changed.wait(min(waits.values(), default=None))

    def _take_batch(self, producer: NonBlockingProducer, topic: str) -> list[Message]:
        """The topic's oldest messages. They stay queued while Kafka does not know it."""
        if error := producer.topic_error(topic):
            now = time.monotonic()
            missing_for = now - self._missing_since.setdefault(topic, now)
            self._ask_at[topic] = now + min(missing_for / 2, _MISSING_AFTER)
            if missing_for >= _MISSING_AFTER:
                self._warnings.warn("cannot send to %s yet (%s); its messages are stored", topic, error)
            return []
        batch, room = [], _BATCH_BYTES
        with self._changed:
            while topic in self._queues and room > 0:
                batch.append(self._pop(topic))
                room -= batch[-1].size + _OBJECT_BYTES
        self._missing_since.pop(topic, None)
        self._ask_at.pop(topic, None)
        return batch

    def _is_over(self, delivery: Delivery) -> bool:
        if is_over := delivery.advance():
            if error := next(filter(None, delivery.errors), None):
                self._failed(error)
        elif time.monotonic() - delivery.sent_at > 1.5 * _TIMEOUT:  # the client should have given up by now
            raise TimeoutError(f"the broker took nothing for {1.5 * _TIMEOUT:.0f} s")
        return is_over

    def _pop(self, topic: str) -> Message:
        _, message = self._queues[topic].popleft()
        if not self._queues[topic]:
            del self._queues[topic]
        self._queued_bytes -= message.size + _OBJECT_BYTES
        return message
