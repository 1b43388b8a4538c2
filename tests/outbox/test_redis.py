"""The Redis store, the mover, and their races."""

import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from otel_gap.outbox import OutboxError
from otel_gap.outbox.message import decode, shard_of
from otel_gap.outbox.mover import move_overdue
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import TOPIC, add_overdue, move_all, rows
from tests.servers import free_port
from tests.servers.redis import Redis
from tests.support import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def sqlite(sqlite_url):
    return SqlStore(sqlite_url)


@pytest.fixture
def keys_left(redis_server, prefix):
    return lambda: redis_server.client.keys(f"{prefix}:*")


def lose_lease(redis_server, prefix):
    redis_server.client.delete(*redis_server.client.keys(f"{prefix}:*:lease"))


def test_a_message_is_compressed_into_its_keys_shard_and_settles_without_sql(
    make_outbox, redis_server, prefix, sqlite, keys_left
):
    outbox = make_outbox(redis=redis_server.url)
    sent = [outbox.send(TOPIC, b"same" * 1000, key="user-1") for _ in range(2)]

    shard = f"{prefix}:v1:{{{zlib.crc32(b'user-1') % 16}}}"
    due = dict(redis_server.client.zrange(f"{shard}:due", 0, -1, withscores=True))
    assert sorted(due) == sorted(message_id.encode() for message_id in sent)
    for member, score in due.items():
        stored = redis_server.client.hget(f"{shard}:entries", member)
        assert score - int(stored[:13]) == 180_000
        assert len(stored) < 500
        assert decode(stored[13:]).value == b"same" * 1000

    assert outbox.confirm(sent) == {"redis": 2, "sql": 0, "unknown": 0}
    assert keys_left() == []
    assert not sqlite.database.has_table()


def test_a_host_whose_clock_is_wrong_makes_nothing_due_early(make_outbox, redis_server, redis, sqlite):
    with pytest.MonkeyPatch.context() as clock:
        clock.setattr(time, "time", lambda: 1e9)
        clock.setattr(time, "time_ns", lambda: 10**18)
        make_outbox(redis=redis_server.url, due_after=3600).send(TOPIC, b"value")
    assert not move_all(redis, sqlite)
    count, age = redis.measure()
    assert count == 1
    assert age < 3600


def test_several_movers_drain_a_backlog_in_one_pass(redis, sql, keys_left):
    sent = {add_overdue(redis, key=b"hot") for _ in range(1100)}
    sent |= {add_overdue(redis, key=None) for _ in range(50)}
    with ThreadPoolExecutor() as threads:
        tallies = list(threads.map(lambda _: move_all(redis, sql), range(3)))
    assert sum(counts["moved"] for counts in tallies) == len(sent)
    assert set(rows(sql)) == sent
    assert keys_left() == []


def test_a_moved_message_keeps_its_age(redis, redis_server, prefix, sqlite):
    message_id = add_overdue(redis)
    entries = f"{prefix}:v1:{{{shard_of(message_id)}}}:entries"
    stored = redis_server.client.hget(entries, message_id)
    redis_server.client.hset(entries, message_id, b"%013d" % (int(stored[:13]) - 500_000) + stored[13:])
    assert 500 <= redis.measure()[1] < 800
    move_all(redis, sqlite)
    assert 500 <= sqlite.measure()[1] < 800


@pytest.mark.parametrize("moment", ["before the insert", "after the insert", "after the move"])
def test_a_confirmation_that_races_the_mover_leaves_nothing(
    make_outbox, redis_server, redis, sql, sql_url, keys_left, monkeypatch, moment
):
    outbox = make_outbox(redis=redis_server.url, sql=sql_url)
    confirmed, other = add_overdue(redis), add_overdue(redis)
    add, answers = sql.add, []

    def confirm_at(now):
        if now == moment and not answers:
            answers.append(outbox.confirm([confirmed]))

    def racing_add(new_rows):
        confirm_at("before the insert")
        add(new_rows)
        confirm_at("after the insert")

    monkeypatch.setattr(sql, "add", racing_add)
    move_all(redis, sql)
    confirm_at("after the move")
    assert answers == [{"redis": 0, "sql": 1, "unknown": 0}]
    assert list(rows(sql)) == [other]
    assert keys_left() == []


