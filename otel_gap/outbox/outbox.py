"""`Outbox`, which stores a message, hands it to Kafka without waiting, and deletes it once confirmed."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from opentelemetry import metrics, trace

from otel_gap import conventions
from otel_gap.errors import InputError
from otel_gap.forks import fork_safe
from otel_gap.outbox import redis_store, sql_store, telemetry
from otel_gap.outbox.background import CLOSE_TIMEOUT
from otel_gap.outbox.failures import OutboxError, ThrottledWarnings, check_seconds
from otel_gap.outbox.message import ID_HEADER, Headers, Message, encode, header_size, is_id, new_id
from otel_gap.outbox.producer import KafkaSettings
from otel_gap.outbox.sender import Sender

_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_REDIS_PAUSE = 2.0  # seconds without Redis after it fails, so that few callers pay its timeout


def _as_bytes(data: object, what: str) -> bytes:
    if isinstance(data, str):
        return data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return bytes(data)
    raise TypeError(f"{what} must be bytes or str, not {type(data).__name__}")


def _own_copy(headers: Mapping[str, bytes | str] | Iterable[tuple[str, bytes | str]] | None) -> Headers:
    copy = []
    for name, value in headers.items() if isinstance(headers, Mapping) else headers or ():
        if not isinstance(name, str):
            raise TypeError(f"a header's name must be str, not {type(name).__name__}")
        copy.append((name, _as_bytes(value, f"the header {name!r}")))
    return copy


class Outbox:
    """Sends each message at least once, in no set order, without making the caller wait for Kafka.

    One serves all threads, and forked children too. Making it opens no connection.

    Args:
        kafka: The brokers, as `host:port`.
        sql: The SQLAlchemy URL of the database for `retry_push_record`.
        redis: The URL of the Redis that is tried first.
        due_after: Seconds after which a message that is not confirmed is sent again.
        redis_timeout: Seconds after which Redis counts as slow, and SQL takes the message.
        sql_timeout: Seconds after which a call to the database fails. `send` ends within the two timeouts.
        redis_replicas: How many replicas must have a message, or else SQL takes it. By default one, if
            the primary has any.
        redis_prefix: Keeps apart the outboxes that share a Redis.
        kafka_options: More arguments for kafka-python's `KafkaProducer`, such as those for TLS and SASL.
    """

    def __init__(
        self,
        *,
        kafka: str | Sequence[str],
        sql: str = sql_store.DEFAULT_URL,
        redis: str | None = None,
        due_after: float = 180.0,
        redis_timeout: float = 0.25,
        sql_timeout: float = sql_store.DEFAULT_TIMEOUT,
        redis_replicas: int | None = None,
        redis_prefix: str = redis_store.DEFAULT_PREFIX,
        kafka_options: Mapping[str, Any] | None = None,
    ) -> None:
        check_seconds(due_after=due_after, redis_timeout=redis_timeout, sql_timeout=sql_timeout)
        if not (redis_replicas is None or (type(redis_replicas) is int and redis_replicas >= 0)):
            raise InputError(f"redis_replicas is a count, or None, not {redis_replicas!r}")
        self._kafka = KafkaSettings(kafka, kafka_options)
        self._sql = sql_store.SqlStore(sql, timeout=sql_timeout)
        self._redis = None
        if redis:
            self._redis = redis_store.RedisStore(
                redis, prefix=redis_prefix, timeout=redis_timeout, replicas=redis_replicas, logs_risks=True
            )
        self._due_after = due_after
        self._sender = Sender(self._kafka, due_after)
        self._warnings = ThrottledWarnings()
        self._redis_paused_until = 0.0
        self._is_closed = False
        self._tracer = trace.get_tracer(telemetry.SCOPE)
        self._settled = metrics.get_meter(telemetry.SCOPE).create_counter(
            conventions.OUTBOX_SETTLED, "{message}", "Confirmed messages, by the store they were deleted from"
        )
        fork_safe(self._settled)
        self._count_settled(0, 0)  # a rate misses the first event of a new series

    def send(
        self,
        topic: str,
        value: bytes | str | None = None,
        *,
        key: bytes | str | None = None,
        headers: Mapping[str, bytes | str] | Iterable[tuple[str, bytes | str]] | None = None,
    ) -> str:
        """Store the message and return its id. Text is sent as UTF-8.

        Raises `OutboxError` if no store took it, and `ValueError` or `TypeError` if Kafka never would.
        """
        if self._is_closed:
            raise OutboxError("the outbox is closed")
        if not (isinstance(topic, str) and _TOPIC.fullmatch(topic)):
            raise InputError(f"{topic!r} is not a topic: use up to 249 of A-Z, a-z, 0-9, '.', '_' and '-'")
        if key is None and value is None:
            raise InputError("a message needs a key or a value")
        key = None if key is None else _as_bytes(key, "the key")
        value = None if value is None else _as_bytes(value, "the value")
        given, message_id = _own_copy(headers), new_id(key)
        with telemetry.storing(self._tracer, topic, message_id, given) as span:
            tracing = telemetry.current_headers()
            # Headers passed on from a consumed record hold that record's id and context.
            ours = dict([*tracing, (ID_HEADER, message_id.encode())])
            message = Message(topic, key, value, [*(h for h in given if h[0] not in ours), *ours.items()])
            # Instrumentation of the client adds the context a second time.
            if (size := message.size + header_size(tracing)) > self._kafka.size_limit:
                raise InputError(
                    f"the message takes {size:,} bytes, and Kafka's max_request_size is "
                    f"{self._kafka.size_limit:,}: raise that in kafka_options, in the relay and on the broker"
                )
            span.set_attribute(conventions.OUTBOX_STORE, self._store(message_id, message))
            self._sender.submit(message)
        return message_id

    def confirm(self, ids: Iterable[str]) -> dict[str, int]:
        """Delete handled messages. Returns how many were in `redis`, in `sql`, and `unknown` to both.

        Raises `OutboxError` if some may remain. Confirming again does no harm.
        """
        if isinstance(ids, str):
            raise TypeError("give a list of ids, not one string")
        distinct = list(dict.fromkeys(ids))
        wanted = [message_id for message_id in distinct if is_id(message_id)]
        moving: list[str] = []
        elsewhere, redis_error = wanted, None
        if self._redis:
            try:
                moving, elsewhere = self._redis.confirm(wanted)
            except OutboxError as error:
                redis_error = error
        in_redis, in_sql = len(wanted) - len(moving) - len(elsewhere), len(moving)
        try:
            self._sql.delete(moving)  # if the row is not there yet, the mover deletes it
            in_sql += self._sql.delete(elsewhere)
        finally:
            self._count_settled(in_redis, in_sql)
        if redis_error and in_sql < len(wanted):
            raise redis_error
        return {"redis": in_redis, "sql": in_sql, "unknown": len(distinct) - in_redis - in_sql}

    def close(self, *, timeout: float = CLOSE_TIMEOUT) -> None:
        """Give queued messages up to `timeout` seconds to leave. The relay sends the rest."""
        self._is_closed = True
        self._sender.close(timeout)
        self._sql.database.close()
        if self._redis:
            self._redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _store(self, message_id: str, message: Message) -> str:
        """The name of the store that took it."""
        entry = encode(message)
        is_paused = time.monotonic() < self._redis_paused_until
        redis_error = None
        if self._redis and not is_paused:
            if not (redis_error := self._try_redis(self._redis, message_id, entry)):
                return "redis"
            self._warnings.warn("%s; messages go to SQL meanwhile", redis_error)
        # A write that Redis was slow to answer may still land. Both copies have one id, so the worst
        # that follows is a repeat, which the consumer drops and confirms.
        try:
            self._sql.add([sql_store.NewRow(message_id, message.topic, message.key, entry, self._due_after)])
        except OutboxError as sql_error:
            if (
                self._redis
                and is_paused
                and not (redis_error := self._try_redis(self._redis, message_id, entry))
            ):
                return "redis"
            reasons = "; ".join(str(error) for error in (redis_error, sql_error) if error)
            raise OutboxError(f"the message was not stored: {reasons}") from None
        return "sql"

    def _try_redis(self, redis: redis_store.RedisStore, message_id: str, entry: bytes) -> OutboxError | None:
        try:
            redis.add(message_id, entry, self._due_after)
        except OutboxError as error:
            self._redis_paused_until = time.monotonic() + _REDIS_PAUSE
            return error
        self._redis_paused_until = 0.0
        return None

    def _count_settled(self, in_redis: int, in_sql: int) -> None:
        self._settled.add(in_sql, {conventions.OUTBOX_STORE: "sql"})
        if self._redis:  # without it there is no share to watch
            self._settled.add(in_redis, {conventions.OUTBOX_STORE: "redis"})
