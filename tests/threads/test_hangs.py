"""Hangs of real programs, and healthy services that look like them."""

import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from otel_gap.report.threads import render_text
from otel_gap.threads.dumps import diagnose
from otel_gap.threads.readers.files import read_file
from tests.servers.pythons import interpreter
from tests.support import eventually
from tests.threads.dumps import CASES, DATA, HANGS, PARK, answers, diagnose_texts, jstack, unpacked

UNUSED = "no thread is using one"
DATABASE = "a database connection from a pool"
# The kind, the threads that are stuck, whether the first dump alone shows it, and words of the report.
JVM = {
    "hikariLeak-17.jstack.txt": ("blocked", 6, True, DATABASE, UNUSED, "not given back"),
    "hikariLeak-17.mxbean.txt": ("blocked", 6, True, DATABASE, "the dump is not whole"),
    "dbcpLeak-17.jstack.txt": ("blocked", 6, True, DATABASE, UNUSED),
    "c3p0Leak-17.jstack.txt": ("blocked", 6, True, DATABASE, UNUSED),
    "druidLeak-17.jstack.txt": ("blocked", 6, True, DATABASE, UNUSED),
    "tomcatJdbcLeak-17.jstack.txt": ("blocked", 6, True, DATABASE, UNUSED),
    "hikariSlowQuery-17.jstack.txt": ("blocked", 6, True, "2 have one", "a socket, in a call to a database"),
    "hikariLockOrder-17.jstack.txt": ("blocked", 3, True, DATABASE, "Take the connection before the lock"),
    "httpLeak-17.jstack.txt": ("blocked", 6, True, "an HTTP connection", UNUSED),
    "httpLeakOneThread-17.jstack.txt": ("blocked", 1, True, "an HTTP connection", UNUSED),
    "http5SilentServer-17.jstack.txt": ("blocked", 4, False, "5 have one", "connect and read timeouts"),
    "jedisLeak-17.jstack.txt": ("blocked", 6, True, "a Redis connection", UNUSED),
    "kafkaMetadata-17.jstack.txt": ("blocked", 6, True, "topic's metadata", "max.block.ms"),
    "kafkaBuffer-17.jstack.txt": ("blocked", 7, True, "producer's buffer", "callback holds up all its sends"),
    "kafkaGetInCallback-17.jstack.txt": ("deadlock", 3, True, "Never call get()"),
    "silentSocket-17.jstack.txt": ("blocked", 10, True, "a socket, in a call to an HTTP server"),
    "silentJdkClient-17.jstack.txt": ("blocked", 6, False, "a reply from an HTTP server"),
    "fullQueue-17.jstack.txt": ("blocked", 7, False, "room in a queue"),
    "lockUpgrade-17.jstack.txt": ("blocked", 5, True, "that asks to write", "Hangs.java:238"),
    "log4jToString-17.jstack.txt": ("deadlock", 2, True, "Logging's locks"),
    "subclassInit-11.jstack.txt": ("deadlock", 2, True, "static initialiser"),
    "subclassInit-25.jstack.txt": ("deadlock", 2, True, "the initialisation of Hangs$Circle"),
    "subclassInit-25.actuator.txt": ("blocked", 1, False, "the initialisation of another class"),
    "initAndMonitor-17.jstack.txt": ("deadlock", 2, True, "static initialiser"),
    "initAwaitsWorker-17.jstack.txt": ("deadlock", 2, True, "static initialiser"),
    "virtualPool-21.jcmd.json": ("blocked", 6, True, "virtual thread #", DATABASE, UNUSED),
    "virtualPool-25.jcmd.json": ("blocked", 6, True, "virtual thread #", DATABASE, UNUSED),
    "virtualSocket-25.jcmd.json": ("blocked", 8, False, "a socket, in a call to an HTTP server"),
    "virtualPinned-21.jcmd.json": ("blocked", 2, False, "pinned to their carriers"),
    "virtualPinned-21.jstack.txt": ("pool-starvation", 2, False, "pinned to their carriers"),
}


