"""`Outbox.send` and `confirm`, with the embedded broker or none."""

import os
import re
import subprocess
import sys
import threading
import time

import pytest
from kafka import KafkaProducer

from otel_gap.errors import InputError
from otel_gap.outbox import Outbox, OutboxError, sender
from otel_gap.outbox.message import ID_HEADER, decode
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import TOPIC, id_of, read, rows, run_program
from tests.support import eventually


def test_a_message_is_stored_and_produced_and_a_confirmation_deletes_it(make_outbox, broker, sql, sql_url):
    outbox = make_outbox(broker, sql=sql_url)
    message_id = outbox.send(TOPIC, "héllo", key="user-1", headers={"tenant": "a"})

    row = rows(sql)[message_id]
    assert (row.key, row.type, row.retry_count, row.format_version) == ("user-1", TOPIC, 0, 1)
    assert (row.due_at - row.created_at).total_seconds() == 180
    (record,) = read(broker.bootstrap, 1)
    assert (record.key(), record.value()) == (b"user-1", "héllo".encode())
    assert record.headers() == [("tenant", b"a"), (ID_HEADER, message_id.encode())]

    assert outbox.confirm([message_id, message_id, "junk"]) == {"redis": 0, "sql": 1, "unknown": 1}
    assert rows(sql) == {}


def test_no_call_into_kafka_is_made_on_the_callers_thread(make_outbox, broker, monkeypatch):
    calls = []

    def spy_on(real):
        def spy(self, *arguments, **options):
            calls.append((threading.current_thread().name, options.get("acks")))
            return real(self, *arguments, **options)

        return spy

    for name in ("__init__", "send", "partitions_for"):
        monkeypatch.setattr(KafkaProducer, name, spy_on(getattr(KafkaProducer, name)))
    make_outbox(broker).send(TOPIC, b"value")
    read(broker.bootstrap, 1)
    assert {thread for thread, _ in calls} == {"otel-gap-outbox-sender"}
    assert 0 in [acks for _, acks in calls]


def test_a_message_sent_while_the_broker_is_down_leaves_when_it_is_back(make_outbox, broker, caplog):
    broker.down()
    outbox = make_outbox(broker)
    sent = outbox.send(TOPIC, b"value")
    eventually(lambda: "cannot send to" in caplog.text, "a warning")
    broker.up()
    assert id_of(read(broker.bootstrap, 1)[0]) == sent


def test_a_topic_without_metadata_does_not_hold_up_the_others(make_outbox, broker, monkeypatch):
    real = KafkaProducer.partitions_for
    monkeypatch.setattr(KafkaProducer, "partitions_for", lambda self, t: real(self, t if t == TOPIC else "?"))
    outbox = make_outbox(broker)
    outbox.send("missing", b"value")
    wanted = outbox.send(TOPIC, b"value")
    assert id_of(read(broker.bootstrap, 1)[0]) == wanted


def test_the_queue_is_bounded_while_kafka_is_down_and_all_is_stored(make_outbox, sqlite_url, monkeypatch):
    monkeypatch.setattr(sender, "QUEUE_BYTES", 100_000)
    outbox = make_outbox()
    sent = {outbox.send(TOPIC, bytes(30_000)) for _ in range(20)}
    assert len(outbox._sender._queues[TOPIC]) == 3
    assert set(rows(SqlStore(sqlite_url))) == sent


def test_a_queued_message_is_left_to_the_relay_once_it_is_due(make_outbox, broker):
    broker.down()
    outbox = make_outbox(broker, due_after=0.05)
    outbox.send(TOPIC, b"value")
    eventually(lambda: not outbox._sender._queues, "the queue to empty")


def test_send_raises_and_produces_nothing_if_no_store_takes_it(make_outbox, nowhere):
    outbox = make_outbox(
        redis=f"redis://user:hunter2@{nowhere}/0?password=hunter3",
        sql=f"mariadb+pymysql://user:hunter4@{nowhere}/db?passwd=hunter5",
    )
    with pytest.raises(OutboxError, match=f"not stored: Redis at redis://{nowhere}/0 .*; SQL at ") as caught:
        outbox.send(TOPIC, b"value")
    assert "hunter" not in str(caught.value)
    assert not outbox._sender._queues


