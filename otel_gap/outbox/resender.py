"""The relay's second job: send the table's due rows to Kafka again."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC

from opentelemetry import metrics

from otel_gap import conventions
from otel_gap.forks import fork_safe
from otel_gap.outbox import telemetry
from otel_gap.outbox.failures import ThrottledWarnings, describe
from otel_gap.outbox.message import Message, UnreadableEntryError, decode
from otel_gap.outbox.producer import Delivery, KafkaSettings, NonBlockingProducer, poll_interval
from otel_gap.outbox.sql_store import ClaimedRow, RetryOutcome, RowClaim, SqlStore

_MAX_BACKOFF = 3600.0
_MAX_TOPIC_WAIT = 5.0
_MAX_BYTES_IN_FLIGHT = 64 * 2**20
_NEVER_CONFIRMED = "Kafka took it, but no consumer confirmed it"


@dataclass(eq=False)
class _TopicBatch:
    """The rows of one claim and one topic, while they are being sent."""

    topic: str
    token: str
    rows: list[ClaimedRow]
    size: int
    delivery: Delivery
    deadline: float


class Resender:
    """Sends due rows with acks=all. A row stays until it is confirmed, and backs off meanwhile.

    Each topic has one batch in flight at most, and no topic waits for another.
    """

    def __init__(
        self, sql: SqlStore, kafka: KafkaSettings, *, max_retries: int, backoff: float, lease: float
    ) -> None:
        self._sql, self._kafka = sql, kafka
        self._max_retries, self._backoff, self._lease = max_retries, backoff, lease
        self._producer: NonBlockingProducer | None = None
        self._batches: list[_TopicBatch] = []
        self._warnings = ThrottledWarnings()
        self._retries = metrics.get_meter(telemetry.SCOPE).create_counter(
            conventions.OUTBOX_RETRIES, "{message}", "Attempts to send a message again"
        )
        fork_safe(self._retries)
        self._retries.add(0)  # a rate misses the first event of a new series

    def resend_due(
        self, stop: threading.Event, *, interval: float = 1.0, among: Sequence[str] | None = None
    ) -> Iterator[Counter[str]]:
        """Yields how many were `sent`, `failed` or `dead`, until nothing is due or in flight.

        While a topic waits, it looks for other topics' rows every `interval` seconds.
        """
        claim_at = 0.0
        while True:
            counts: Counter[str] = Counter()
            has_room = sum(batch.size for batch in self._batches) < _MAX_BYTES_IN_FLIGHT
            if time.monotonic() >= claim_at and has_room and not stop.is_set():
                # Sending ends well inside the lease, so that no other relay takes over a row in flight.
                deadline = time.monotonic() + self._lease * 2 / 3
                claim = self._sql.claim(self._lease, among, [batch.topic for batch in self._batches])
                if claim.rows:
                    counts += self._start(claim, deadline)
                else:
                    claim_at = time.monotonic() + interval
            counts += self._settle_finished()
            if counts:
                claim_at = 0.0
                yield counts
            elif self._batches:
                time.sleep(poll_interval(batch.delivery.sent_at for batch in self._batches))
            else:
                return

    def close(self) -> None:
        if producer := self._producer:
            self._producer = None
            producer.close()

    def _start(self, claim: RowClaim, deadline: float) -> Counter[str]:
        dead = {}
        by_topic: dict[str, dict[ClaimedRow, Message]] = defaultdict(dict)
        for row in claim.rows:
            if row.retry_count >= self._max_retries:
                dead[row.id] = RetryOutcome(row.retry_count, None, row.last_error or _NEVER_CONFIRMED)
                continue
            try:
                message = decode(row.entry)
                by_topic[message.topic][row] = message
            except UnreadableEntryError as error:
                dead[row.id] = RetryOutcome(row.retry_count, None, str(error))
        self._sql.settle_claim(claim.token, dead)
        counts = Counter(dead=len(dead))
        if not by_topic:
            return counts
        try:
            self._producer = producer = self._producer or NonBlockingProducer(
                self._kafka, acks="all", timeout=min(self._lease / 3, 30)
            )
        except Exception as error:  # no broker, or an option's value that kafka-python refuses
            rows = [row for messages in by_topic.values() for row in messages]
            return counts + self._settle(claim.token, rows, [describe(error)] * len(rows))
        # Not this host's clock: Kafka 4 refuses a record that is over an hour ahead.
        timestamp_ms = round(claim.time.replace(tzinfo=UTC).timestamp() * 1000)
        topic_wait = min(self._lease / 6, _MAX_TOPIC_WAIT)
        for topic, messages in by_topic.items():
            delivery = Delivery(
                producer, [*messages.values()], topic_wait=topic_wait, timestamp_ms=timestamp_ms
            )
            size = sum(message.size for message in messages.values())
            self._batches.append(_TopicBatch(topic, claim.token, [*messages], size, delivery, deadline))
        return counts

    def _settle_finished(self) -> Counter[str]:
        now = time.monotonic()
        finished = [batch for batch in self._batches if batch.delivery.advance(now < batch.deadline)]
        if any(now >= batch.deadline and batch not in finished for batch in self._batches):
            self.close()  # or it would go on trying after the lease
            finished = self._batches
        self._batches = [batch for batch in self._batches if batch not in finished]
        counts: Counter[str] = Counter()
        for batch in finished:
            counts += self._settle(batch.token, batch.rows, batch.delivery.errors)
        return counts

    def _settle(self, token: str, rows: list[ClaimedRow], errors: Sequence[str | None]) -> Counter[str]:
        self._retries.add(len(rows))
        if reason := next(filter(None, errors), None):
            self._warnings.warn("cannot send to Kafka: %s", reason)
        outcomes = {row.id: self._after_attempt(row, error) for row, error in zip(rows, errors, strict=True)}
        self._sql.settle_claim(token, outcomes)
        return Counter("failed" if error else "sent" for error in errors)

    def _after_attempt(self, row: ClaimedRow, error: str | None) -> RetryOutcome:
        wait = min(self._backoff * 2.0 ** min(row.retry_count, 64), max(_MAX_BACKOFF, self._backoff))
        return RetryOutcome(row.retry_count + 1, wait, error)
