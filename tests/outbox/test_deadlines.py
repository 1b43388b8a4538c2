"""Every call to a store ends, whatever the store does. A call without a deadline would hang these tests."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from contextvars import ContextVar
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from otel_gap.outbox import Inbox, OutboxError, deadline
from otel_gap.outbox.deadline import DeadlineRunner
from otel_gap.outbox.message import ID_HEADER, new_id
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import SECRET, TOPIC, new_row, rows, run_program
from tests.support import eventually

slow = pytest.mark.slow
NO_ANSWER = "failed: no answer in 0.3 s"


@pytest.fixture(params=[pytest.param(name, marks=slow) for name in ("mariadb", "postgres")])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


def once_it_works(call):
    """On a busy machine a healthy store can miss a short deadline too."""

    def attempt():
        with suppress(OutboxError):
            return [call()]

    return eventually(attempt, "a call to succeed")[0]


@contextmanager
def locked(url):
    """Someone else holds the outbox's table."""
    statement = {
        "sqlite": "BEGIN IMMEDIATE",
        "mariadb": "LOCK TABLES retry_push_record WRITE",
        "postgresql": "LOCK TABLE retry_push_record",
    }[sa.make_url(url).get_backend_name()]
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        connection.exec_driver_sql(statement)
        yield connection


def test_a_frozen_database_fails_queries_connections_and_the_pools_queue(make_outbox, server):
    url = server.create_database()
    outbox = make_outbox(sql=url, sql_timeout=0.3)
    before = once_it_works(lambda: outbox.send(TOPIC, b"value"))
    with server.frozen(), ThreadPoolExecutor(20) as threads:  # more than the pool holds
        calls = [threads.submit(outbox.send, TOPIC, b"value") for _ in range(19)]
        calls.append(threads.submit(outbox.confirm, ["f" * 32]))
        for call in calls:
            with pytest.raises(OutboxError, match=f"SQL at .* {NO_ANSWER}"):
                call.result()
    after = once_it_works(lambda: outbox.send(TOPIC, b"value"))
    assert {before, after} <= set(rows(SqlStore(url, timeout=60)))


@slow
def test_while_the_database_is_frozen_a_paused_redis_takes_the_message(
    make_outbox, postgres_server, redis_server, redis
):
    outbox = make_outbox(redis=redis_server.url, sql=postgres_server.create_database(), sql_timeout=0.3)
    outbox._redis_paused_until = float("inf")
    with postgres_server.frozen():
        outbox.send(TOPIC, b"value")
    assert redis.measure()[0] == 1


def test_a_write_behind_a_lock_fails_and_is_not_carried_out_later(make_outbox, sql, sql_url):
    outbox = make_outbox(sql=sql_url, sql_timeout=0.3)
    once_it_works(lambda: outbox.send(TOPIC, b"value"))
    runner = outbox._sql.database._runner
    eventually(lambda: not runner._overdue, "earlier calls to end")
    before = set(rows(sql))
    with locked(sql_url), pytest.raises(OutboxError, match=NO_ANSWER):
        outbox.send(TOPIC, b"value")
    eventually(lambda: not runner._overdue, "the call to end")
    assert set(rows(sql)) == before


@slow
def test_calls_given_up_on_do_not_pile_up_in_postgres(postgres_server):
    url = postgres_server.create_database()
    with closing((store := SqlStore(url, timeout=0.3)).database):
        once_it_works(store.database.ping)
        with locked(url) as connection:
            waiting = sa.text("SELECT count(*) FROM pg_locks WHERE NOT granted")
            with pytest.raises(OutboxError, match=NO_ANSWER):
                store.add([new_row()])
            eventually(lambda: connection.scalar(waiting) == 0, "the server to give up too")


@slow
def test_a_call_to_a_database_that_stays_frozen_gives_back_its_thread_and_connection(postgres_server):
    store = SqlStore(postgres_server.create_database(), timeout=0.3)
    once_it_works(store.database.ping)
    with closing(store.database), postgres_server.frozen():
        with pytest.raises(OutboxError, match=NO_ANSWER):
            store.measure()
        eventually(lambda: not store.database._runner._overdue, "the call to be cut off")