def test_headers_passed_on_from_a_record_get_a_new_id_and_are_not_changed(make_outbox, sqlite_url):
    headers = [("a", b"1"), (ID_HEADER, b"0" * 32), ("a", b"2")]
    before = list(headers)
    message_id = make_outbox().send(TOPIC, b"value", headers=headers)
    stored = decode(rows(SqlStore(sqlite_url))[message_id].message)
    assert stored.headers == [("a", b"1"), ("a", b"2"), (ID_HEADER, message_id.encode())]
    assert headers == before


@pytest.mark.parametrize("key", [b"\x00\xff\xfe", "쿠폰🎟".encode(), b"k" * 5000, b"", None], ids=range(5))
def test_any_key_can_be_stored(make_outbox, sql, sql_url, key):
    message_id = make_outbox(sql=sql_url).send(TOPIC, b"", key=key)
    assert decode(rows(sql)[message_id].message).key == key


@pytest.mark.parametrize(
    ("topic", "fields", "error", "words"),
    [
        ("no spaces", {"value": b"v"}, ValueError, "is not a topic"),
        ("..", {"value": b"v"}, ValueError, "is not a topic"),
        (TOPIC, {}, ValueError, "a key or a value"),
        (TOPIC, {"value": {"a": 1}}, TypeError, "the value must be bytes or str, not dict"),
        (TOPIC, {"value": b"v", "key": 7}, TypeError, "the key must be"),
        (TOPIC, {"value": b"v", "headers": {"a": None}}, TypeError, "the header 'a'"),
        (TOPIC, {"value": b"v", "headers": {1: b"v"}}, TypeError, "a header's name must be str"),
        (TOPIC, {"value": bytes(2**20)}, ValueError, "max_request_size is 1,048,576"),
    ],
)
def test_what_kafka_would_never_take_is_refused_unstored(
    make_outbox, sqlite_url, topic, fields, error, words
):
    with pytest.raises(error, match=words):
        make_outbox().send(topic, **fields)
    assert rows(SqlStore(sqlite_url)) == {}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"kafka": ""}, "host:port"),
        ({"kafka_options": {"acks": 1}}, "sets the Kafka option acks itself"),
        ({"kafka_options": {"lingerms": 1}}, "'lingerms' is not an option"),
        ({"due_after": 0}, "due_after is a number of seconds"),
        ({"due_after": "3m"}, "due_after is a number of seconds"),
        ({"sql_timeout": 0}, "sql_timeout is a number of seconds"),
        ({"redis_replicas": -1}, "redis_replicas is a count"),
        ({"redis": "redis+cluster://127.0.0.1:1", "redis_replicas": 1}, "does not work with a cluster"),
        ({"redis": "redis+sentinel://:hunter2@127.0.0.1:1"}, "/service"),
        ({"redis": "redis+sentinel://:hunter2@127.0.0.1:1,/outbox"}, "/service"),
        ({"redis": "redis+sentinel://:hunter2@127.0.0.1:x/outbox"}, "/service"),
        ({"redis": "redis+other://127.0.0.1:1"}, "Redis URL is not valid"),
        ({"kafka_options": {"max_request_size": "1m"}}, "a number of bytes"),
        ({"sql": "postgresql+psycopg_async://127.0.0.1:1/db"}, "is asynchronous"),
        ({"sql": "sqlite://"}, "needs the path of a file"),
        ({"sql": "user:hunter2@127.0.0.1/db"}, "SQL URL is not valid"),
        ({"sql": "mysql+pymysql://user:a@hunter2@127.0.0.1/db"}, "percent-encode"),
        ({"sql": "oracle://user:hunter2@127.0.0.1/db"}, "SQL URL is not valid"),
        ({"sql": "mysql+nodriver://user:hunter2@127.0.0.1/db"}, "install pymysql"),
        ({"redis": "redis://:hunter2/x@127.0.0.1"}, "percent-encode"),
        ({"redis": "redis://user:12#hunter2@127.0.0.1"}, "percent-encode"),
        ({"redis": "redis://"}, "Redis URL is not valid"),
        ({"redis": "redis://127.0.0.1:1?decode_responses=True"}, "entries are binary"),
    ],
)
def test_a_bad_setting_is_refused_at_once_and_no_secret_is_shown(nowhere, sqlite_url, options, words):
    with pytest.raises(InputError, match=words) as caught:
        Outbox(**{"kafka": nowhere, "sql": sqlite_url} | options)
    assert "hunter" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_the_default_store_is_a_file_that_stays_put(nowhere, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outbox = Outbox(kafka=nowhere)
    monkeypatch.chdir(tmp_path.parent)
    message_id = outbox.send(TOPIC, b"value")
    outbox.close(timeout=0)
    assert list(rows(SqlStore(f"sqlite:///{tmp_path}/otel-gap-outbox.db"))) == [message_id]
    with pytest.raises(OutboxError, match="closed"):
        outbox.send(TOPIC, b"value")


def test_rows_are_timed_by_the_database_whatever_the_time_zone(make_outbox, sql, sql_url):
    before = time.time()
    message_id = make_outbox(sql=sql_url).send(TOPIC, b"value")
    created = rows(sql)[message_id].created_at.isoformat()
    assert (
        time.strftime("%FT%T", time.gmtime(before)) <= created[:19] <= time.strftime("%FT%T", time.gmtime())
    )


def test_a_program_exits_with_kafka_down_and_has_loaded_no_data_library(nowhere, sqlite_url):
    result = run_program(
        """
        import sys
        from otel_gap.outbox import Outbox, background

        background.BackgroundWorker.close.__defaults__ = (0.1,)
        print(Outbox(kafka=sys.argv[1], sql=sys.argv[2]).send("coupons", "value"))
        assert not {"pandas", "pyarrow", "duckdb", "numpy", "otel_gap.agent"} & set(sys.modules)
        """,
        nowhere,
        sqlite_url,
    )
    assert list(rows(SqlStore(sqlite_url))) == result.stdout.split()


def test_a_missing_extra_prints_its_install_command():
    source = "import sys; sys.modules['cramjam'] = None; from otel_gap.cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", source, "outbox", "status"], capture_output=True, text=True
    )
    assert result.returncode == 2
    assert re.fullmatch(r"otel-gap: cramjam is not installed.*pip install '.\[outbox\]'\n", result.stderr)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_attempts_to_reach_a_broker_that_is_down_close_their_clients(nowhere):
    run_program(
        """
        import contextlib, gc, os, sys
        from kafka.errors import KafkaError
        from otel_gap.outbox.producer import KafkaSettings, NonBlockingProducer

        gc.disable()  # in a quiet process, old cycles are not collected for hours
        for _ in range(3):
            with contextlib.suppress(KafkaError):
                NonBlockingProducer(KafkaSettings(sys.argv[1]), acks=0, timeout=0.05)
        assert not [fd for fd in os.scandir("/proc/self/fd") if "eventpoll" in os.readlink(fd)]
        """,
        nowhere,
    )


