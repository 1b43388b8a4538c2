"""py-spy's and faulthandler's dumps of `data/stuck.py`."""

import pytest

from otel_gap.errors import InputError
from otel_gap.threads.dumps import diagnose_files
from tests.threads.dumps import DATA, answers, diagnose_texts

STUCK = [("pool-starvation", "bulk-scheduler_0", 5), ("deadlock", "credit", 1)]
PY_SPY = (DATA / "py-spy.txt").read_text()
FAULTHANDLER = (DATA / "faulthandler.txt").read_text()


@pytest.mark.parametrize("name", ["py-spy.txt", "py-spy.json", "py-spy-native-locals.txt"])
def test_the_source_says_who_holds_which_lock(name):
    diagnosis = diagnose_files([DATA / name])
    assert (diagnosis.threads, answers(diagnosis), diagnosis.warnings) == (14, STUCK, ())


def test_a_global_lock_is_proven_and_an_attribute_inferred():
    starved, deadlock = diagnose_texts(PY_SPY).stalls
    assert (starved.chain[0].waits_for, starved.chain[0].basis) == ("the lock self.guard", "inferred")
    assert [(link.waits_for, link.basis) for link in deadlock.chain] == [
        ("the lock ACCOUNTS", "proven"),
        ("the lock LEDGER", "proven"),
    ]


def test_sleepers_and_idle_workers_are_no_stall(tmp_path):
    healthy = (DATA / "py-spy-healthy.txt").read_text()
    assert answers(diagnose_texts(healthy, healthy)) == []
    assert answers(diagnose_texts(healthy, healthy, folder=tmp_path)) == []


def test_faulthandler_gives_the_same_without_names():
    diagnosis = diagnose_texts(FAULTHANDLER)
    assert [(stall.kind, stall.blocked) for stall in diagnosis.stalls] == [
        ("pool-starvation", 5),
        ("deadlock", 1),
    ]


@pytest.mark.parametrize("dump", [PY_SPY, FAULTHANDLER, (DATA / "py-spy.json").read_text()], ids=range(3))
def test_dumps_appended_to_one_file_confirm_each_other(dump):
    diagnosis = diagnose_texts(dump + dump)
    assert (diagnosis.dumps, [stall.confirmed for stall in diagnosis.stalls]) == (2, [True, True])


@pytest.mark.parametrize("dump", [PY_SPY, FAULTHANDLER], ids=range(2))
def test_a_dump_is_found_inside_a_log(dump):
    logged = "".join(f"Jan 01 12:00:00 host app[7]: {line}\n" for line in dump.splitlines())
    assert diagnose_texts(f"starting\n{logged}stopping\n") == diagnose_texts(dump)


@pytest.mark.parametrize("source", [None, "\n" * 9 + (DATA / "stuck.py").read_text(), "def ("], ids=range(3))
def test_without_the_right_source_a_crowd_in_the_roots_class_is_inferred(tmp_path, source):
    if source:
        (tmp_path / "stuck.py").write_text(source)
    diagnosis = diagnose_texts(PY_SPY, folder=tmp_path)
    assert answers(diagnosis) == STUCK[:1]
    assert diagnosis.stalls[0].chain[0].basis == "inferred"
    assert "stuck.py" in diagnosis.warnings[0]


def test_crowds_that_cannot_be_told_apart_are_not_guessed_at(tmp_path):
    diagnosis = diagnose_texts(FAULTHANDLER, folder=tmp_path)
    assert diagnosis.stalls == ()
    assert "stuck.py" in diagnosis.warnings[0]


def test_json_that_is_cut_short_is_called_so():
    with pytest.raises(InputError, match="cut or edited"):
        diagnose_texts((DATA / "py-spy.json").read_text()[:-100])


def test_faulthandlers_limit_of_threads_is_pointed_out():
    thread = 'Thread 0x{:x} (most recent call first):\n  File "app.py", line {} in work\n\n'
    diagnosis = diagnose_texts("".join(thread.format(number, number) for number in range(100)) + "...\n")
    assert "newest 100 threads" in diagnosis.warnings[0]


def py_spy(**threads):
    blocks = (
        f'Thread {number} (idle): "{name}"\n' + "".join(f"    {frame}\n" for frame in frames)
        for number, (name, frames) in enumerate(threads.items(), 1)
    )
    return "Process 1: python app.py\n" + "".join(blocks)


def test_a_finalizer_that_reenters_a_function_is_a_deadlock_without_the_source(tmp_path):
    frames = [
        "wrapper (utils.py:6)",
        "__del__ (memory.py:9)",
        "labels (metrics.py:3)",
        "wrapper (utils.py:7)",
    ]
    assert answers(diagnose_texts(py_spy(web=frames), folder=tmp_path)) == [("deadlock", "web", 0)]
    assert answers(diagnose_texts(py_spy(web=frames[:3]), folder=tmp_path)) == []


def test_a_lock_is_the_same_under_each_name_that_it_is_imported_by(tmp_path):
    (tmp_path / "billing.py").write_text(
        "from shop.locks import NEXT_LOCK as SECOND_LOCK, FIRST_LOCK\n"
        "def bill():\n with FIRST_LOCK:\n  with SECOND_LOCK:\n   pass\n"
    )
    (tmp_path / "shipping.py").write_text(
        "from shop import locks\ndef ship():\n with locks.NEXT_LOCK:\n  with locks.FIRST_LOCK:\n   pass\n"
    )
    dump = py_spy(billing=["bill (billing.py:4)"], shipping=["ship (shipping.py:4)"])
    assert answers(diagnose_texts(dump, folder=tmp_path)) == [("deadlock", "billing", 1)]
