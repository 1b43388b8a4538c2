import os
import re
import subprocess
import sys

import pytest

from tests.agent.traced import launcher
from tests.support import otel_gap_cli


def states(text):
    return dict(re.findall(r"^(\S.{15}) (\w+)", text.partition("\n")[2], re.MULTILINE))


@pytest.mark.parametrize(
    ("variables", "kafka", "gaps", "reason"),
    [
        ({}, "on", "off", "set OTEL_PYTHON_GAP_DETECT=all"),
        ({"OTEL_PYTHON_GAP_DETECT": "all", "OTEL_PYTHON_GAP_MIN": "2s"}, "on", "on", "from 2.00 s"),
        ({"OTEL_PYTHON_GAP_DETECT": "off"}, "off", "off", "OTEL_PYTHON_GAP_DETECT is off"),
        ({"OTEL_PYTHON_GAP_DETECT": "everything"}, "on", "off", "'everything' is not something to detect"),
        ({"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "redis,gap"}, "off", "off", "names gap"),
        ({"OTEL_SDK_DISABLED": "true"}, "off", "off", "OTEL_SDK_DISABLED is true"),
    ],
)
def test_it_says_what_is_on_and_why_not(variables, kafka, gaps, reason):
    result = otel_gap_cli("doctor", env=os.environ | variables)
    found = {subject.strip(): state for subject, state in states(result.stdout).items()}
    assert (found["kafka-python"], found["live gaps"], found["stalls"]) == (kafka, gaps, gaps)
    assert reason in result.stdout and (result.returncode, result.stderr) == (0, "")


@pytest.mark.slow
def test_under_a_launcher_it_sees_the_flags_and_the_provider():
    command = launcher("--gap_detect", "all", sys.executable, "-m", "otel_gap.agent")
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "live gaps        on" in output and "opentelemetry.sdk.trace.TracerProvider" in output
