"""Helpers of the outbox's tests and benchmarks."""

import socket
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from contextlib import closing, contextmanager
from datetime import datetime

from confluent_kafka import Consumer, TopicPartition
from werkzeug.serving import make_server

from otel_gap.outbox.message import ID_HEADER, Message, encode, new_id
from otel_gap.outbox.mover import move_overdue
from otel_gap.outbox.producer import KafkaSettings
from otel_gap.outbox.resender import Resender
from otel_gap.outbox.sql_store import RECORDS, NewRow
from tests.support import eventually

TOPIC = "coupons"
SECRET = "a-secret-for-tests"
EMBEDDED = {"api_version": (2, 3, 0)}


@contextmanager
def refusing_address():
    """The port is bound, so nobody else can have it, but it does not listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def serving(wsgi_app, port=0):
    server = make_server("127.0.0.1", port, wsgi_app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()


def run_program(source, *arguments, **options):
    command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result


def read(bootstrap, count, topic=TOPIC):
    """The first records of a topic with one partition, read by another client than the one under test."""
    config = {"bootstrap.servers": bootstrap, "group.id": "reader", "enable.auto.commit": False}
    records = []
    with closing(Consumer(config | {"log_level": 0, "fetch.wait.max.ms": 20})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])

        def has_all():
            records.extend(r for r in consumer.consume(count - len(records), 0.02) if not r.error())
            return len(records) == count

        eventually(has_all, f"{count} records in {topic}", interval=0)
    return records


def id_of(record):
    return dict(record.headers())[ID_HEADER].decode()


def new_row(value=b"value", *, topic=TOPIC, key=b"key", due_after=0.0, **fields):
    message_id = new_id(key)
    entry = encode(Message(topic, key, value, [(ID_HEADER, message_id.encode())]))
    return NewRow(message_id, topic, key, entry, due_after, **fields)


def add_overdue(redis, **fields):
    row = new_row(**fields)
    redis.add(row.id, row.entry, 0)
    return row.id


def rows(sql):
    return sql.database.run(
        lambda connection, _: {row.id: row for row in connection.execute(RECORDS.select())}
    )


def update(sql, condition, **values):
    sql.database.run(
        lambda connection, _: connection.execute(RECORDS.update().where(condition).values(values))
    )


def make_due(sql):
    """As if every back-off and lease had run out."""
    update(sql, RECORDS.c.due_at.is_not(None), due_at=datetime(2000, 1, 1))


def move_all(redis, sql):
    return move_overdue(redis, sql, lease=60, stop=threading.Event())


def resend(resender):
    return sum(resender.resend_due(threading.Event()), Counter())


def resender(sql, bootstrap, *, options=EMBEDDED, **policy):
    policy = {"max_retries": 3, "backoff": 100, "lease": 90} | policy
    return closing(Resender(sql, KafkaSettings(bootstrap, options), **policy))
