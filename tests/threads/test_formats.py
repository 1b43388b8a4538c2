"""One deadlock, with three threads behind it, in each format that a JVM's threads are posted in."""

import gzip
import subprocess
import sys

import pytest

from otel_gap.errors import InputError
from otel_gap.threads.dumps import diagnose_files
from tests.support import corpus
from tests.threads.dumps import CASES, DATA, HANGS, STALL, answers, diagnose_texts, unpacked

DEADLOCK = [("deadlock", "billing", 4)]
PAIR = [("deadlock", "billing", 1)]
SECTION = (CASES / "deadlock-section.txt").read_text()
JAVACORE = (DATA / "javacore.txt").read_text()


def mixed(form):
    return unpacked(HANGS / f"mixed-{form}.gz")


@pytest.mark.parametrize(
    "form", ["11.mxbean.txt", "25.mxbean.txt", "25.dropwizard.txt", "25.actuator.txt", "25.actuator.json"]
)
def test_formats_that_name_every_holder_show_the_cycle(form):
    diagnosis = diagnose_texts(mixed(form))
    assert (diagnosis.dumps, answers(diagnosis), diagnosis.stalls[0].basis) == (2, DEADLOCK, "proven")
    assert [link.at.rpartition(":")[2] for link in diagnosis.stalls[0].chain] == ["263)", "259)", "260)"]
    assert ["8 frames" in warning for warning in diagnosis.warnings] == [True] * ("mxbean" in form)


DIALECTS = {
    "JDK 8": ("11.mxbean.txt", lambda text: text.replace(" daemon", "").replace(" prio=5", "")),
    "Jenkins": ("11.mxbean.txt", lambda text: text.replace(" BLOCKED", " Group=main BLOCKED")),
    "the JDK's demo": (
        "11.mxbean.txt",
        lambda text: text.replace(" BLOCKED on ", " in BLOCKED on lock=").replace(
            " owned by", "\n  owned by"
        ),
    ),
    "VisualVM": ("25.actuator.txt", lambda text: text.replace("- Locked <", "- locked <")),
    "Spring Boot 1": (
        "25.actuator.json",
        lambda text: text.replace('{"threads":', "").replace("}]}[", "}][")[:-1],
    ),
    "behind a prefix": ("25.mxbean.txt", lambda text: text.replace("\n", "\n12:00:01 WARN ")),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_dialects(dialect):
    form, change = DIALECTS[dialect]
    assert answers(diagnose_texts(change(mixed(form)))) == DEADLOCK


@pytest.mark.parametrize("form", ["25.jcmd.json", "25.jcmd.txt"])
def test_dump_to_file_shows_monitors_and_says_what_it_hides(form):
    diagnosis = diagnose_texts(mixed(form))
    assert answers(diagnosis) == [("blocked", "shipping", 4)]
    assert "who holds java.util.concurrent locks" in diagnosis.warnings[0]


def test_from_jdk_26_it_names_the_holder_of_a_synchronizer():
    text = mixed("25.jcmd.json").replace('NonfairSync@357b5274"', 'NonfairSync@357b5274", "owner": "15"')
    assert answers(diagnose_texts(text)) == DEADLOCK


def test_jdk_21_shows_no_locks_but_two_dumps_show_who_stands_still():
    diagnosis = diagnose_texts(mixed("21.jcmd.json"))
    assert {stall.root for stall in diagnosis.stalls} == {"web-1", "billing", "shipping"}
    assert "no states and no locks" in diagnosis.warnings[0]
    plain = diagnose_texts(mixed("21.jcmd.txt"))
    assert (plain.undecided[0].count, plain.undecided[0].waits_for) == (3, "what may be a monitor")


def test_a_holder_that_was_not_pasted_is_named():
    diagnosis = diagnose_texts('"a" Id=1 BLOCKED on Shop@1 owned by "b" Id=2\n\tat Shop.enter(Shop.java:1)\n')
    assert "the dump lacks b" in diagnosis.warnings[0]


@pytest.mark.parametrize(
    "text",
    [SECTION, SECTION.partition("Java stack")[0], SECTION[SECTION.index("Java stack") :], SECTION * 2],
    ids=["whole", "without stacks", "stacks alone", "twice"],
)
def test_a_deadlock_section_alone(text):
    diagnosis = diagnose_texts(text)
    assert (diagnosis.threads, answers(diagnosis)) == (2, PAIR)
    assert "only a dump's deadlock section" in diagnosis.warnings[0]


def test_a_deadlock_section_of_synchronizers_and_of_namesakes():
    dump = (DATA / "jdk17-jstack-without-l.txt").read_text()
    section = dump[dump.index("Found one") :]
    assert answers(diagnose_texts(section)) == [("deadlock", "transfer-a", 1)]
    assert answers(diagnose_texts(section.replace("transfer-b", "transfer-a"))) == [
        ("deadlock", "transfer-a", 1)
    ]


def test_a_javacore():
    diagnosis = diagnose_texts(JAVACORE)
    assert (diagnosis.threads, answers(diagnosis)) == (3, PAIR)
    assert diagnosis.stalls[0].chain[0].at == "shop.Billing.charge (Billing.java:35)"
    assert diagnose_texts(JAVACORE, JAVACORE.replace("10:00:00", "10:00:09")).dumps == 2


def test_a_javacores_deadlock_section_alone():
    assert answers(diagnose_texts(JAVACORE[JAVACORE.index("1LKDEADLOCK") : JAVACORE.index("1XMCUR")])) == PAIR


@pytest.mark.parametrize(
    ("name", "threads", "stalls"),
    [
        ("actuator-spring-boot", 22, [("deadlock", "deadLock1", 1), ("blocked", "lockingThread", 1)]),
        ("javacore-ibm-1.4", 7, [("deadlock", "Thread-1", 1)]),
    ],
)
def test_public_dumps_give_their_counts(name, threads, stalls):
    diagnosis = diagnose_files([corpus(f"threaddump/{name}.txt")])
    assert (diagnosis.threads, answers(diagnosis)) == (threads, stalls)


@pytest.mark.parametrize(("form", "writer"), [("25.jcmd.json", "jcmd"), ("25.actuator.json", "the actuator")])
def test_json_that_is_cut_short_is_called_so(form, writer):
    with pytest.raises(InputError, match=f"that {writer} writes: it was cut or edited"):
        diagnose_texts(mixed(form)[:3000])


def test_a_log_that_only_looks_like_a_dump_gives_no_all_clear():
    with pytest.raises(InputError, match="holds no thread dump"):
        diagnose_texts('created order #12 "books"\njob "mail" id=5 state=NEW\n')


def test_pystack():
    diagnosis = diagnose_files([HANGS / "logging_and_repr.pystack.txt"])
    (stall,) = diagnosis.stalls
    assert (diagnosis.threads, stall.kind) == (3, "deadlock")
    assert {link.waits_for for link in stall.chain} == {"the lock CACHE_LOCK", "a logging handler's lock"}


def test_gzip_on_standard_input():
    command = [sys.executable, "-m", "otel_gap", "threads", "-"]
    output = subprocess.check_output(command, input=gzip.compress(STALL.read_bytes()))
    assert b"124 threads are behind bulk-scheduler-1" in output
