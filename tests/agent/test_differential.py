"""The same hostile programs with the agent on and off: the same output, and the same exit status."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.servers.pythons import python_with

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).with_name("hostile")
# Each with its exit status and a part of its output, so that it cannot pass by failing twice.
EXPECTED = {
    "signal_in_collection": (0, "0 of 1000 lost"),
    "signal_in_hooks": (0, "0 of 1000 lost"),
    "timeout_from_a_thread": (0, "0 of 300 lost"),
    "sigwait": (0, "15\n0\n"),
    "forks": (0, "0\n1\n2\n3\n4\n[0, 1, 4, 9]\nset()"),
    "fork_during_export": (3, "7\n"),
    "gc_settings": (0, "(1234, 5) False"),
    "recursion": (0, "RecursionError"),
    "unended_spans": (0, "200 tasks; 0 kept\n400 in all; 0 kept"),
    "locals_of_idle_threads": (0, "queue ['self'] True\nlock ['self'] True"),
    "exit_in_mid_gap exit": (3, "atexit ran"),
    "exit_in_mid_gap error": (1, "atexit ran"),
    "exit_in_mid_gap interrupt": (-2, "atexit ran"),
    "exit_in_mid_gap terminate": (-15, "leaving"),
    "exit_in_mid_gap handler": (5, "atexit ran"),
    "exit_in_mid_gap _exit": (4, "leaving"),
    "exit_in_mid_gap exec": (0, "replaced"),
}
RUNNING = f"{sys.version_info.major}.{sys.version_info.minor}"
RELEASES = sorted({"3.11", "3.12", "3.13", RUNNING})


@pytest.mark.parametrize("program", EXPECTED)
@pytest.mark.parametrize("release", RELEASES)
def test_a_program_does_the_same_with_the_agent_as_without(release, program):
    python = sys.executable if release == RUNNING else python_with(release)
    name, *arguments = program.split()

    def run(agent):
        command = [python, PROGRAMS / f"{name}.py", agent, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        return result.returncode, result.stdout, result.stderr

    with ThreadPoolExecutor() as pool:
        off, on = pool.map(run, ("off", "on"))
    status, output = EXPECTED[program]
    assert off[0] == status and output in off[1], off
    assert on == off
