"""Dumps that were once called "no stall", or refused."""

import subprocess
import sys

import pytest

from otel_gap.threads.dumps import diagnose_files
from tests.support import otel_gap_cli
from tests.threads.dumps import CASES, HEALTHY, answers, diagnose_texts


def test_requests_wait_for_connections_that_nobody_uses():
    (stall,) = diagnose_files([CASES / "hikari-1.txt", CASES / "hikari-2.txt"]).stalls
    *waiters, pool = stall.chain
    assert (stall.kind, stall.peers, stall.confirmed) == ("blocked", 7, True)
    assert [(link.count, link.waits_for, link.at) for link in waiters] == [
        (5, "a database connection from a pool", "Hangs.browse (Hangs.java:14)"),
        (3, "a database connection from a pool", "Hangs.audit (Hangs.java:12)"),
    ]
    assert "8 wait for a connection, and no thread is using one" in pool.text


@pytest.mark.parametrize(
    ("name", "cycle", "basis"),
    [
        ("class-init.txt", ["loader-a", "loader-b"], "inferred"),
        ("deadlock-section.txt", ["billing", "shipping"], "proven"),
        ("virtual.json", ["billing", "shipping"], "proven"),
    ],
)
def test_deadlocks(name, cycle, basis):
    (stall,) = diagnose_files([CASES / name]).stalls
    assert (stall.kind, [link.thread for link in stall.chain], stall.basis) == ("deadlock", cycle, basis)


def test_a_dump_that_hides_virtual_threads_gives_no_all_clear():
    result = otel_gap_cli("threads", CASES / "virtual-jstack.txt")
    assert "no stall seen, but mind the warning" in result.stdout
    assert "cannot show them: take one with jcmd PID Thread.dump_to_file -format=json" in result.stderr


def test_no_stall_says_what_was_checked_and_what_a_second_dump_would_add():
    report = " ".join(otel_gap_cli("threads", HEALTHY).stdout.split())
    assert "no stall Checked for cycles of locks" in report
    assert "give a second" in report


def dump_of(program, argument):
    run = subprocess.run([sys.executable, CASES / program, argument], capture_output=True, text=True)
    return diagnose_texts(run.stderr)


@pytest.mark.slow
def test_a_handlers_lock_against_loggings_own():
    (stall,) = dump_of("logging_deadlock.py", "2").stalls
    assert stall.kind == "deadlock"
    assert {link.waits_for for link in stall.chain} == {
        "a logging handler's lock",
        "the logging module's lock",
    }


@pytest.mark.slow
def test_every_holder_of_a_connection_waits_for_another():
    diagnosis = dump_of("second_checkout.py", "dump")
    assert [(kind, blocked) for kind, _, blocked in answers(diagnosis)] == [("blocked", 0)]
    assert "3 of them have one already: every holder" in diagnosis.stalls[0].chain[-1].text
