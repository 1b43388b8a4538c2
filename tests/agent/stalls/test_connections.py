"""Who holds the connections of a pool that is empty."""

import threading

import pytest
from sqlalchemy import QueuePool, create_engine, text
from sqlalchemy.orm import Session

from tests.support import eventually


@pytest.fixture
def engine():
    settings = {"pool_size": 3, "max_overflow": 0, "connect_args": {"check_same_thread": False}}
    engine = create_engine("sqlite://", poolclass=QueuePool, pool_timeout=60, **settings)
    yield engine
    engine.dispose()


def in_a_block(engine, work):
    with engine.connect():
        work()


def in_a_variable(engine, work):
    connection = engine.connect()
    work()
    connection.close()


def in_a_session(engine, work):
    with Session(engine) as session:
        session.execute(text("select 1"))
        work()


def last_words(service, words):
    def find():
        return next((chain for chain in map(service.chain, service.stalls()) if words in str(chain)), None)

    return eventually(find, words, timeout=30)[-1]["text"]


@pytest.mark.parametrize("hold", [in_a_block, in_a_variable, in_a_session])
def test_every_holder_waits_for_another(serve, engine, hold):
    service, both = serve(), threading.Barrier(2)
    leaked = [engine.connect()]  # which lets them finish

    def second_checkout():
        both.wait()
        engine.connect().close()

    for name in ("web-1", "web-2"):
        service.start(name, lambda: hold(engine, second_checkout))
    try:
        assert "every holder of a pooled connection waits for another" in last_words(service, "2 of them")
    finally:
        leaked.pop().close()
        service.finish()


def test_a_session_that_waits_for_its_first_connection_holds_none(serve, engine):
    service = serve()
    with engine.connect(), engine.connect():
        service.start("report", lambda: in_a_block(engine, service.release.wait), span=None)
        eventually(lambda: engine.pool.checkedout() == 3, "the holder")
        service.start("web", lambda: in_a_session(engine, int))
        chain = service.chain(service.stall(root="web"))
    service.finish()
    assert "report" in [link["thread"] for link in chain]
    assert "already" not in str(chain)
