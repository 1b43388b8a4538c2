"""A missing topic, a bad record or a wrong clock harms no other message."""

import os
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing

import pytest
from kafka.cluster import ClusterMetadata

from otel_gap.demo.broker import TOPIC_AUTHORIZATION_FAILED, UNKNOWN_TOPIC
from otel_gap.outbox import OutboxError
from otel_gap.outbox.message import shard_of
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import add_overdue, id_of, move_all, new_row, read, resend, resender, rows
from tests.servers.clock import skewed_python
from tests.servers.kafka import shared_kafka
from tests.support import eventually

slow = pytest.mark.slow


@pytest.fixture
def kafka(monkeypatch):
    """As if it had `auto.create.topics.enable=false`. kafka-python 3 does not pass its own option on."""
    monkeypatch.setitem(ClusterMetadata.DEFAULT_CONFIG, "allow_auto_create_topics", False)
    return shared_kafka()


@pytest.fixture
def sqlite(sqlite_url):
    return SqlStore(sqlite_url, timeout=60)


@slow
def test_other_topics_are_retried_while_a_deleted_and_an_unknown_one_wait(kafka, sqlite, monkeypatch):
    monkeypatch.setattr("otel_gap.outbox.resender._MAX_TOPIC_WAIT", 600)
    good, deleted = kafka.create_topic(), kafka.create_topic()
    with resender(sqlite, kafka.bootstrap, options={}, lease=3600) as relay:
        sqlite.add([new_row(topic=deleted)])
        assert resend(relay) == {"sent": 1}  # so the client believes in that topic
        kafka.delete_topic(deleted)
        stuck = [new_row(topic=topic) for topic in (deleted, "never-made") for _ in range(600)]  # two batches
        sqlite.add(stuck)
        progress = relay.resend_due(threading.Event(), interval=0.01)
        for _ in range(3):
            sqlite.add([new_row(topic=good)])
            assert next(progress) == {"sent": 1}
    stored = rows(sqlite)
    assert {stored[row.id].retry_count for row in stuck} == {0}  # none had even failed yet
    assert len(read(kafka.bootstrap, 3, good)) == 3


@slow
def test_first_attempts_go_on_beside_missing_topics_and_follow_when_one_is_made(kafka, make_outbox, caplog):
    good, deleted, late = kafka.create_topic(), kafka.create_topic(), f"late-{os.getpid()}"
    outbox = make_outbox(kafka=kafka.bootstrap)
    outbox.send(deleted, b"value")
    read(kafka.bootstrap, 1, deleted)
    kafka.delete_topic(deleted)
    waiting = outbox.send(late, b"value")
    eventually(lambda: f"Kafka has no topic {late}" in caplog.text, "a warning")
    outbox.send(deleted, b"value")
    wanted = outbox.send(good, b"value")
    assert id_of(read(kafka.bootstrap, 1, good)[0]) == wanted
    kafka.create_topic(late)
    assert id_of(read(kafka.bootstrap, 1, late)[0]) == waiting


@pytest.mark.parametrize(
    ("error", "words"), [(UNKNOWN_TOPIC, "has no topic gone"), (TOPIC_AUTHORIZATION_FAILED, "Authoriz")]
)
def test_a_topic_that_stays_missing_fails_with_its_reason(sqlite, broker, error, words):
    broker.fail_topic("gone", error)
    sqlite.add([good := new_row()])
    with resender(sqlite, broker.bootstrap) as relay:
        assert resend(relay) == {"sent": 1}
        sqlite.add([row := new_row(topic="gone")])
        relay._lease = 3
        assert resend(relay) == {"failed": 1}
    assert (words in rows(sqlite)[row.id].last_error, rows(sqlite)[good.id].last_error) == (True, None)