def test_confirm_refuses_one_string(make_outbox):
    with pytest.raises(TypeError, match="a list of ids"):
        make_outbox().confirm("f" * 32)


def test_a_first_attempt_that_the_client_refuses_is_warned_of(make_outbox, broker, monkeypatch, caplog):
    monkeypatch.setattr(KafkaProducer, "send", lambda *_, **__: 1 / 0)
    with make_outbox(broker) as outbox:
        outbox.send(TOPIC, b"value")
        eventually(
            lambda: "(ZeroDivisionError: division by zero); the relay will" in caplog.text, "a warning"
        )


def test_a_producer_that_writes_nothing_is_replaced(make_outbox, broker, monkeypatch, caplog):
    outbox = make_outbox(broker)
    outbox.send(TOPIC, b"value")
    read(broker.bootstrap, 1)
    with monkeypatch.context() as patch:
        patch.setattr(sender, "_TIMEOUT", 0.01)
        patch.setattr(outbox._sender._producer, "has_unwritten_bytes", lambda: True)
        outbox.send(TOPIC, b"value")
        eventually(lambda: "the broker took nothing" in caplog.text, "a warning")
    broker.create_topic("later", 1)
    later = outbox.send("later", b"value")
    assert id_of(read(broker.bootstrap, 1, "later")[0]) == later
