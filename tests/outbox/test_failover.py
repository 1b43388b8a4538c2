"""Redis's failovers, behind one address and under Sentinel, and the set-up of a connection."""

from contextlib import ExitStack, closing

import pytest

from otel_gap.outbox import OutboxError, redis_connection
from otel_gap.outbox.redis_connection import RedisAddress
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import TOPIC, add_overdue, move_all, rows
from tests.servers.forwarder import Forwarder
from tests.servers.redis import Redis, Sentinel, valkey_program
from tests.support import eventually

slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr("otel_gap.outbox.outbox._REDIS_PAUSE", 0)
    monkeypatch.setattr(redis_connection, "_CHECK_EVERY", 3600)  # unless a test is about that check


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def pair(stack):
    """A primary and its replica."""
    old, new = stack.enter_context(Redis()), stack.enter_context(Redis())
    new.follow(old)
    eventually(lambda: old.client.info()["slave0"]["state"] == "online", "the replica", interval=0.01)
    return old, new


@pytest.fixture
def address(stack, pair):
    forwarder = stack.enter_context(Forwarder(pair[0].port))
    forwarder.url = f"redis://127.0.0.1:{forwarder.port}"
    return forwarder


def held_by(server):
    return {
        member.decode() for key in server.client.keys("*:due") for member in server.client.zrange(key, 0, -1)
    }


def send_until_held_by(server, outbox):
    sent = []
    eventually(lambda: sent.append(outbox.send(TOPIC, b"value")) or sent[-1] in held_by(server), "Redis")
    return sent


@slow
def test_after_readonly_the_service_and_the_relay_go_to_the_new_primary_at_once(
    make_outbox, pair, address, prefix, sqlite_url, stack
):
    (old, new), sql = pair, SqlStore(sqlite_url)
    outbox = make_outbox(redis=address.url)
    relay = stack.enter_context(closing(RedisStore(address.url, prefix=prefix, timeout=60)))
    before, overdue = outbox.send(TOPIC, b"value"), add_overdue(relay)
    new.promote()
    old.follow(new)
    address.target_port = new.port

    after = outbox.send(TOPIC, b"value")
    assert move_all(relay, sql) == {"moved": 1}
    assert (held_by(new), set(rows(sql))) == ({before, after}, {overdue})
    assert outbox.confirm([before, after])["redis"] == 2


@slow
def test_an_old_primary_that_still_takes_writes_gets_no_accepted_message(
    make_outbox, pair, address, sqlite_url
):
    outbox, new = make_outbox(redis=address.url, redis_timeout=0.3), pair[1]
    sent = send_until_held_by(new, outbox)
    new.promote()
    sent += [outbox.send(TOPIC, b"value") for _ in range(2)]  # the second connects anew, and sees no replica
    address.target_port = new.port
    sent += send_until_held_by(new, outbox)
    assert set(sent) <= held_by(new) | set(rows(SqlStore(sqlite_url)))


@slow
def test_a_primary_whose_replica_is_gone_for_good_is_used_again(make_outbox, pair, monkeypatch, caplog):
    monkeypatch.setattr(redis_connection, "_REPLICA_GRACE", 0)
    outbox, (primary, replica) = make_outbox(redis=pair[0].url, redis_timeout=0.3), pair
    send_until_held_by(replica, outbox)
    replica.kill()
    eventually(
        lambda: outbox.confirm([outbox.send(TOPIC, b"value")]) == {"redis": 1, "sql": 0, "unknown": 0}, "it"
    )
    assert "messages go to SQL meanwhile" in caplog.text
    assert primary.client.info()["connected_slaves"] == 0


@slow
def test_an_address_that_moves_with_no_error_is_followed(redis_server, prefix, stack, monkeypatch):
    monkeypatch.setattr(redis_connection, "_CHECK_EVERY", 0.01)
    new, address = stack.enter_context(Redis()), stack.enter_context(Forwarder(redis_server.port))
    relay = stack.enter_context(closing(RedisStore(f"redis://127.0.0.1:{address.port}", prefix=prefix)))
    add_overdue(stack.enter_context(closing(RedisStore(new.url, prefix=prefix))))
    assert relay.measure()[0] == 0
    address.target_port = new.port
    eventually(lambda: relay.measure()[0] == 1, "the new primary's entry")