def test_a_dead_movers_entries_are_moved_when_its_lease_ends(redis, redis_server, prefix, sqlite, keys_left):
    message_id = add_overdue(redis)
    redis.claim(shard_of(message_id), lease=600)
    assert not move_all(redis, sqlite)
    assert 0 < redis_server.client.ttl(f"{prefix}:v1:{{{shard_of(message_id)}}}:lease") <= 600
    lose_lease(redis_server, prefix)
    assert move_all(redis, sqlite) == {"moved": 1}
    assert keys_left() == []


def test_a_mover_that_outlives_its_lease_deletes_no_row_and_frees_no_other_lease(
    redis, redis_server, prefix, sqlite
):
    first = add_overdue(redis)
    stale = redis.claim(shard_of(first), lease=600)
    lose_lease(redis_server, prefix)
    move_all(redis, sqlite)
    second = add_overdue(redis)
    redis.claim(shard_of(second), lease=600)

    redis.finish(stale, [first], sqlite.delete)
    assert list(rows(sqlite)) == [first]
    assert redis.claim(shard_of(second), lease=600) is None


def test_the_next_mover_deletes_the_row_that_a_dead_one_wrote_for_a_confirmed_message(
    redis, redis_server, prefix, sqlite, keys_left, monkeypatch
):
    message_id = add_overdue(redis)
    add = sqlite.add

    def add_and_die(new_rows):
        redis.confirm([message_id])
        add(new_rows)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(sqlite, "add", add_and_die)
        move_all(redis, sqlite)
    assert list(rows(sqlite)) == [message_id]
    lose_lease(redis_server, prefix)
    move_all(redis, sqlite)
    assert (rows(sqlite), keys_left()) == ({}, [])


def test_entries_stay_in_redis_while_sql_is_down(redis, sqlite, nowhere):
    message_id = add_overdue(redis)
    with pytest.raises(OutboxError, match="SQL at postgresql"):
        move_all(redis, SqlStore(f"postgresql+psycopg://user@{nowhere}/db"))
    move_all(redis, sqlite)
    assert list(rows(sqlite)) == [message_id]


def test_unreadable_and_evicted_entries_become_dead_letters_beside_the_good(redis, redis_server, prefix, sql):
    good, damaged, newer, evicted = (add_overdue(redis) for _ in range(4))
    redis.add(damaged, b"\x01garbage", 0)
    redis.add(newer, b"\x02from the future", 0)
    redis_server.client.hdel(f"{prefix}:v1:{{{shard_of(evicted)}}}:entries", evicted)

    assert move_all(redis, sql) == {"moved": 1, "dead": 3}
    errors = {letter.id: letter.error for letter in sql.dead_letters(10)}
    assert good not in errors
    assert "damaged" in errors[damaged]
    assert "format 2" in errors[newer]
    assert "evict" in errors[evicted]
    assert rows(sql)[newer].message == b"\x02from the future"


def test_a_slow_redis_is_passed_over_and_its_late_write_makes_no_second_message(
    make_outbox, redis_server, redis, sqlite, monkeypatch, keys_left
):
    monkeypatch.setattr("otel_gap.outbox.outbox._REDIS_PAUSE", 3600)
    outbox = make_outbox(redis=redis_server.url, redis_timeout=0.5, due_after=0.001)
    eventually(lambda: outbox._try_redis(outbox._redis, "0" * 32, b"warm-up") is None, "a connection")
    redis.confirm(["0" * 32])
    with redis_server.frozen():
        late, spared = outbox.send(TOPIC, b"late"), outbox.send(TOPIC, b"Redis is not asked again")
    assert set(rows(sqlite)) == {late, spared}

    assert eventually(lambda: move_all(redis, sqlite), "the late write") == {"moved": 1}
    assert set(rows(sqlite)) == {late, spared}
    assert make_outbox(redis=redis_server.url).confirm([late, spared])["sql"] == 2
    assert keys_left() == []


