"""Dumps that real JVMs wrote, as they are and as people pass them on."""

import gzip
import json

import pytest

from otel_gap.threads.dumps import diagnose_files
from tests.support import corpus
from tests.threads.dumps import DATA, HEALTHY, STALL, answers, diagnose_texts

INCIDENT = [("pool-starvation", "bulk-scheduler-1", 124)]
STUCK = [
    ("deadlock", "load-left", 1),
    ("deadlock", "transfer-a", 1),
    ("pool-starvation", "pool-3-thread-1", 0),
    ("blocked", "notifier", 1),
]


def test_the_incident_is_followed_from_the_monitor_to_the_pool():
    diagnosis = diagnose_files([STALL])
    assert (diagnosis.threads, answers(diagnosis)) == (145, INCIDENT)
    assert [(link.count, link.waits_for, link.held_by, link.basis) for link in diagnosis.stalls[0].chain] == [
        (124, "the monitor of Indexer$BulkWriter", "bulk-scheduler-1", "proven"),
        (1, "a semaphore", None, "proven"),
        (0, "a free worker", "bulk-scheduler-1", "inferred"),
    ]
    assert diagnosis.stalls[0].chain[1].at == "Indexer$BulkWriter.execute (Indexer.java:15)"
    assert (diagnosis.groups[0].count, diagnosis.groups[0].names[0]) == (124, "mq-consumer-1")


def test_the_cured_writer_has_no_stall():
    assert answers(diagnose_files([HEALTHY])) == []


@pytest.mark.parametrize("name", ["jdk17-jstack-without-l", "jdk21-jcmd", "jdk25-sigquit"])
def test_every_jdk_and_tool_gives_one_answer(name):
    assert answers(diagnose_files([DATA / f"{name}.txt"])) == STUCK


def test_jdk_8_names_no_class_so_that_cycle_is_inferred():
    diagnosis = diagnose_files([DATA / "jdk8-jstack.txt"])
    assert (answers(diagnosis), diagnosis.stalls[0].basis) == (STUCK, "inferred")


def test_a_second_dump_confirms_what_one_leaves_open():
    (*_, alone) = diagnose_files([DATA / "jdk21-jcmd.txt"]).stalls
    twice = diagnose_files([DATA / "jdk17-jstack-twice.txt"])
    assert (alone.kind, alone.confirmed) == ("blocked", False)
    assert (twice.dumps, answers(twice)) == (2, STUCK)
    assert all(stall.confirmed for stall in twice.stalls)


def test_a_lock_that_changes_hands_is_busy():
    diagnosis = diagnose_files([DATA / "jdk17-jcmd-busy.txt"])
    assert (diagnosis.dumps, diagnosis.stalls, len(diagnosis.busy)) == (3, (), 1)


def test_one_dump_given_twice_confirms_nothing():
    diagnosis = diagnose_files([DATA / "jdk21-jcmd.txt"] * 2)
    assert (diagnosis.dumps, diagnosis.stalls[-1].confirmed) == (1, False)
    assert "given twice" in diagnosis.warnings[0]


def test_dumps_of_two_processes_are_not_compared():
    diagnosis = diagnose_files([STALL, HEALTHY])
    assert answers(diagnosis) == INCIDENT
    assert "2 different processes" in diagnosis.warnings[0]


@pytest.mark.parametrize(("name", "blocked", "peers"), [("", 4, 0), ("-full-batch", 1, 3)])
def test_a_real_bulk_processor_gets_its_own_cure(name, blocked, peers):
    (stall,) = diagnose_files([DATA / f"jdk25-bulk-processor{name}.txt"]).stalls
    assert (stall.kind, stall.root) == ("pool-starvation", "opensearch[scheduler][T#1]")
    assert (stall.blocked, stall.peers) == (blocked, peers)
    assert "7.6 or later" in stall.advice
    assert "no retries" in stall.advice


EXCEPTION = "java.io.IOException: reset\n\tat Shop.send(Shop.java:9)\n"
PASSED_ON = {
    "among a log's lines": lambda text: f'12:00 INFO "GET /" 200\n{EXCEPTION}{text}{EXCEPTION}',
    "behind a prefix": lambda text: "".join(
        f"INFO | jvm 1 | 12:00:01 | {line}\n" for line in text.split("\n")
    ),
    "through syslog": lambda text: "".join(
        f"app[7]: {line}\n" for line in text.replace("\t", "#011").split("\n")
    ),
    "in docker's log": lambda text: "".join(
        json.dumps({"log": line}) + "\n" for line in text.splitlines(True)
    ),
    "as one log record": lambda text: json.dumps({"level": "WARN", "message": text}),
    "coloured": lambda text: "".join(f"\x1b[36mapp |\x1b[0m {line}\x1b[0m\n" for line in text.split("\n")),
    "without indents": lambda text: "\n".join(line.strip() for line in text.split("\n")),
    "double-spaced": lambda text: text.replace("\n", "\r\r\n"),
    "without its first lines": lambda text: text[text.index('"') :],
}


@pytest.mark.parametrize("form", PASSED_ON)
def test_a_dump_is_found_however_it_was_passed_on(form):
    assert diagnose_texts(PASSED_ON[form](STALL.read_text())) == diagnose_files([STALL])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("powershell.txt", lambda text: text.replace("\n", "\r\n").encode("utf-16")),
        ("notepad.txt", lambda text: text.encode("utf-8-sig")),
        ("dump.txt.gz", lambda text: gzip.compress(text.encode())),
    ],
)
def test_a_dump_is_read_however_it_was_saved(tmp_path, name, save):
    (tmp_path / name).write_bytes(save(STALL.read_text()))
    assert answers(diagnose_files([tmp_path / name])) == INCIDENT


def test_a_dump_that_is_cut_short_says_so():
    diagnosis = diagnose_texts(STALL.read_text()[:30_000])
    assert diagnosis.stalls[0].root == "bulk-scheduler-1"
    assert "cut short" in diagnosis.warnings[0]


JENKINS = (
    "Handling POST /view/OuterNestedView/view/NestedView/view/ListView/configSubmit : ajp-127.0.0.1-8009-50"
)
PUBLIC = {
    "jdk11-idle": [],
    "jdk8-reentrantlock-blockage": [("blocked", "Thread-1", 1)],
    "jdk6-monitor-deadlock-and-waiters": [("deadlock", JENKINS, 3)],
    "jdk25-three-deadlocks-rwlock": [
        ("deadlock", "DeadlockThread-A", 2),
        ("deadlock", "DeadlockCandidate-A", 1),
        ("deadlock", "DeadlockThread-A", 1),
        ("blocked", "WriteLockHolder", 5),
    ],
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_dumps_get_their_known_answers(name):
    diagnosis = diagnose_files([corpus(f"threaddump/{name}.txt")])
    assert answers(diagnosis) == PUBLIC[name]
    assert ["virtual threads" in warning for warning in diagnosis.warnings] == [True] * ("jdk25" in name)
