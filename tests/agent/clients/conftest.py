import pytest

from otel_gap import GapInstrumentor
from tests.agent.clients.drivers import DRIVERS, Aiokafka
from tests.agent.stalls.conftest import serve  # noqa: F401
from tests.agent.traced import Traced
from tests.servers.kafka import shared_kafka


@pytest.fixture(autouse=True)
def undo():
    yield
    for instrumentor in (*(driver.stock for driver in DRIVERS), GapInstrumentor, DRIVERS[0].stock):
        if instrumentor().is_instrumented_by_opentelemetry:
            instrumentor().uninstrument()


@pytest.fixture(scope="session")
def kafka():
    return shared_kafka()


@pytest.fixture(scope="session")
def topic(kafka):
    """It refuses a record of 2,000 bytes."""
    return kafka.create_topic(config={"max.message.bytes": "1500"})


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.__name__)
def driver(request):
    return request.param


@pytest.fixture
def traced(monkeypatch):
    """The agent alone, with no stock instrumentation."""
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "kafka")
    return Traced().instrument(min_gap="300ms")


@pytest.fixture
def connect(kafka, topic, driver):
    """Makes producers whose acks can be delayed, and that have already sent one record."""
    clients = []

    def connect(traced, **config):
        clients.append(client := driver(kafka.proxy.bootstrap, **config))
        if "transactional_id" not in config:
            client.send_and_wait(topic)
        traced.exporter.clear()
        return client

    yield connect
    for client in clients:
        client.call(client.closing_call if hasattr(client.producer, client.closing_call) else "flush")
        if isinstance(client, Aiokafka):
            client.runner.close()


@pytest.fixture
def client(connect, traced):
    return connect(traced)
