"""`otel-gap threads`, as a user runs it."""

import json
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.servers import program, running
from tests.support import otel_gap_cli
from tests.threads.dumps import DATA, HANGS, SLEEP, STALL, blocked, jstack, locked


def test_json_keeps_its_contract():
    result = otel_gap_cli("threads", STALL, "--format", "json")
    document = json.loads(result.stdout)
    (stall,) = document["stalls"]
    assert (result.returncode, result.stderr, document["schema"], document["threads"]) == (0, "", 1, 145)
    assert [stall[key] for key in ("kind", "root", "blocked", "basis")] == [
        "pool-starvation",
        "bulk-scheduler-1",
        124,
        "inferred",
    ]
    assert list(stall["chain"][0]) == ["thread", "count", "waits_for", "held_by", "at", "basis", "text"]
    assert "separate pool" in stall["advice"]


def test_text_from_one_dump_is_unconfirmed_and_obeys_no_threads_name():
    dump = jstack(("evil\x1b]0;x\x07", "TIMED_WAITING", SLEEP, locked(1)), blocked("client", 1))
    output = otel_gap_cli("threads", "-", input=dump).stdout
    assert "blocked: 1 thread is behind evil\\x1b]0;x\\x07 (unconfirmed)" in output
    assert "\x1b" not in output


def test_html_goes_to_a_file(tmp_path):
    result = otel_gap_cli("threads", STALL, "--format", "html", "-o", tmp_path / "stall.html")
    assert (result.returncode, result.stdout) == (0, "")
    assert "bulk-scheduler-1" in (tmp_path / "stall.html").read_text()


def test_html_with_no_stall_says_what_was_checked_and_who_waits():
    page = otel_gap_cli("threads", HANGS / "idleConnections-17.jstack.txt.gz", "--format", "html").stdout
    assert "Checked for cycles of locks" in page
    assert "6 threads (web-1, ...) wait for a socket" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give either thread dumps or --pid"),
        ((DATA / "absent.txt",), "absent.txt: No such file"),
        ((DATA / "Stuck.java",), "Stuck.java holds no thread dump"),
        ((STALL, "-o", STALL), "is also an input"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    result = otel_gap_cli("threads", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


@contextmanager
def started(tmp_path, *command):
    log = tmp_path / "output"
    with running(command, log, lambda: "ready" in log.read_text()) as process:
        yield process.pid


def stalls_of(pid):
    result = otel_gap_cli("threads", "--pid", pid, "--interval", "200ms", "--format", "json")
    assert result.returncode == 0, result.stderr
    document = json.loads(result.stdout)
    assert document["dumps"] == 3
    assert all(stall["confirmed"] for stall in document["stalls"])
    return [stall["root"] for stall in document["stalls"]]


@pytest.mark.slow
def test_pid_dumps_a_jvm(tmp_path):
    program("jcmd")
    with started(tmp_path, program("java"), "-XX:TieredStopAtLevel=1", DATA / "Stuck.java", "stuck") as pid:
        assert {"transfer-a", "notifier"} <= set(stalls_of(pid))


@pytest.mark.slow
def test_pid_dumps_python(tmp_path):
    with started(tmp_path, sys.executable, DATA / "stuck.py", "stuck") as pid:
        assert stalls_of(pid) == ["bulk-scheduler_0", "credit"]


def test_pid_leaves_another_kind_of_process_alive():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        result = otel_gap_cli("threads", "--pid", process.pid)
        assert (result.returncode, result.stderr.count("\n"), process.poll()) == (2, 1, None)
    assert "py-spy failed" in result.stderr
