"""The two jobs of `otel-gap outbox relay`: move overdue entries to SQL, and send due rows again."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress

from opentelemetry import metrics

from otel_gap import conventions
from otel_gap.forks import fork_safe
from otel_gap.outbox import telemetry
from otel_gap.outbox.failures import Complaints, OutboxError, describe
from otel_gap.outbox.message import SHARDS, Message, UnreadableEntryError, decode
from otel_gap.outbox.producer import TOO_LATE, KafkaSettings, Producer
from otel_gap.outbox.redis_store import Overdue, RedisStore
from otel_gap.outbox.sql_store import ClaimedRow, NewRow, Outcome, SqlStore

_LONGEST_BACKOFF = 3600.0
_NEVER_CONFIRMED = "Kafka took it, but no consumer confirmed it"


def _row_for(overdue: Overdue) -> NewRow:
    if not overdue.entry:
        return NewRow(overdue.id, "", None, b"", None, overdue.age, "Redis lost the entry: does it evict?")
    try:
        message = decode(overdue.entry)
    except UnreadableEntryError as error:
        return NewRow(overdue.id, "", None, overdue.entry, None, overdue.age, str(error))
    return NewRow(overdue.id, message.topic, message.key, overdue.entry, 0.0, overdue.age)


def move(redis: RedisStore, sql: SqlStore, *, lease: float, stop: threading.Event) -> Counter[str]:
    """Move all that is overdue. An entry leaves Redis only after its row is committed."""
    tally: Counter[str] = Counter()
    shards, failure = list(range(SHARDS)), None
    while shards and not stop.is_set():
        shard = shards.pop(0)
        try:
            claim = redis.claim(shard, lease)
        except OutboxError as error:
            failure = error  # in a cluster, the other shards may be well
            continue
        if claim is None:
            continue
        rows = [_row_for(overdue) for overdue in claim.overdue]
        try:
            sql.add(rows)
            redis.finish(claim, sql.delete)
        except OutboxError:
            with suppress(OutboxError):
                redis.release(claim)
            raise
        tally.update("dead" if row.due_after is None else "moved" for row in rows)
        shards.append(shard)
    if failure:
        raise failure
    return tally


class Resender:
    """Sends due rows with acks=all. A row stays until it is confirmed, and backs off meanwhile."""

    def __init__(
        self, sql: SqlStore, kafka: KafkaSettings, *, max_retries: int, backoff: float, lease: float
    ) -> None:
        self._sql, self._kafka = sql, kafka
        self._max_retries, self._backoff, self._lease = max_retries, backoff, lease
        self._producer: Producer | None = None
        self._missing_topics: set[str] = set()
        self._complaints = Complaints()
        self._retries = metrics.get_meter(telemetry.SCOPE).create_counter(
            conventions.OUTBOX_RETRIES, "{message}", "Attempts to send a message again"
        )
        fork_safe(self._retries)
        self._retries.add(0)  # a rate misses the first event of a new series

    def resend_batch(self, among: Sequence[str] | None = None) -> Counter[str]:
        """How many were `sent`, `failed` or `dead`. Empty once nothing is due."""
        # Sending ends well inside the lease, so that no other relay takes over a row in flight.
        deadline = time.monotonic() + self._lease * 2 / 3
        token, rows = self._sql.claim(self._lease, among)
        outcomes, messages = {}, {}
        for row in rows:
            if row.retry_count >= self._max_retries:
                outcomes[row.id] = Outcome(row.retry_count, None, row.last_error or _NEVER_CONFIRMED)
                continue
            try:
                messages[row.id] = decode(row.entry)
            except UnreadableEntryError as error:
                outcomes[row.id] = Outcome(row.retry_count, None, str(error))
        tally = +Counter(dead=len(outcomes))
        errors = self._deliver(messages, deadline) if messages else {}
        for row in rows:
            if row.id in messages:
                outcomes[row.id] = self._after_attempt(row, errors[row.id])
                tally["failed" if errors[row.id] else "sent"] += 1
        self._retries.add(len(messages))
        if reason := next(filter(None, errors.values()), None):
            self._complaints.warn("cannot send to Kafka: %s", reason)
        self._sql.settle_claim(token, outcomes)
        return tally

    def close(self) -> None:
        if producer := self._producer:
            self._producer = None
            producer.close()

    def _after_attempt(self, row: ClaimedRow, error: str | None) -> Outcome:
        wait = min(self._backoff * 2.0 ** min(row.retry_count, 64), max(_LONGEST_BACKOFF, self._backoff))
        return Outcome(row.retry_count + 1, wait, error)

    def _deliver(self, messages: dict[str, Message], deadline: float) -> dict[str, str | None]:
        try:
            self._producer = producer = self._producer or Producer(
                self._kafka, acks="all", timeout=min(self._lease / 3, 30), block=min(self._lease / 6, 5)
            )
        except Exception as error:  # no broker, or an option's value that kafka-python refuses
            return dict.fromkeys(messages, describe(error))
        by_topic = defaultdict(list)
        for message_id, message in messages.items():
            by_topic[message.topic].append(message_id)
        errors: dict[str, str | None] = {}
        # Topics that were missing last time go last, so that the wait for them costs the others nothing.
        for topic in sorted(by_topic, key=self._missing_topics.__contains__):
            ids = by_topic[topic]
            if time.monotonic() >= deadline:
                errors |= dict.fromkeys(ids, TOO_LATE)
            elif reason := producer.find_topic(topic):
                self._missing_topics.add(topic)
                errors |= dict.fromkeys(ids, reason)
            else:
                self._missing_topics.discard(topic)
                results, in_time = producer.deliver([messages[message_id] for message_id in ids], deadline)
                errors.update(zip(ids, results, strict=True))
                if not in_time:
                    self.close()  # or it would go on trying after the lease
        return errors