def test_a_connection_that_was_closed_or_became_read_only_is_replaced(server):
    store = SqlStore(url := server.create_database(), timeout=60)
    own_id, kill, read_only = {
        "mariadb": ("CONNECTION_ID()", "KILL {}", "SET SESSION TRANSACTION READ ONLY"),
        "postgresql": (
            "pg_backend_pid()",
            "SELECT pg_terminate_backend({}, 60000)",
            "SET default_transaction_read_only = on",
        ),
    }[store.database.dialect]
    with closing(store.database), sa.create_engine(url, poolclass=sa.NullPool).connect() as other:
        victim = store.database.run(lambda connection, _: connection.scalar(sa.text(f"SELECT {own_id}")))
        other.exec_driver_sql(kill.format(victim))
        store.add([new_row()])
        store.database.run(lambda connection, _: connection.exec_driver_sql(read_only))
        with pytest.raises(OutboxError, match=r"(?i)read.only"):
            store.add([new_row()])
        store.add([new_row()])
        assert len(rows(store)) == 2


@pytest.mark.parametrize("moment", ["before the handler", "before the commit"])
def test_an_inbox_on_a_frozen_database_raises_and_handles_the_message_later(server, nowhere, moment, request):
    def record():
        return SimpleNamespace(topic=TOPIC, headers=[(ID_HEADER, new_id(None).encode())])

    inbox = Inbox(
        callback=f"http://{nowhere}", secret=SECRET, group="g", sql=server.create_database(), sql_timeout=0.3
    )
    request.addfinalizer(lambda: inbox.close(timeout=0))
    once_it_works(lambda: inbox.handle(record(), lambda *_: None))
    message, frozen = record(), []
    with ExitStack() as stack:

        def freeze(*_):
            frozen.append(stack.enter_context(server.frozen()))

        def fails_while_frozen():
            with pytest.raises(OutboxError, match=NO_ANSWER):
                inbox.handle(message, freeze)
            return frozen

        if moment == "before the handler":
            freeze()
        eventually(fails_while_frozen, "the handler to be reached")
    once_it_works(lambda: inbox.handle(message, lambda *_: None))
    assert once_it_works(lambda: inbox.handle(message, lambda *_: None)) is False


def test_a_name_lookup_that_hangs_is_bounded_too(make_outbox, nowhere, monkeypatch):
    released, real = threading.Event(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: released.wait() and real(*a, **k))
    stores = {"redis": f"redis://{nowhere}", "sql": f"mariadb+pymysql://user@{nowhere}/db"}
    try:
        with pytest.raises(OutboxError, match=f"Redis at .* {NO_ANSWER}; SQL at .* {NO_ANSWER}"):
            make_outbox(**stores, redis_timeout=0.3, sql_timeout=0.3).send(TOPIC, b"value")
    finally:
        released.set()


def test_calls_that_never_end_take_a_bounded_number_of_threads():
    runner, released, started = DeadlineRunner("the store", 0.001), threading.Event(), []
    for _ in range(deadline.MAX_OVERDUE):
        with pytest.raises(OutboxError, match="no answer"):
            runner.call(released.wait)
    with pytest.raises(OutboxError, match="has not answered 32 earlier calls"):
        runner.call(lambda: started.append(True))
    released.set()
    assert (once_it_works(lambda: runner.call(lambda: "answer")), started) == ("answer", [])
    runner.close()


def test_a_call_has_its_callers_context_and_its_idle_thread_ends(monkeypatch):
    monkeypatch.setattr(deadline, "_IDLE_SECONDS", 0.01)
    runner, span = DeadlineRunner("the store", 60), ContextVar("span")
    span.set("parent")
    for _ in range(2):
        thread, seen = runner.call(lambda: (threading.current_thread(), span.get()))
        thread.join(60)
        assert (seen, thread.is_alive()) == ("parent", False)


def test_a_call_is_still_made_when_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert DeadlineRunner("the store", 60).call(lambda: "answer") == "answer"


def test_ctrl_c_cancels_a_call_and_the_program_exits_while_it_hangs():
    source = """
        import os, signal, threading
        from otel_gap.outbox.deadline import DeadlineRunner

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            DeadlineRunner("the store", 600).call(threading.Event().wait, lambda: print("cancelled"))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_program(source).stdout.split() == ["cancelled", "interrupted"]