def assert_one_stall(diagnosis, kind, stuck, *words):
    assert [(stall.kind, 1 + stall.blocked + stall.peers) for stall in diagnosis.stalls] == [(kind, stuck)]
    report = " ".join(render_text(diagnosis).split())
    assert [each for each in words if each not in report] == []


@pytest.mark.parametrize("name", JVM)
def test_a_jvm_that_hangs(name):
    kind, stuck, at_once, *words = JVM[name]
    first, second = read_file(str(HANGS / f"{name}.gz"))
    both, alone = diagnose([first, second]), diagnose([first])
    assert_one_stall(both, kind, stuck, *words)
    assert both.stalls[0].confirmed
    assert answers(alone) == (answers(both) if at_once else [])
    assert at_once or alone.undecided


def test_virtual_threads_that_each_wait_for_a_lock_while_nothing_runs():
    first, _ = read_file(str(HANGS / "virtualLocks-25.jcmd.json.gz"))
    assert answers(diagnose([first])) == [("blocked", "billing", 0), ("blocked", "shipping", 0)]


@pytest.mark.parametrize(
    "name",
    [
        *(f"hangs/{name}-17.jstack.txt" for name in ("idleConnections", "jedisListeners")),
        "hangs/virtualIdle-21.jcmd.json",
        *(f"shop/healthy-{name}" for name in ("jdk17.txt", "jdk25.txt", "jdk25.json")),
    ],
)
def test_a_healthy_jvm_has_no_stall_in_one_dump_or_in_several(name):
    dumps = read_file(str(DATA / f"{name}.gz"))
    for chosen in (*([dump] for dump in dumps), dumps[:2], dumps[1:], dumps):
        assert answers(diagnose(chosen)) == []


@pytest.mark.parametrize(
    "name",
    [
        *(f"hangs/{name}" for name in ("hikariBusy-17.jstack.txt", "hikariBusy-17.actuator.json")),
        *("hangs/kafkaBusy-17.jstack.txt", "hangs/socketBusy-17.jstack.txt", "shop/saturated-jdk17.txt"),
    ],
)
def test_a_saturated_jvm_is_unconfirmed_in_one_dump_and_busy_in_two(name):
    dumps = read_file(str(DATA / f"{name}.gz"))
    assert [stall.confirmed for stall in diagnose(dumps[:1]).stalls] == [False]
    assert (diagnose(dumps).stalls, bool(diagnose(dumps).busy)) == ((), True)


def test_a_pool_that_nobody_uses_is_stuck_though_its_waiters_time_out():
    first, second = read_file(str(HANGS / "hikariLeak-17.jstack.txt.gz"))
    for thread in second.threads.values():
        thread.cpu_ms, thread.age_s = thread.cpu_ms + 50, thread.age_s + 60
    assert_one_stall(diagnose([first, second]), "blocked", 6, UNUSED)


def test_a_pool_that_is_not_catalogued_is_known_by_its_names():
    text = (CASES / "hikari-1.txt").read_text().replace("com.zaxxer.hikari.", "com.jolbox.")
    assert_one_stall(diagnose_texts(text), "blocked", 8, DATABASE, UNUSED)


def test_idle_workers_are_no_stall_whatever_they_are_called():
    take = "at java.util.concurrent.LinkedBlockingQueue.take(Unknown Source)"
    dump = jstack(*((f"request-{n}", "WAITING", PARK, take, "at Shop.work(Shop.java:1)") for n in range(5)))
    assert answers(diagnose_texts(dump, dump)) == []


def test_an_excerpt_does_not_show_that_nobody_uses_a_connection():
    blocks = unpacked(HANGS / "hikariLeak-17.jstack.txt.gz").split("\n\n")
    waiter = next(block for block in blocks if "ConcurrentBag.borrow" in block).partition("\n")[2]
    diagnosis = diagnose_texts(f'"web-1" - Thread t@14\n{waiter}')
    assert (diagnosis.stalls, diagnosis.undecided[0].waits_for) == ((), DATABASE)


