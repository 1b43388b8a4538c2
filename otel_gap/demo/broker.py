"""A Kafka broker inside this process: the mock cluster that the confluent-kafka wheel bundles."""

import ctypes
from ctypes import c_char_p, c_int, c_int16, c_int32, c_size_t, c_void_p
from enum import IntEnum
from typing import Any, Self

from otel_gap.demo.proxy import BrokerProxy
from otel_gap.errors import InputError, require_extra

UNKNOWN_TOPIC = 3
NOT_LEADER = 6  # an error that clients retry
TOPIC_AUTHORIZATION_FAILED = 29  # an error that they do not

_BROKER_ID = 1
_PRODUCER = 0
_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "conf_new": (c_void_p, []),
    "conf_set": (c_int, [c_void_p, c_char_p, c_char_p, c_char_p, c_size_t]),
    "new": (c_void_p, [c_int, c_void_p, c_char_p, c_size_t]),
    "destroy": (None, [c_void_p]),
    "mock_cluster_new": (c_void_p, [c_void_p, c_int]),
    "mock_cluster_destroy": (None, [c_void_p]),
    "mock_cluster_bootstraps": (c_char_p, [c_void_p]),
    "mock_topic_create": (c_int, [c_void_p, c_char_p, c_int, c_int]),
    "mock_topic_set_error": (None, [c_void_p, c_char_p, c_int]),
    "mock_broker_set_down": (c_int, [c_void_p, c_int32]),
    "mock_broker_set_up": (c_int, [c_void_p, c_int32]),
    "mock_broker_set_host_port": (None, [c_void_p, c_int32, c_char_p, c_int]),
    # Variadic: an error code and a delay follow.
    "mock_broker_push_request_error_rtts": (c_int, [c_void_p, c_int32, c_int16, c_size_t]),
}


class ApiKey(IntEnum):
    """Kafka's API keys."""

    PRODUCE = 0
    METADATA = 3
    END_TRANSACTION = 26


def _librdkafka() -> ctypes.CDLL:
    require_extra("demo", "confluent_kafka")
    from confluent_kafka import cimpl

    # Symbols are looked up through the extension module, which links the library.
    library = ctypes.CDLL(cimpl.__file__)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(library, f"rd_kafka_{name}", None)
        if function is None:
            raise InputError(
                "this build of confluent-kafka has no embedded broker: use its latest Linux wheel"
            )
        function.restype, function.argtypes = result, arguments
    return library


class EmbeddedBroker:
    """One broker on a free loopback port, for the length of a `with` block."""

    bootstrap: str

    def __enter__(self) -> Self:
        self._library = library = _librdkafka()
        message = ctypes.create_string_buffer(512)
        config = library.rd_kafka_conf_new()
        library.rd_kafka_conf_set(config, b"log_level", b"0", message, len(message))
        self._handle = library.rd_kafka_new(_PRODUCER, config, message, len(message))
        self._cluster = self._handle and library.rd_kafka_mock_cluster_new(self._handle, 1)
        if not self._cluster:
            raise OSError(f"the embedded broker did not start: {message.value.decode()}")
        host, _, port = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode().rpartition(":")
        self._proxy = BrokerProxy(host, int(port))
        self._call("broker_set_host_port", _BROKER_ID, host.encode(), self._proxy.port)
        self.bootstrap = f"{host}:{self._proxy.port}"
        return self

    def __exit__(self, *_: object) -> None:
        self._proxy.close()
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._handle)

    @property
    def client_config(self) -> dict[str, Any]:
        """What a kafka-python client needs to talk to this broker."""
        return {"bootstrap_servers": self.bootstrap, "api_version": (2, 3, 0)}

    def create_topic(self, name: str, partitions: int = 1) -> None:
        self._call("topic_create", name.encode(), partitions, 1)

    def delay_next(self, seconds: float, request: ApiKey = ApiKey.PRODUCE, count: int = 1) -> None:
        """Answer each of the next `count` such requests late."""
        self._push(request, 0, seconds, count)

    def fail_next(self, error: int, request: ApiKey = ApiKey.PRODUCE, count: int = 1) -> None:
        """Answer each of the next `count` such requests with a Kafka error code."""
        self._push(request, error, 0, count)

    def fail_topic(self, name: str, error: int = UNKNOWN_TOPIC) -> None:
        """Give this error code as the topic's metadata from now on. With 0 the topic is well again."""
        self._call("topic_set_error", name.encode(), error)

    def down(self) -> None:
        """Drop every connection and every new one. The records stay."""
        self._call("broker_set_down", _BROKER_ID)

    def up(self) -> None:
        self._call("broker_set_up", _BROKER_ID)

    def _push(self, request: ApiKey, error: int, seconds: float, count: int) -> None:
        for _ in range(count):
            self._call("broker_push_request_error_rtts", _BROKER_ID, request, 1, error, round(seconds * 1000))

    def _call(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments):
            raise OSError(f"the embedded broker refused {name}: error {code}")
