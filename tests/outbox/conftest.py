import uuid
from contextlib import ExitStack, closing

import pytest
from opentelemetry import trace

from otel_gap.demo.broker import EmbeddedBroker
from otel_gap.outbox import Outbox
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import TOPIC, refusing_address
from tests.servers.mariadb import mariadb
from tests.servers.postgres import postgres
from tests.servers.redis import Redis


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    """A provider that another test left behind would add headers."""
    monkeypatch.setattr(trace, "get_tracer_provider", trace.NoOpTracerProvider)


@pytest.fixture(scope="session")
def mariadb_server():
    with mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/outbox.db"


@pytest.fixture(
    params=["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("mariadb", "postgres"))]
)
def sql_url(request, sqlite_url):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return sqlite_url
    return request.getfixturevalue(f"{request.param}_server").create_database()


@pytest.fixture
def sql(sql_url):
    store = SqlStore(sql_url, timeout=60)
    with closing(store.database):
        yield store


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def redis(redis_server, prefix):
    with closing(RedisStore(redis_server.url, prefix=prefix, timeout=60)) as store:
        yield store


@pytest.fixture
def broker():
    with EmbeddedBroker() as broker:
        broker.create_topic(TOPIC)
        yield broker


@pytest.fixture
def nowhere():
    """A host:port of ours that refuses connections."""
    with refusing_address() as address:
        yield address


@pytest.fixture
def make_outbox(nowhere, sqlite_url, prefix):
    """Unless told otherwise: on SQLite, patient with the stores, and with Kafka down."""
    with ExitStack() as stack:

        def make(broker=None, **options):
            defaults = {"kafka": nowhere, "sql": sqlite_url, "redis_prefix": prefix, "redis_timeout": 60}
            defaults["sql_timeout"] = 60
            if broker:
                defaults |= {"kafka": broker.bootstrap, "kafka_options": {"api_version": (2, 3, 0)}}
            outbox = Outbox(**defaults | options)
            stack.callback(outbox.close, timeout=0)
            return outbox

        yield make