def test_a_transaction_shows_who_holds_a_connection():
    text = (CASES / "hikari-1.txt").read_text()
    inside = "\tat org.springframework.transaction.support.TransactionTemplate.execute(Unknown Source)\n"
    nested = text.replace("\tat Hangs.audit(", f"{inside}{inside}\tat Hangs.audit(")
    assert_one_stall(diagnose_texts(nested), "blocked", 8, "3 of them have one already", "REQUIRES_NEW")
    asleep = text.replace("\tat Hangs.main(", f"{inside}\tat Hangs.main(")
    assert_one_stall(diagnose_texts(asleep), "blocked", 8, "main is asleep", "out of the transaction")


PYTHON = {
    "logging_and_repr": ("deadlock", 2, "the lock CACHE_LOCK", "a logging handler's lock"),
    "two_handlers": ("deadlock", 2, "Logging's locks"),
    "slow_handler": ("blocked", 5, "a logging handler's lock", "a socket"),
    "handler_awaits_logging_thread": ("blocked", 2, "a logging handler's lock", "a future"),
    "queue_in_finalizer": ("deadlock", 1, "a queue's lock, held by itself", "at __del__"),
    "queue_in_signal_handler": ("deadlock", 1, "a queue's lock, held by itself", "SimpleQueue"),
    "event_in_signal_handler": ("deadlock", 1, "held by itself"),
    "lock_in_weakref_callback": ("deadlock", 1, "the lock self._lock, held by itself"),
    "acquire_in_signal_handler": ("deadlock", 1, "the lock CACHE_LOCK, held by itself"),
    "silent_socket": ("blocked", 5, "a socket, in a call to an HTTP server"),
    "silent_raw_socket": ("blocked", 5, "wait for a socket"),
}
WITH_LIBRARIES = {
    "silent_redis": ("blocked", 5, "a socket, in a call to Redis"),
    "urllib3_leak": ("blocked", 4, "an HTTP connection", UNUSED),
    "dbutils_leak": ("blocked", 4, DATABASE, UNUSED),
    "kafka_metadata": ("blocked", 4, "topic's metadata"),
}


@contextmanager
def dumping(tmp_path, python, name):
    """Runs a function of `hangs.py`, and gives a function that takes one dump of it."""
    log = tmp_path / "dumps"
    command = [python, HANGS / "hangs.py", name]
    with ExitStack() as stack:

        def start():
            errors = stack.enter_context(log.open("a"))
            started = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors))
            stack.callback(started.kill)
            started.stdout.readline()
            return started

        def dump():
            nonlocal process
            before = len(log.read_text())
            process.send_signal(signal.SIGUSR1)
            eventually(lambda: process.poll() or " in <module>\n" in log.read_text()[before:], "a dump")
            # faulthandler reads frames without the GIL, and can crash on a thread that is still running.
            if process.returncode == -signal.SIGSEGV:
                process = start()
                return dump()
            assert process.returncode is None, log.read_text()[before:]
            return log.read_text()[before:]

        process = start()
        yield dump


def assert_hangs(tmp_path, python, name, kind, stuck, *words):
    def has_stuck():
        diagnosis = diagnose_texts(dump(), dump())
        return diagnosis if sum(1 + each.blocked + each.peers for each in diagnosis.stalls) == stuck else None

    with dumping(tmp_path, python, name) as dump:
        assert_one_stall(eventually(has_stuck, "the stall"), kind, stuck, *words)


@pytest.mark.parametrize("name", PYTHON | WITH_LIBRARIES)
def test_a_python_process_that_hangs(tmp_path, name):
    assert_hangs(tmp_path, sys.executable, name, *(PYTHON | WITH_LIBRARIES)[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logging_and_repr", "two_handlers", "queue_in_finalizer"])
def test_python_3_13_takes_the_same_locks_in_other_functions(tmp_path, name):
    assert_hangs(tmp_path, interpreter("3.13"), name, *PYTHON[name])


def test_an_idle_python_server_has_no_stall(tmp_path):
    with dumping(tmp_path, sys.executable, "idle_service") as dump:
        eventually(lambda: dump().count("most recent call first") == 14, "its threads")
        assert answers(diagnose_texts(dump(), dump())) == []