@slow
def test_records_that_the_broker_refuses_fail_alone(kafka, sqlite):
    topic = kafka.create_topic(config={"cleanup.policy": "compact", "max.message.bytes": "5000"})
    good = [new_row(topic=topic) for _ in range(60)]
    keyless, large = [new_row(topic=topic, key=None) for _ in range(2)], new_row(bytes(6000), topic=topic)
    sqlite.add([*good, *keyless, large])
    with resender(sqlite, kafka.bootstrap, options={"linger_ms": 20}) as relay:  # so that they share batches
        assert resend(relay) == {"sent": 60, "failed": 3}
    stored = rows(sqlite)
    assert all("without key" in stored[row.id].last_error for row in keyless)
    assert "TooLarge" in stored[large.id].last_error
    assert Counter(map(id_of, read(kafka.bootstrap, 60, topic))) == Counter(row.id for row in good)


@slow
def test_entries_that_the_database_refuses_stay_in_redis_and_hold_up_no_others(
    redis, mariadb_server, request
):
    sql = SqlStore(mariadb_server.create_database(), timeout=60)
    request.addfinalizer(sql.database.close)

    def limit_packets(size):
        sql.database.run(
            lambda connection, _: connection.exec_driver_sql(f"SET GLOBAL max_allowed_packet={size}")
        )
        sql.database.close()

    limit_packets(2**16)
    request.addfinalizer(lambda: limit_packets("DEFAULT"))
    large = {add_overdue(redis, value=os.urandom(2**17)) for _ in range(4)}
    good = {add_overdue(redis, key=key) for key in (b"key", b"key", b"another shard")}
    for _ in range(2):  # a pass gives up on a shard after three refusals
        with pytest.raises(OutboxError, match=f"the message ({'|'.join(large)}) stays in Redis: SQL at"):
            move_all(redis, sql)
    assert (set(rows(sql)), redis.measure()[0]) == (good, 4)
    assert not move_all(redis, sql)


@slow
def test_a_broken_shard_holds_up_no_other(redis, redis_server, prefix, sqlite):
    message_id = add_overdue(redis)
    assert shard_of(message_id) > 0
    redis_server.client.set(f"{prefix}:v1:{{0}}:due", "someone else's")
    with pytest.raises(OutboxError, match="WRONGTYPE"):
        move_all(redis, sqlite)
    assert list(rows(sqlite)) == [message_id]


SKEWED_RELAYS = """
import sys, time
from otel_gap.cli.main import main
print(round(time.time()))
kafka, redis, prefix, *databases = sys.argv[1:]
for sql in databases:
    flags = {"kafka": kafka, "redis": redis, "redis-prefix": prefix, "sql": sql}
    sys.argv[1:] = ["outbox", "relay", "--once", *(f"--{name}={value}" for name, value in flags.items())]
    try:
        main()
    except SystemExit as end:
        assert not end.code
"""


@slow
def test_a_relay_whose_clock_is_ahead_takes_no_live_claim_and_kafka_takes_its_records(
    kafka, redis, redis_server, prefix, mariadb_server, postgres_server
):
    topic, urls = (
        kafka.create_topic(),
        [server.create_database() for server in (mariadb_server, postgres_server)],
    )
    stores = [SqlStore(url, timeout=60) for url in urls]
    assert redis.claim(shard_of(add_overdue(redis, topic=topic)), lease=600)
    for sql in stores:
        sql.add([new_row(topic=topic), new_row(topic=topic, due_after=600)])
        assert sql.claim(lease=600).rows
        sql.add([new_row(topic=topic)])

    command, environment = skewed_python(SKEWED_RELAYS, hours=3)
    arguments = [kafka.bootstrap, redis_server.url, prefix, *urls]
    result = subprocess.run(command + arguments, env=environment, capture_output=True, text=True)
    clock, *summaries = result.stdout.splitlines()
    assert int(clock) > time.time() + 7200
    assert summaries == ["1 sent again"] * 2, result.stderr
    for sql, record in zip(stores, read(kafka.bootstrap, 2, topic), strict=True):
        assert abs(record.timestamp()[1] / 1000 - time.time()) < 600
        with closing(sql.database):
            row = rows(sql)[id_of(record)]
            assert (row.due_at - row.created_at).total_seconds() < 600
