"""All use of kafka-python: its settings, a producer that does not block, and one topic's delivery."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from kafka import KafkaProducer, errors
from kafka.errors import KafkaError, KafkaTimeoutError, TopicAuthorizationFailedError

from otel_gap.errors import InputError
from otel_gap.outbox.failures import describe
from otel_gap.outbox.message import Message
from otel_gap.outbox.telemetry import attached, context_in

TOO_LATE = "Kafka did not answer in time"

# By Kafka's codes: unknown (which is all that old clients make of 87), corrupt, too large, batch too large,
# invalid timestamp and invalid record.
_RECORD_ERRORS = tuple(
    errors.kafka_errors[code] for code in (-1, 2, 10, 18, 32, 87) if code in errors.kafka_errors
)

_RESERVED = (
    "acks",
    "bootstrap_servers",
    "enable_idempotence",
    "kafka_client",
    "key_serializer",
    "transactional_id",
    "value_serializer",
)


class KafkaSettings:
    """The brokers and the client's options, checked at once: the producer is made later, out of sight."""

    def __init__(self, servers: str | Sequence[str], options: Mapping[str, Any] | None = None) -> None:
        listed = servers.split(",") if isinstance(servers, str) else servers or ()
        self.servers = [server.strip() for server in listed if server.strip()]
        if not self.servers or any("@" in server for server in self.servers):
            raise InputError("give Kafka's address as host:port, or several with commas between")
        self.options = dict(options or {})
        for name in self.options:
            if name in _RESERVED:
                raise InputError(f"the outbox sets the Kafka option {name} itself: leave it out")
            if name not in KafkaProducer.DEFAULT_CONFIG:
                raise InputError(f"{name!r} is not an option of kafka-python's KafkaProducer")
        if isinstance(version := self.options.get("api_version"), list):  # JSON has no tuples
            self.options["api_version"] = tuple(version)
        self.size_limit = self.options.get(
            "max_request_size", KafkaProducer.DEFAULT_CONFIG["max_request_size"]
        )
        if not isinstance(self.size_limit, int):
            raise InputError("the Kafka option max_request_size is a number of bytes")


class NonBlockingProducer:
    """A KafkaProducer that blocks only while it is made and closed, so that no topic can hold up another."""

    def __init__(self, settings: KafkaSettings, *, acks: int | str, timeout: float) -> None:
        """`timeout` bounds connecting, and the time for which a record is tried."""
        unless_made = ExitStack()

        def network_client(**config: Any) -> Any:
            # A constructor that finds no broker leaves this open, which in an outage uses up descriptors.
            return unless_made.enter_context(closing(KafkaProducer.DEFAULT_CONFIG["kafka_client"](**config)))

        request_ms = settings.options.get("request_timeout_ms", round(timeout * 1000))
        defaults = {
            "acks": acks,
            "enable_idempotence": False,  # the consumer drops repeats, and one bad record must not poison it
            "bootstrap_timeout_ms": round(timeout * 1000),
            "request_timeout_ms": request_ms,
            "delivery_timeout_ms": request_ms + settings.options.get("linger_ms", 0),
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
            "kafka_client": network_client,
        }
        known = {name: value for name, value in defaults.items() if name in KafkaProducer.DEFAULT_CONFIG}
        options = known | settings.options | {"max_block_ms": 1}  # enough to ask for a topic's metadata
        self._has_acks = acks != 0
        with unless_made:
            self._client = KafkaProducer(bootstrap_servers=settings.servers, **options)
            unless_made.pop_all()

    def topic_error(self, topic: str) -> str | None:
        """Why nothing can be sent to this topic yet, if that is so. Kafka is then asked about it."""
        try:
            self._client.partitions_for(topic)
        except KafkaTimeoutError:
            if topic in self._client._metadata.unauthorized_topics:
                return describe(TopicAuthorizationFailedError(topic))
            return f"Kafka has no topic {topic}, or does not answer"
        except (KafkaError, ValueError) as error:
            return describe(error)
        return None

    def send(self, message: Message, timestamp_ms: int | None) -> Any:
        """The record's future, or as text the reason why the client refused it."""
        # Instrumentation of the client starts a span here, and adds to the list of headers.
        with attached(context_in(message.headers)):
            try:
                return self._client.send(
                    message.topic,
                    value=message.value,
                    key=message.key,
                    headers=list(message.headers),
                    timestamp_ms=timestamp_ms,
                )
            except Exception as error:  # of many kinds, and about this message alone
                return describe(error)

    def has_unwritten_bytes(self) -> bool:
        # With acks=0, kafka-python 3 reports success once a request is in a write buffer that has no
        # limit, so a frozen broker would fill our memory. Earlier versions write before they report.
        manager = None if self._has_acks else getattr(self._client._sender._client, "_manager", None)
        connections = list(manager._conns.values()) if manager else []
        return any(getattr(connection.transport, "_write_buffer", None) for connection in connections)

    def close(self) -> None:
        """Whatever is still on its way is dropped."""
        # With records pending, kafka-python's close() raises before it has stopped its thread.
        self._client._sender.force_close()
        with suppress(KafkaError):
            self._client.close(timeout=1)
        self.disown()

    def disown(self) -> None:
        """Stop its finalizer and exit hook. In a forked child they would close the parent's connections."""
        self._client._closed = True


