"""All that touches kafka-python. Every call here may block, so none is made on the caller's thread."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from otel_gap.errors import InputError
from otel_gap.outbox.failures import describe
from otel_gap.outbox.message import Message
from otel_gap.outbox.telemetry import attached, context_in

TOO_LATE = "Kafka did not answer in time"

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
    """Checked at once, because the producer is made later, where nobody would see it fail."""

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


class Producer:
    """A KafkaProducer whose waits all end, and whose buffers can be seen to be empty."""

    def __init__(self, settings: KafkaSettings, *, acks: int | str, timeout: float, block: float) -> None:
        """`timeout` bounds connecting and each request; `block` the wait for a topic's metadata."""
        unless_made = ExitStack()

        def network_client(**config: Any) -> Any:
            # A constructor that finds no broker leaves this open, which in an outage uses up descriptors.
            return unless_made.enter_context(closing(KafkaProducer.DEFAULT_CONFIG["kafka_client"](**config)))

        defaults = {
            "acks": acks,
            "enable_idempotence": False,  # the consumer drops repeats, and one bad record must not poison it
            "max_block_ms": round(block * 1000),
            "bootstrap_timeout_ms": round(timeout * 1000),
            "request_timeout_ms": round(timeout * 1000),
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
            "kafka_client": network_client,
        }
        known = {name: value for name, value in defaults.items() if name in KafkaProducer.DEFAULT_CONFIG}
        with unless_made:
            self._client = KafkaProducer(bootstrap_servers=settings.servers, **known | settings.options)
            unless_made.pop_all()

    def find_topic(self, topic: str) -> str | None:
        """Why nothing can be sent to this topic now, if that is so."""
        try:
            self._client.partitions_for(topic)
        except (KafkaError, ValueError) as error:
            return describe(error)
        return None

    def deliver(self, messages: Sequence[Message], deadline: float) -> tuple[list[str | None], bool]:
        """Each message's error, if it has one, and whether all was over by the deadline."""
        sends = [self._send(message) if time.monotonic() < deadline else None for message in messages]

        def is_over() -> bool:
            return all(getattr(send, "is_done", True) for send in sends) and not self._has_unwritten_bytes()

        in_time = _wait_until(is_over, deadline)
        return [_error_of(send) for send in sends], in_time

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

    def _send(self, message: Message) -> Any:
        # Instrumentation of the client starts a span here, and adds to the list of headers.
        with attached(context_in(message.headers)):
            try:
                return self._client.send(
                    message.topic, value=message.value, key=message.key, headers=list(message.headers)
                )
            except Exception as error:  # of many kinds, and about this message alone
                return describe(error)

    def _has_unwritten_bytes(self) -> bool:
        # With acks=0, kafka-python 3 reports success once a request is in a write buffer that has no
        # limit, so a frozen broker would fill our memory. Earlier versions write before they report.
        manager = getattr(self._client._sender._client, "_manager", None)
        connections = list(manager._conns.values()) if manager else []
        return any(getattr(connection.transport, "_write_buffer", None) for connection in connections)


def _error_of(send: Any) -> str | None:
    if isinstance(send, str):
        return send
    if send is None or not send.is_done:
        return TOO_LATE
    return describe(send.exception) if send.failed() else None


def _wait_until(condition: Callable[[], bool], deadline: float) -> bool:
    pause = 0.001
    while True:
        time.sleep(pause)
        if condition():
            return True
        if time.monotonic() >= deadline:
            return False
        pause = min(pause * 2, 0.05)