def test_an_outage_of_redis_loses_nothing_and_it_is_used_again_afterwards(make_outbox, sqlite, monkeypatch):
    monkeypatch.setattr("otel_gap.outbox.outbox._REDIS_PAUSE", 0)
    with Redis("--appendfsync", "always") as server:
        outbox = make_outbox(redis=server.url)
        before = outbox.send(TOPIC, b"value")
        server.kill()
        during = [outbox.send(TOPIC, b"value") for _ in range(2)]
        assert outbox.confirm(during[:1]) == {"redis": 0, "sql": 1, "unknown": 0}
        with pytest.raises(OutboxError, match="Redis at"):
            outbox.confirm([before, during[1]])
        assert rows(sqlite) == {}
        server.start()
        assert outbox.confirm([before, outbox.send(TOPIC, b"value")])["redis"] == 2


def test_a_paused_redis_is_tried_when_sql_fails_too(make_outbox, redis_server, redis, nowhere):
    outbox = make_outbox(redis=redis_server.url, sql=f"mariadb+pymysql://user@{nowhere}/db")
    outbox._redis_paused_until = float("inf")
    outbox.send(TOPIC, b"value")
    assert redis.measure()[0] == 1


def test_a_full_redis_sends_messages_to_sql_and_still_drains(make_outbox, prefix, sqlite):
    with Redis() as server, closing(RedisStore(server.url, prefix=prefix, timeout=60)) as redis:
        overdue, confirmed = add_overdue(redis), add_overdue(redis)
        server.client.config_set("maxmemory", 1)
        outbox = make_outbox(redis=server.url)
        refused = outbox.send(TOPIC, b"value")
        assert outbox.confirm([confirmed])["redis"] == 1
        move_all(redis, sqlite)
        assert set(rows(sqlite)) == {overdue, refused}
        assert server.client.dbsize() == 0


def test_a_redis_that_evicts_or_forgets_is_warned_of_once(make_outbox, redis, caplog):
    assert redis.connection.risks() == []
    settings = ("--maxmemory-policy", "allkeys-lru", "--appendonly", "no", "--rename-command", "CONFIG", "")
    with Redis(*settings) as server:
        outbox = make_outbox(redis=server.url)
        outbox.send(TOPIC, b"value")
        outbox.send(TOPIC, b"value")
    assert caplog.text.count("evicts keys (allkeys-lru)") == 1
    assert caplog.text.count("set appendonly yes") == 1


def test_a_cluster_takes_every_script(make_outbox, prefix, sqlite):
    cluster = (
        "--cluster-enabled",
        "yes",
        "--cluster-port",
        free_port(),
        "--cluster-announce-ip",
        "127.0.0.1",
    )
    with Redis(*cluster) as server:
        server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        eventually(lambda: b"state:ok" in server.client.execute_command("CLUSTER", "INFO"), "the cluster")
        url = f"redis+cluster://127.0.0.1:{server.port}"
        outbox = make_outbox(redis=url, due_after=0.001)
        sent = [outbox.send(TOPIC, b"value", key=str(number)) for number in range(40)]
        assert outbox.confirm(sent[:20])["redis"] == 20
        with closing(RedisStore(url, prefix=prefix, timeout=60)) as redis:
            assert redis.connection.risks() == []
            eventually(lambda: move_all(redis, sqlite) is not None and not redis.measure()[0], "the move")
    assert set(rows(sqlite)) == set(sent[20:])


def test_a_stopped_mover_takes_nothing_more(redis, sqlite):
    add_overdue(redis)
    stop = threading.Event()
    stop.set()
    assert not move_overdue(redis, sqlite, lease=60, stop=stop)
