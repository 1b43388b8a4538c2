"""Time in which the process was stopped is no time without progress."""

import signal
import subprocess
import sys
import time

import pytest

from otel_gap.agent.stalls.suspects import deadline_at

PROGRAM = """
import sys
from opentelemetry.sdk.trace import TracerProvider
from otel_gap import GapInstrumentor

provider = TracerProvider()
GapInstrumentor().instrument(tracer_provider=provider, detect="all", stall_after=3)
with provider.get_tracer("app").start_as_current_span("request"):
    print(flush=True)
    input()
print("no stall so far", file=sys.stderr)
with provider.get_tracer("app").start_as_current_span("request"):
    input()
"""


@pytest.mark.parametrize(
    ("stops", "deadline"),
    [([], 70), ([(10, 60)], 70), ([(50, 99)], 21), ([(40, 75)], 35), ([(20, 60), (80, 95)], 15)],
)
def test_the_deadline_goes_by_the_time_in_which_the_process_ran(stops, deadline):
    assert deadline_at(100, 30, stops) == deadline


@pytest.mark.slow
def test_a_process_that_was_stopped_and_continued_has_no_stall_until_it_really_has_one():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", PROGRAM], text=True, **pipes) as process:
        try:
            process.stdout.readline()
            for pause, number in ((0.6, signal.SIGSTOP), (3.5, signal.SIGCONT)):
                time.sleep(pause)
                process.send_signal(number)
            time.sleep(0.8)
            print(file=process.stdin, flush=True)
            assert process.stderr.readline() == "no stall so far\n"
            assert "otel-gap: stall" in process.stderr.readline()
        finally:
            process.kill()
