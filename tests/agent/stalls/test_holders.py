"""Finding the holder of a lock that nobody has wrapped."""

import subprocess
import threading

import pytest
import wrapt

from otel_gap.agent.observe.survey.snapshot import take_snapshot
from tests.agent.stalls import holding
from tests.servers.pythons import python_with
from tests.support import eventually


@pytest.mark.parametrize("way", [*holding.PROVEN, *holding.INFERRED], ids=lambda way: way.__name__)
def test_a_plain_lock_is_traced_to_its_holder(way):
    holding.check(way, threading.Lock)


@pytest.mark.parametrize("way", [holding.local_name, *holding.INFERRED], ids=lambda way: way.__name__)
def test_a_reentrant_lock_is_proven_however_it_was_taken(way):
    holding.check(way, threading.RLock)


def test_a_condition_is_not_held_by_those_that_wait_on_it():
    holding.check_condition()


def test_an_asyncio_lock_is_traced_to_its_task():
    holding.check_tasks()


def test_a_pools_queue_is_counted_without_its_signal_to_stop():
    holding.check_pool()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["3.12", "3.13", "3.14"])
def test_other_pythons_give_the_same_holders(release):
    result = subprocess.run([python_with(release), holding.__file__], capture_output=True, text=True)
    assert result.stdout == f"checked on {release}\n", result.stderr


def test_a_look_runs_none_of_the_applications_code():
    looker, ran = threading.get_ident(), []

    def spied(name, default):
        def method(*arguments):
            if threading.get_ident() == looker:
                ran.append(name)
            return default(*arguments)

        return method

    class Meta(type):
        __getattribute__ = spied("metaclass", type.__getattribute__)
        __eq__ = spied("class equality", type.__eq__)
        __hash__ = spied("class hash", type.__hash__)

    lock = threading.Lock()

    class Touchy(metaclass=Meta):
        __getattribute__ = spied("getattribute", object.__getattribute__)
        __repr__ = spied("repr", object.__repr__)
        __eq__ = spied("eq", object.__eq__)
        __hash__ = spied("hash", object.__hash__)
        __bool__ = spied("bool", lambda _: True)
        __getitem__ = spied("getitem", lambda *_: threading.Lock())
        __enter__ = __exit__ = lambda *_: None
        __dict__ = property(spied("dict", lambda _: {}))
        lock = property(spied("property", lambda _: lock))

    def hold(_, inside):
        touchy = Touchy()
        locks, proxy = {touchy: threading.Lock()}, wrapt.ObjectProxy(touchy)
        with touchy, touchy[0], locks[touchy], proxy, proxy[0], touchy.lock:
            inside()

    def wait():
        waits = [thread.wait for thread in take_snapshot().threads.values() if thread.name == "waiter"]
        return waits[0] if waits[0] and waits[0].on == "lock" else None

    with holding.threads() as start:
        start("holder", hold, lock)
        start("waiter", holding.local_name, lock, gets_in=False)
        assert eventually(wait, "the waiter to block").owner is None  # unknown, and not guessed
        assert ran == []
