"""What the first release stored must open in every later one. Never regenerate `format_v1`."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gap.outbox import Inbox
from otel_gap.outbox.message import ID_HEADER, Message, UnreadableEntryError, decode, encode
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import SECRET, id_of, move_all, read, resender, rows
from tests.servers.redis import Redis

V1 = Path(__file__).parent / "format_v1"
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
    assert list(sql.revive()) == [[DEAD]]
    with resender(sql, broker.bootstrap) as relay:
        assert relay.resend_batch() == {"sent": 2}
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
        relay.resend_batch()
    assert_sent_intact(broker, [IN_REDIS])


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
