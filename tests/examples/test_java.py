"""examples/java: both incidents, replayed as `make demo-java` and `make demo-java-stall` do."""

import os
import re
import subprocess
import sys

import pytest

import otel_gap
from tests.examples.shown import lines_not_printed
from tests.servers import QUICK_JVM, program, running
from tests.support import ROOT

pytestmark = pytest.mark.slow

EXAMPLE = ROOT / "examples" / "java"


def replay(incident, folder):
    program("jcmd")
    command, log = [sys.executable, EXAMPLE / "replay.py", incident, "-o", folder], folder / "log"
    environment = os.environ | {"JAVA_TOOL_OPTIONS": " ".join(QUICK_JVM), "COLUMNS": "80"}
    with running(command, log, lambda: True, env=environment) as process:
        assert process.wait(400) == 0, log.read_text()
    return log.read_text()


def line_of(file, code):
    lines = (EXAMPLE / file).read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if code in line)
    return number


def test_the_bulk_writer_ends_at_its_starved_scheduler_and_the_cure_goes_on(tmp_path):
    stalled, cured = replay("indexer", tmp_path).split("The cure: retries")

    assert "pool-starvation: 124 threads are behind bulk-scheduler-1" in stalled
    assert f"flush (Indexer.java:{line_of('Indexer.java', 'inFlight.acquire')})" in stalled
    written = re.search(r"each second: (.*)", cured)[1].split()
    assert sum(map(int, written)) > 1500


def test_the_coupon_request_ends_at_the_line_of_its_get_as_the_readme_shows(tmp_path, java_downloads):
    printed = replay("coupons", tmp_path)

    gaps = otel_gap.analyze([tmp_path / "coupons.jsonl", tmp_path / "coupons.jfr"]).gaps
    (wait,) = gaps[gaps.code_line == line_of("Coupons.java", ".get()")].itertuples()
    assert (wait.cause, wait.code_file) == ("kafka-wait", "Coupons.java")
    assert wait.duration_ms > 3500
    shown = re.search(r"^\$ make demo-java\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)[1]
    assert lines_not_printed(shown, printed) == []


def test_a_missing_jdk_is_named(tmp_path):
    command = [sys.executable, EXAMPLE / "replay.py", "coupons", "-o", tmp_path]
    result = subprocess.run(command, env=os.environ | {"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("Not on PATH: java, javac, jcmd, mvn.")
