"""The first attempt: produced with acks=0, from a queue of bounded size, by a thread of its own."""

import time
from collections import deque

from otel_gap.outbox.background import Background
from otel_gap.outbox.message import Message
from otel_gap.outbox.producer import KafkaSettings, Producer

QUEUE_BYTES = 32 * 2**20
_OBJECT_BYTES = 500  # what Python adds to a queued message
_BATCH_BYTES = 512 * 2**10
_TIMEOUT = 10.0
# A topic without metadata holds up the others this long, and then rests.
_METADATA_WAIT = 0.25
_REST = 1.0
_LAST_WRITE = 0.05  # kafka-python reports success a moment before it buffers the request


class Sender(Background):
    def __init__(self, settings: KafkaSettings, due_after: float) -> None:
        self._settings, self._due_after = settings, due_after
        self._producer: Producer | None = None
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
            self._complaints.warn("Kafka is not keeping up, so messages are left for the relay to send")

    def _empty_queue(self) -> None:
        self._queues: dict[str, deque[tuple[float, Message]]] = {}  # by topic; none is empty
        self._queued_bytes = 0
        self._resting_until: dict[str, float] = {}
        self._missing_topics: set[str] = set()

    def _reset(self) -> None:
        super()._reset()
        if self._producer:
            self._producer.disown()
            self._producer = None

    def _work(self) -> None:
        try:
            while topics := self._wait_for_topics():
                if self._producer is None:
                    self._producer = Producer(self._settings, acks=0, timeout=_TIMEOUT, block=_METADATA_WAIT)
                    self._drain_first_at_exit()  # before the hook that kafka-python has just registered
                for topic in topics:
                    self._send_batch(self._producer, topic)
            time.sleep(_LAST_WRITE)
        finally:
            if producer := self._producer:
                self._producer = None
                producer.close()

    def _failed(self, reason: str) -> None:
        self._complaints.warn("cannot send to Kafka (%s); the relay will send what is stored", reason)

    def _wait_for_topics(self) -> list[str]:
        """The topics that have messages and are not resting; none once closed and drained."""
        with self._changed:
            while True:
                now = time.monotonic()
                for topic in list(self._queues):
                    # From then on the relay sends it, and ours would only be a repeat.
                    while topic in self._queues and now - self._queues[topic][0][0] > self._due_after:
                        self._pop(topic)
                self._resting_until = {topic: end for topic, end in self._resting_until.items() if end > now}
                ready = [topic for topic in self._queues if topic not in self._resting_until]
                if ready or (self._closing.is_set() and not self._queues):
                    return ready
                self._changed.wait(_REST if self._queues else None)

    def _send_batch(self, producer: Producer, topic: str) -> None:
        if error := producer.find_topic(topic):
            self._resting_until[topic] = time.monotonic() + _REST
            if topic in self._missing_topics:  # the first wait is too short to mean trouble
                self._complaints.warn("cannot send to %s yet (%s); its messages are stored", topic, error)
            self._missing_topics.add(topic)
            return
        self._missing_topics.discard(topic)
        batch, room = [], _BATCH_BYTES
        with self._changed:
            while topic in self._queues and room > 0:
                batch.append(self._pop(topic))
                room -= batch[-1].size + _OBJECT_BYTES
        # One batch at a time, because kafka-python puts no limit on what it buffers.
        errors, in_time = producer.deliver(batch, time.monotonic() + _TIMEOUT)
        if not in_time:
            raise TimeoutError(f"the broker took nothing for {_TIMEOUT:.0f} s")
        if error := next(filter(None, errors), None):
            self._failed(error)

    def _pop(self, topic: str) -> Message:
        _, message = self._queues[topic].popleft()
        if not self._queues[topic]:
            del self._queues[topic]
        self._queued_bytes -= message.size + _OBJECT_BYTES
        return message