class Delivery:
    """Messages of one topic on their way to Kafka. Call `advance` until it returns True.

    Kafka refuses a whole batch for one bad record, so refused messages are sent again in halves, until
    each has succeeded or has failed alone.
    """

    def __init__(
        self,
        producer: NonBlockingProducer,
        messages: Sequence[Message],
        *,
        topic_wait: float = 0.0,
        timestamp_ms: int | None = None,
    ) -> None:
        self.sent_at = time.monotonic()
        self.errors: list[str | None] = [TOO_LATE] * len(messages)  # None once Kafka has the message
        self._producer, self._messages, self._timestamp_ms = producer, messages, timestamp_ms
        self._topic_deadline = self.sent_at + topic_wait
        self._unsent = [list(range(len(messages)))]  # groups of positions in `messages`
        self._futures: dict[int, Any] = {}
        self._suspects: list[int] = []  # those of the last group that failed, perhaps for another's fault
        self._group_size = 0

    def advance(self, may_send: bool = True) -> bool:
        """Do what can be done without waiting. Returns whether `errors` is final."""
        for position, future in list(self._futures.items()):
            if future.is_done:
                del self._futures[position]
                self.errors[position] = describe(future.exception) if future.failed() else None
                if future.failed() and _may_blame_one_record(future.exception):
                    self._suspects.append(position)
        if self._futures or self._producer.has_unwritten_bytes():
            return False
        if self._suspects and self._group_size > 1:
            middle = len(self._suspects) // 2
            self._unsent += filter(None, (self._suspects[middle:], self._suspects[:middle]))
        self._suspects = []
        if not (self._unsent and may_send):
            return True
        if error := self._producer.topic_error(self._messages[0].topic):
            for position in (position for group in self._unsent for position in group):
                self.errors[position] = error
            return time.monotonic() >= self._topic_deadline
        self._send(self._unsent.pop())
        return False

    def _send(self, group: list[int]) -> None:
        for position in group:
            sent = self._producer.send(self._messages[position], self._timestamp_ms)
            if isinstance(sent, str):
                self.errors[position] = sent
            else:
                self.errors[position], self._futures[position] = TOO_LATE, sent
        self.sent_at, self._group_size = time.monotonic(), len(self._futures)


def _may_blame_one_record(error: Exception) -> bool:
    """Whether one record can cause this. A failure of the broker, topic or login would only recur."""
    return isinstance(error, _RECORD_ERRORS) or type(error) is KafkaError  # "part of a batch which had..."


def poll_interval(since: Iterable[float]) -> float:
    """Seconds to sleep between polls: few just after something began, more once all has waited long."""
    return min(max((time.monotonic() - max(since)) / 2, 0.001), 0.05)
