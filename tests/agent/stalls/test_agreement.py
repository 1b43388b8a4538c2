"""A gap, a stall and a dump of one wait name the same line, and know it for the same thing."""

import faulthandler
import json
import linecache
import threading

import pytest
import redis
import sqlalchemy
from opentelemetry.trace import SpanKind

from tests.support import eventually, otel_gap_cli

cache_lock = threading.Lock()


class Unconnected(redis.Connection):
    """Only the pool matters here."""

    def connect(self):
        pass

    def can_read(self, timeout=0):
        return False


def redis_pool():
    pool = redis.BlockingConnectionPool(max_connections=1, timeout=60, connection_class=Unconnected)
    return pool.get_connection, pool.release


def sqlalchemy_pool():
    engine = sqlalchemy.create_engine(
        "sqlite://?check_same_thread=false", poolclass=sqlalchemy.QueuePool, pool_size=1, max_overflow=0
    )
    return engine.raw_connection, lambda connection: connection.close()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pool", [redis_pool, sqlalchemy_pool])
def test_an_empty_connection_pool(serve, pool, tmp_path):
    service, (take, give_back) = serve(), pool()
    held = take()

    def request():
        with service.tracer.start_as_current_span("request", kind=SpanKind.SERVER), cache_lock:
            give_back(take())  # <-

    service.start("first", request, span=None)
    eventually(cache_lock.locked, "the first request")
    service.start("second", request, span=None)
    try:
        stall = service.stall(root="first", blocked=1).attributes
        with (tmp_path / "dump.txt").open("w") as dump:
            faulthandler.dump_traceback(dump)
    finally:
        give_back(held)
    service.finish()
    service.provider.force_flush()
    gaps = [span.attributes for span in service.exporter.get_finished_spans() if span.name == "gap lock"]
    (gap,) = (each for each in gaps if "otel_gap.detail" in each)
    report = json.loads(otel_gap_cli("threads", tmp_path / "dump.txt", "--format", "json").stdout)
    (dumped,) = report["stalls"]

    line = gap["code.line.number"]
    assert "# <-" in linecache.getline(gap["code.file.path"], line)
    assert (stall["code.file.path"], stall["code.line.number"]) == (__file__, line)
    assert dumped["chain"][1]["at"] == f"request ({__file__}:{line})"
    assert gap["otel_gap.detail"] == "connection-pool"
    assert dumped["advice"] == stall["otel_gap.stall.advice"]
    assert dumped["advice"].startswith("A connection pool is empty")