@slow
def test_sentinel_is_followed_through_a_failover_past_a_dead_and_a_frozen_sentinel(
    make_outbox, pair, stack, nowhere, sqlite_url
):
    old, new = pair
    sentinel, frozen = stack.enter_context(Sentinel(old)), stack.enter_context(Redis())
    sentinel.client.execute_command("ACL", "SETUSER", "watcher", "on", ">p@ss", "+@all")
    hosts = f"{nowhere},127.0.0.1:{frozen.port},127.0.0.1:{sentinel.port}"
    url = f"redis+sentinel://{hosts}/outbox?sentinel_username=watcher&sentinel_password=p%40ss"
    outbox = make_outbox(redis=url, redis_timeout=0.3)
    with frozen.frozen():
        sent = send_until_held_by(old, outbox)
        sentinel.fail_over()

        def is_on_the_new_primary():
            sent.append(outbox.send(TOPIC, b"value"))
            return new.client.info()["role"] == "master" and sent[-1] in held_by(new) - held_by(old)

        eventually(is_on_the_new_primary, "the failover")
    assert set(sent) <= held_by(new) | set(rows(SqlStore(sqlite_url)))
    assert sentinel.primary_port() == new.port

    for wrong, words in (("/outbox?", "does not know the service"), ("p%40ss", "invalid username-password")):
        store = RedisStore(url.replace(wrong, wrong[:-1] + "x" + wrong[-1]))
        with (
            closing(store),
            pytest.raises(OutboxError, match=f"no Sentinel named a primary.*{words}") as caught,
        ):
            store.measure()
        assert "p%40" not in str(caught.value)


def test_a_sentinel_url_gives_its_hosts_service_database_and_login():
    address = RedisAddress(
        "rediss+sentinel://app:p%40ss@one,[::1]:7,[::2]:8/my%20service/3?sentinel_password=s"
    )
    assert (address.sentinels, address.service) == ([("one", 26379), ("::1", 7), ("::2", 8)], "my service")
    assert {"username": "app", "password": "p@ss", "db": 3}.items() <= address.options.items()
    assert address.shown == "rediss+sentinel://one,[::1]:7,[::2]:8/my%20service/3"


@slow
def test_required_replicas_are_waited_for(make_outbox, redis_server, sqlite_url):
    outbox = make_outbox(redis=redis_server.url, redis_replicas=1, redis_timeout=0.1)
    assert [outbox.send(TOPIC, b"value")] == list(rows(SqlStore(sqlite_url)))


@slow
@pytest.mark.parametrize(
    ("denied", "replicas", "store", "warning"),
    [
        ("-wait", None, "redis", "refuses WAIT"),
        ("-wait", 1, "sql", "no permissions"),
        ("-info", None, "redis", "refuses INFO"),
    ],
)
def test_a_user_without_a_command_is_told(make_outbox, pair, caplog, denied, replicas, store, warning):
    pair[0].client.execute_command("ACL", "SETUSER", "app", "on", ">secret", "~*", "+@all", denied)
    outbox = make_outbox(redis=f"redis://app:secret@127.0.0.1:{pair[0].port}", redis_replicas=replicas)
    outbox.send(TOPIC, b"value")
    assert (outbox._sql.measure()[0], caplog.text.count(warning)) == (store == "sql", 1)


@slow
@pytest.mark.parametrize(
    ("kind", "query"),
    [("without HELLO", ""), ("Redis", "?protocol=3"), ("Valkey", ""), ("Valkey", "?protocol=3")],
)
def test_every_script_runs_with_a_login_and_a_database(make_outbox, prefix, sqlite_url, kind, query):
    settings = ("--rename-command", "HELLO", "") if kind == "without HELLO" else ()
    with Redis(*settings, server=valkey_program() if kind == "Valkey" else None) as server:
        server.client.execute_command("ACL", "SETUSER", "app", "on", ">p@ss", "~*", "+@all")
        url, sql = f"redis://app:p%40ss@127.0.0.1:{server.port}/2{query}", SqlStore(sqlite_url)
        outbox = make_outbox(redis=url)
        with closing(RedisStore(url, prefix=prefix, timeout=60)) as relay:
            sent, overdue = outbox.send(TOPIC, b"value"), add_overdue(relay)
            assert (relay.connection.risks(), relay.measure()[0], server.client.dbsize()) == ([], 2, 0)
            assert move_all(relay, sql) == {"moved": 1}
        assert outbox.confirm([sent, overdue]) == {"redis": 1, "sql": 1, "unknown": 0}
        with pytest.raises(OutboxError, match="invalid username-password"):
            RedisStore(url.replace("p%40ss", "wrong")).measure()
