"""Apache Kafka in KRaft mode: one node, with a second listener behind a proxy that delays acks."""

import atexit
import os
import signal
import socket
import struct
import tempfile
import threading
import time
import uuid
from collections import deque
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from tests.servers import QUICK_JVM, free_port, install_step, installed, program, running
from tests.servers.registries import maven
from tests.support import eventually

VERSION = "4.1.0"
_PRODUCE = 0
_CLUSTER_ID = "b3RlbC1nYXAtdGVzdHMtMQ"
_POM = f"""<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>tests</groupId><artifactId>kafka</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""
_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
inter.broker.listener.name=DIRECT
listeners=DIRECT://127.0.0.1:{direct},PROXIED://127.0.0.1:{behind},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=DIRECT://127.0.0.1:{direct},PROXIED://127.0.0.1:{proxy}
listener.security.protocol.map=DIRECT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT
log.dirs={data}
log.cleaner.enable=false
log.index.size.max.bytes=262144
offsets.topic.num.partitions=1
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
quota.window.num=2
"""


def kafka_libraries():
    """The folder of the broker's and the client's jars."""
    return installed(f"kafka-{VERSION}", _install) / "libs"


def _install(folder):
    (folder / "pom.xml").write_text(_POM)
    maven("copy-dependencies", "-DoutputDirectory=libs", "-DincludeScope=runtime", folder=folder)


def _frames(connection):
    """Kafka's messages, each with its four bytes of length, until the connection ends."""
    with suppress(OSError), connection.makefile("rb") as stream:
        while len(head := stream.read(4)) == 4:
            yield head + stream.read(int.from_bytes(head))


class AckProxy:
    """Passes Kafka's protocol through, and keeps back the answers to produce requests on demand."""

    def __init__(self, upstream_port):
        self._upstream = ("127.0.0.1", upstream_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.bootstrap = f"127.0.0.1:{self.port}"
        self._delays = deque()
        self._flowing = threading.Event()
        self._flowing.set()
        threading.Thread(target=self._accept, name="ack-proxy", daemon=True).start()

    def delay_next_ack(self, seconds):
        self._delays.append(seconds)

    @contextmanager
    def holding_acks(self):
        """Records reach the broker, but no ack comes back until the block ends."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), name="ack-proxy", daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._upstream) as broker:
            for end in (client, broker):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            produces = set()
            arguments = (client, broker, produces)
            threading.Thread(target=self._requests, args=arguments, name="ack-proxy", daemon=True).start()
            for frame in _frames(broker):
                (correlation_id,) = struct.unpack_from(">i", frame, 4)
                if correlation_id in produces:
                    produces.remove(correlation_id)
                    with suppress(IndexError):
                        time.sleep(self._delays.popleft())
                    self._flowing.wait()
                client.sendall(frame)
            client.shutdown(socket.SHUT_RDWR)

    @staticmethod
    def _requests(client, broker, produces):
        with suppress(OSError):
            for frame in _frames(client):
                api_key, _, correlation_id = struct.unpack_from(">hhi", frame, 4)
                if api_key == _PRODUCE:
                    produces.add(correlation_id)
                broker.sendall(frame)
            broker.shutdown(socket.SHUT_WR)


class Kafka:
    """A broker for the length of a `with` block.

    Clients connect to `bootstrap`, or to `proxy.bootstrap` to have their acks delayed.
    Arguments are more lines for its properties.
    """

    def __init__(self, *properties):
        self._more_properties = properties

    def __enter__(self):
        self._java = (program("java"), *QUICK_JVM, "-cp", kafka_libraries() / "*")
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kafka-")))
            ports = {name: free_port() for name in ("direct", "behind", "controller")}
            self.bootstrap = f"127.0.0.1:{ports['direct']}"
            self.proxy = stack.enter_context(closing(AckProxy(ports["behind"])))
            self._properties = self._folder / "server.properties"
            self._properties.write_text(
                _PROPERTIES.format(**ports, proxy=self.proxy.port, data=self._folder / "data")
                + "\n".join(self._more_properties)
            )
            storage = ("kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", self._properties)
            install_step(*self._java, *storage)
            self._process = stack.enter_context(ExitStack())
            self.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kill(self):
        """SIGKILL. The data and the ports are kept for `start`."""
        self._process.close()

    def start(self):
        log = self._folder / "server.log"
        log.write_text("")
        command = (*self._java, "kafka.Kafka", self._properties)
        jvm = running(command, log, lambda: b"Server started" in log.read_bytes())
        self._jvm = self._process.enter_context(jvm)

    @contextmanager
    def frozen(self):
        """The whole broker stands still, with its connections open, until the block ends."""
        self._jvm.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._jvm.send_signal(signal.SIGCONT)

    def create_topic(self, name=None, partitions=1, config=None):
        """The name of a topic that is ready for records; a fresh name unless one is given."""
        from confluent_kafka import KafkaException, TopicPartition
        from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

        name = name or f"topic-{uuid.uuid4().hex[:12]}"
        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        admin.create_topics([NewTopic(name, partitions, 1, config=config or {})])[name].result(60)

        def is_led():
            wanted = {TopicPartition(name, number): OffsetSpec.latest() for number in range(partitions)}
            with suppress(KafkaException):
                return all(answer.result(60) for answer in admin.list_offsets(wanted).values())

        eventually(is_led, f"a leader for {name}")
        return name

    def delete_topic(self, name):
        from confluent_kafka.admin import AdminClient

        admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        admin.delete_topics([name])[name].result(60)
        eventually(lambda: name not in admin.list_topics(timeout=60).topics, f"{name} to go")

    def limit_producer(self, client_id, bytes_per_second):
        """Set a client quota."""
        from kafka import KafkaAdminClient
        from kafka.protocol.admin import AlterClientQuotasRequest

        entry = AlterClientQuotasRequest.EntryData
        quota = entry(
            entity=[entry.EntityData(entity_type="client-id", entity_name=client_id)],
            ops=[entry.OpData(key="producer_byte_rate", value=float(bytes_per_second), remove=False)],
        )
        with closing(KafkaAdminClient(bootstrap_servers=self.bootstrap)) as admin:
            # The admin client has no method for this request.
            request = AlterClientQuotasRequest(entries=[quota], validate_only=False)
            (answer,) = admin._manager.run(admin._manager.send, request).entries
        assert answer.error_code == 0, answer


@cache
def shared_kafka():
    """The one broker of this test run. Do not kill it, and use topics of your own."""
    server, owner = Kafka().__enter__(), os.getpid()
    atexit.register(lambda: os.getpid() == owner and server.__exit__())
    return server
