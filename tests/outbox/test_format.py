"""What the first release stored must open in every later one. Never regenerate `format_v1`.

Its folder `released` holds dumps of real servers, which commit 6fbdd3a filled.
"""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gap.outbox import Inbox
from otel_gap.outbox.message import ID_HEADER, Message, UnreadableEntryError, decode, encode
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import SECRET, id_of, make_due, move_all, read, resend, resender, rows
from tests.servers.redis import Redis

V1 = Path(__file__).parent / "format_v1"
RELEASED = V1 / "released"
RELEASED_IDS = json.loads((RELEASED / "ids.json").read_text())
TRACEPARENT = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
WAITING, DEAD, IN_REDIS, HANDLED = (f"019b76daa800{digit * 19}9" for digit in "abcd")


@pytest.fixture
def v1_url(tmp_path):
    with closing(sqlite3.connect(tmp_path / "v1.db")) as connection:
        connection.executescript((V1 / "tables.sql").read_text())
    return f"sqlite:///{tmp_path}/v1.db"


def assert_sent_intact(broker, ids):
    records = read(broker.bootstrap, len(ids))
    assert sorted(map(id_of, records)) == ids
    for record in records:
        assert (record.key(), record.value()) == (b"user-\xff", b"\x00coupon" * 20)
        assert record.headers() == [("a", b"1"), ("a", b""), TRACEPARENT, (ID_HEADER, id_of(record).encode())]


def test_rows_of_version_1_are_sent_and_replayed(v1_url, broker):
    sql = SqlStore(v1_url)
    assert [(letter.id, letter.retry_count) for letter in sql.dead_letters(5)] == [(DEAD, 10)]
    assert list(sql.requeue_dead()) == [[DEAD]]
    with resender(sql, broker.bootstrap) as relay:
        assert resend(relay) == {"sent": 2}
    assert_sent_intact(broker, [WAITING, DEAD])


def test_ids_handled_under_version_1_are_remembered(v1_url, nowhere):
    record = SimpleNamespace(topic="coupons", headers=[(ID_HEADER, HANDLED.encode())])
    options = {"callback": f"http://{nowhere}/", "secret": SECRET, "remember_for": 90 * 365 * 86400}
    with Inbox(group="mailer", sql=v1_url, **options) as inbox:
        assert inbox.handle(record, lambda *_: None) is False


@pytest.mark.slow
def test_redis_entries_of_version_1_are_moved_and_sent(sqlite_url, broker):
    stored, sql = json.loads((V1 / "redis.json").read_text()), SqlStore(sqlite_url)
    with Redis() as server, closing(RedisStore(server.url)) as redis:
        for key, scores in stored["sorted_sets"].items():
            server.client.zadd(key, scores)
        for key, fields in stored["hashes_in_hex"].items():
            server.client.hset(key, mapping={field: bytes.fromhex(value) for field, value in fields.items()})
        assert move_all(redis, sql) == {"moved": 1}
    assert abs((rows(sql)[IN_REDIS].created_at - datetime(2026, 1, 1)).total_seconds()) < 60
    with resender(sql, broker.bootstrap) as relay:
        resend(relay)
    assert_sent_intact(broker, [IN_REDIS])


def test_tables_that_the_release_filled_are_delivered_and_remembered(
    sql_url, sql, broker, make_outbox, nowhere
):
    ids = RELEASED_IDS[sql.database.dialect]
    with sa.create_engine(
        sql_url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT"
    ).connect() as connection:
        for statement in (RELEASED / f"{sql.database.dialect}.sql").read_text().split(";\n")[:-1]:
            connection.exec_driver_sql(statement)
    assert [(letter.id, letter.retry_count) for letter in sql.dead_letters(5)] == [(ids["dead"], 10)]
    assert list(sql.requeue_dead()) == [[ids["dead"]]]
    make_due(sql)  # whatever this machine's date
    with resender(sql, broker.bootstrap) as relay:
        assert resend(relay) == {"sent": 3}
    sent = sorted(ids[state] for state in ("waiting", "claimed", "dead"))
    assert_sent_intact(broker, sent)
    assert make_outbox(sql=sql_url).confirm(sent)["sql"] == 3

    record = SimpleNamespace(topic="coupons", headers=[(ID_HEADER, ids["handled"].encode())])
    options = {"callback": f"http://{nowhere}/", "secret": SECRET, "remember_for": 90 * 365 * 86400}
    with Inbox(group="mailer", sql=sql_url, **options) as inbox:
        assert inbox.handle(record, lambda *_: None) is False


@pytest.mark.slow
def test_keys_that_the_release_left_in_the_midst_of_a_move_are_delivered(sqlite_url, broker):
    ids, sql = RELEASED_IDS["redis"], SqlStore(sqlite_url)
    with Redis() as server, closing(RedisStore(server.url, timeout=60)) as redis:
        for key, dump in json.loads((RELEASED / "redis-dump.json").read_text()).items():
            server.client.restore(key, 0, bytes.fromhex(dump))
            if key.endswith(":due"):
                server.client.zunionstore(key, {key: 0.5})  # long overdue, whatever this machine's date
        assert move_all(redis, sql) == {"moved": 2}
        assert server.client.keys() == []
    with resender(sql, broker.bootstrap) as relay:
        assert resend(relay) == {"sent": 2}
    assert_sent_intact(broker, sorted([ids["moving"], ids["waiting"]]))


MESSAGES = st.builds(
    Message,
    st.text("abc.-"),
    st.none() | st.binary(),
    st.none() | st.binary(),
    st.lists(st.tuples(st.text("aé\0"), st.binary()), max_size=3),
)


@settings(max_examples=50)
@given(MESSAGES, st.data())
def test_an_entry_gives_back_its_message_and_a_damaged_one_never_another(message, data):
    entry = bytearray(encode(message))
    assert decode(bytes(entry)) == message
    position = data.draw(st.integers(0, len(entry) - 1))
    with pytest.raises(UnreadableEntryError):
        decode(bytes(entry[:position]))
    entry[position] ^= data.draw(st.integers(1, 255))
    try:
        assert decode(bytes(entry)) == message
    except UnreadableEntryError:
        return
