"""A fork while SQLite is in use."""

import os

import pytest

from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import rows, run_program

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# The child writes once before its parent has closed the file, and once after.
FORKING = """
    import gc, os, sys, threading
    from otel_gap.outbox import OutboxError, fork_lock
    from otel_gap.outbox.sql_store import NewRow, SqlStore

    fork_lock._FORK_TIMEOUT = float(sys.argv[3])
    store, inside, forked = SqlStore(sys.argv[1]), threading.Event(), threading.Event()
    (written, has_written), (closed, has_closed) = os.pipe(), os.pipe()

    def use():
        with store.database.transaction():
            inside.set()
            forked.wait(float(sys.argv[2]))

    def write(name):
        try:
            store.add([NewRow(name, "coupons", None, b"entry", 0)])
            print(name, flush=True)
        except OutboxError as error:
            print(error, file=sys.stderr, flush=True)

    (thread := threading.Thread(target=use)).start()
    inside.wait()
    if os.fork() == 0:
        write("first")
        os.write(has_written, b".")
        os.read(closed, 1)
        write("second")
        os._exit(0)
    os.close(has_written)
    forked.set()
    thread.join()
    os.read(written, 1)
    write("parent")
    store.database.close()
    gc.collect()
    os.write(has_closed, b".")
    os.wait()
"""


def test_a_fork_waits_for_a_transaction_and_the_childs_rows_last(sqlite_url):
    accepted = run_program(FORKING, sqlite_url, 0.2, 60).stdout.split()
    assert sorted(rows(SqlStore(sqlite_url))) == sorted(accepted) == ["first", "parent", "second"]


def test_a_child_that_inherits_an_open_file_refuses_what_it_would_lose(sqlite_url):
    result = run_program(FORKING, sqlite_url, 60, 0.1)
    assert list(rows(SqlStore(sqlite_url))) == result.stdout.split() == ["parent"]
    assert "was in use when this process was forked" in result.stderr
