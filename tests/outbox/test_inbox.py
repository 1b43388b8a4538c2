"""The consumer's helper: once by id, across restarts and between consumers, and its confirmations."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from werkzeug import Request, Response

from otel_gap.errors import InputError
from otel_gap.outbox import Inbox, OutboxError, confirmer
from otel_gap.outbox.inbox import HANDLED
from otel_gap.outbox.message import ID_HEADER, new_id
from tests.outbox.support import SECRET, TOPIC, serving
from tests.support import eventually

EFFECTS = sa.Table("effects", sa.MetaData(), sa.Column("id", sa.String(32)))


def new_record():
    message_id = new_id(None)
    return SimpleNamespace(id=message_id, topic=TOPIC, headers=[(ID_HEADER, message_id.encode())])


def write_effect(record, connection):
    connection.execute(EFFECTS.insert(), {"id": record.id})


def ignore(record, connection):
    pass


@pytest.fixture
def callback():
    """Keeps the batches that it accepted; `status` decides the answer."""
    state = SimpleNamespace(batches=[], status=lambda ids: 200)
    state.confirmed = lambda: [message_id for batch in state.batches for message_id in batch]

    @Request.application
    def app(request):
        assert request.headers["Authorization"] == f"Bearer {SECRET}"
        if (status := state.status(request.json["ids"])) == 200:
            state.batches.append(request.json["ids"])
        return Response(status=status, headers={"Location": "/elsewhere"} if status == 307 else {})

    with serving(app) as state.url:
        yield state


@pytest.fixture
def make_inbox(callback, sqlite_url):
    with ExitStack() as stack:
        defaults = {"callback": callback.url, "secret": SECRET, "group": "mailer", "sql": sqlite_url}
        yield lambda **options: stack.enter_context(Inbox(**defaults | options))


@pytest.fixture
def engine(sql_url):
    engine = sa.create_engine(sql_url, poolclass=sa.NullPool)
    EFFECTS.create(engine)
    return engine


def effects(engine):
    with engine.connect() as connection:
        return connection.scalars(EFFECTS.select()).all()


def test_a_repeat_is_confirmed_but_not_handled_even_after_a_restart(make_inbox, callback, sql_url, engine):
    record = new_record()
    with make_inbox(sql=sql_url) as inbox:
        assert [inbox.handle(record, write_effect) for _ in range(2)] == [True, False]
    with make_inbox(sql=sql_url) as inbox:
        assert inbox.handle(record, write_effect) is False
    assert effects(engine) == [record.id]
    eventually(lambda: callback.confirmed() == [record.id] * 3, "three confirmations")
    assert make_inbox(sql=sql_url, group="Mailer").handle(record, write_effect) is True


def test_a_failing_handler_is_rolled_back_and_not_confirmed(make_inbox, callback, sql_url, engine):
    def fail(record, connection):
        write_effect(record, connection)
        raise sa.exc.IntegrityError("the handler's own", None, Exception())

    record = new_record()
    with make_inbox(sql=sql_url) as inbox, pytest.raises(sa.exc.IntegrityError):
        inbox.handle(record, fail)
    assert (effects(engine), callback.batches) == ([], [])
    assert make_inbox(sql=sql_url).handle(record, write_effect) is True


def test_consumers_that_get_one_message_together_handle_it_once(make_inbox, sql_url, engine):
    inboxes, records = [make_inbox(sql=sql_url) for _ in range(2)], [new_record() for _ in range(10)]
    together = threading.Barrier(len(inboxes))

    def consume(inbox):
        for record in records:
            together.wait(60)
            inbox.handle(record, write_effect)

    with ThreadPoolExecutor() as threads:
        list(threads.map(consume, inboxes))
    assert sorted(effects(engine)) == sorted(record.id for record in records)


@pytest.mark.slow
def test_work_that_postgres_has_undone_is_not_confirmed(make_inbox, callback, postgres_server):
    def swallow_an_error(record, connection):
        with suppress(sa.exc.ProgrammingError):
            connection.exec_driver_sql("SELECT * FROM nothing")

    with make_inbox(sql=postgres_server.create_database()) as inbox, pytest.raises(OutboxError):
        inbox.handle(new_record(), swallow_an_error)
    assert callback.batches == []


def test_a_handler_that_has_not_done_its_work_is_not_confirmed(make_inbox, callback):
    async def never_awaited(record, connection):
        pass

    def never_iterated(record, connection):
        yield

    with make_inbox() as inbox:
        with pytest.raises(TypeError, match="cannot yield"):
            inbox.handle(new_record(), never_iterated)
        with pytest.raises(TypeError, match="cannot be async"):
            inbox.handle(new_record(), never_awaited)
        with pytest.raises(OutboxError, match="ended the inbox's transaction"):
            inbox.handle(new_record(), lambda record, connection: connection.rollback())
    assert callback.batches == []


@pytest.mark.parametrize(
    "headers", [None, [], [(ID_HEADER, None)], [(ID_HEADER, b"\xff"), ("traceparent", b"\xff")]]
)
def test_a_record_from_elsewhere_is_handled_every_time(make_inbox, callback, headers):
    with make_inbox() as inbox:
        record = SimpleNamespace(topic=TOPIC, headers=headers)
        assert [inbox.handle(record, ignore) for _ in range(2)] == [True, True]
    assert callback.batches == []


def test_old_ids_of_this_group_are_forgotten(make_inbox, sql_url, engine):
    old, recent = new_record(), new_record()
    for group in ("mailer", "other"):
        make_inbox(sql=sql_url, group=group).handle(old, ignore)
    with engine.begin() as connection:
        connection.execute(HANDLED.update().values(handled_at=datetime(2000, 1, 1)))
    inbox = make_inbox(sql=sql_url)
    assert [inbox.handle(record, ignore) for record in (recent, recent)] == [True, False]
    with engine.connect() as connection:
        kept = set(connection.execute(sa.select(HANDLED.c.consumer_group, HANDLED.c.id)))
    assert kept == {("other", old.id), ("mailer", recent.id)}


def test_confirmations_leave_in_batches_that_the_endpoint_takes(callback, monkeypatch):
    monkeypatch.setattr(confirmer, "_LINGER", 600)
    batcher, ids = confirmer.Confirmer(callback.url, SECRET), [new_id(None) for _ in range(2500)]
    for message_id in ids:
        batcher.add(message_id)
    batcher.close(60)
    assert callback.batches == [ids[:1000], ids[1000:2000], ids[2000:]]


def test_refused_confirmations_are_tried_again_and_hold_up_no_others(make_inbox, callback, caplog):
    stuck, later = new_record(), new_record()
    callback.status = lambda ids: 503 if stuck.id in ids else 200
    inbox = make_inbox()
    inbox.handle(stuck, ignore)
    eventually(lambda: "it answered 503" in caplog.text, "a warning")
    inbox.handle(later, ignore)
    eventually(lambda: callback.confirmed() == [later.id], "the later one")
    callback.status = lambda ids: 200
    eventually(lambda: callback.confirmed() == [later.id, stuck.id], "the stuck one")


def test_a_redirect_is_reported_and_not_followed(make_inbox, callback, caplog):
    callback.status = lambda ids: 307
    make_inbox(callback=f"{callback.url}?token=hunter2").handle(new_record(), ignore)
    warning = eventually(lambda: [m for m in caplog.messages if m.startswith("cannot confirm")], "a warning")[
        0
    ]
    assert "give the URL that it redirects to" in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1/outbox", "http://user:hunter2@127.0.0.1:1/", "http://127.0.0.1:x/"]
)
def test_a_bad_callback_url_is_refused(make_inbox, url):
    with pytest.raises(InputError, match="callback URL is not valid"):
        make_inbox(callback=url)


@pytest.mark.parametrize("option", [{"group": ""}, {"remember_for": 0}, {"sql_timeout": "1s"}])
def test_a_bad_option_is_refused_by_name(make_inbox, option):
    with pytest.raises(InputError, match=f"{next(iter(option))} is a"):
        make_inbox(**option)


def test_a_closed_or_unreachable_inbox_handles_nothing(make_inbox, nowhere, caplog):
    inbox, handled = make_inbox(sql=f"postgresql+psycopg://user@{nowhere}/db"), []
    with pytest.raises(OutboxError, match="SQL at postgresql"):
        inbox.handle(new_record(), lambda *_: handled.append(True))
    inbox.close()
    with pytest.raises(OutboxError, match="closed"):
        inbox.handle(new_record(), lambda *_: handled.append(True))
    assert not handled
    assert "cannot forget old ids" in caplog.text


def test_a_handler_that_holds_sqlite_makes_another_thread_fail_and_not_hang(make_inbox):
    inbox = make_inbox(sql_timeout=0.001)
    inbox._forget_at = float("inf")

    def handle_in_another_thread(*_):
        with ThreadPoolExecutor() as threads, pytest.raises(OutboxError, match="another thread has had it"):
            threads.submit(inbox.handle, new_record(), ignore).result()

    assert inbox.handle(new_record(), handle_in_another_thread)
