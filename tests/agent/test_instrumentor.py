import os
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest

from otel_gap import GapInstrumentor, InputError
from otel_gap.agent.settings import read_settings
from tests.agent.traced import launcher

# Whether `send` and `get` are wrapped.
PROBE = """
import kafka
print(hasattr(kafka.KafkaProducer.send, "__wrapped__"), hasattr(kafka.KafkaProducer.flush, "__wrapped__"))
"""
START = "from otel_gap import GapInstrumentor; GapInstrumentor().instrument()\n"


def run(command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)


def test_an_argument_beats_its_variable_which_beats_the_default(monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_GAP_MIN", "2s")
    monkeypatch.setenv("OTEL_PYTHON_GAP_DETECT", " ALL ")
    monkeypatch.setenv("OTEL_PYTHON_GAP_STALL_EXEMPT", "GET /events*, websocket ,")
    settings = read_settings(min_gap=0.25)
    assert (settings.min_gap, settings.detect, settings.stall_after) == (0.25, "all", 30)
    assert settings.stall_exempt == ("GET /events*", "websocket")


@pytest.mark.parametrize("quarter", ["250ms", 0.25, timedelta(milliseconds=250), Decimal("0.25")])
def test_a_duration_is_text_a_number_or_a_timedelta(quarter):
    settings = read_settings(min_gap=quarter, stall_after=quarter)
    assert (settings.min_gap, settings.stall_after) == (0.25, 0.25)


BAD_DURATIONS = ("100", -1, timedelta(seconds=-1), float("nan"), float("inf"), True, [1])


@pytest.mark.parametrize("option", [{"detect": "everything"}, *({"min_gap": each} for each in BAD_DURATIONS)])
def test_a_bad_argument_is_refused(option):
    with pytest.raises(InputError):
        GapInstrumentor().instrument(**option)
    assert not GapInstrumentor().is_instrumented_by_opentelemetry


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "wrapped"),
    [
        ((), "True True"),
        (("--gap_detect", "off"), "True False"),
        (("--disabled_instrumentations", "gap,kafka"), "False False"),
    ],
)
def test_the_launchers_flags_choose_what_is_on_and_it_starts_quietly(flags, wrapped):
    result = run(launcher(*flags, sys.executable, "-c", PROBE))
    assert (result.stdout.strip(), result.stderr) == (wrapped, "")


@pytest.mark.slow
def test_a_bad_flag_warns_and_the_program_runs_with_the_default():
    result = run(launcher("--gap_min", "soon", sys.executable, "-c", PROBE))
    assert result.stdout.strip() == "True True"
    (warning,) = result.stderr.splitlines()
    assert "OTEL_PYTHON_GAP_MIN" in warning


@pytest.mark.parametrize("first", ["kafka", "opentelemetry.instrumentation.kafka"])
def test_kafka_is_hooked_only_once_the_program_imports_it(first):
    script = f"""{START}
import sys
assert not {{"kafka", "pandas", "pyarrow", "duckdb"}} & set(sys.modules)
import {first}
{PROBE}
from opentelemetry.instrumentation.kafka import KafkaInstrumentor
assert KafkaInstrumentor().is_instrumented_by_opentelemetry
"""
    result = run([sys.executable, "-c", script])
    assert (result.stdout.strip(), result.stderr) == ("True True", "")


def test_a_programs_own_module_named_kafka_is_left_alone(tmp_path):
    (tmp_path / "kafka.py").write_text("")
    assert run([sys.executable, "-c", START + "import kafka"], PYTHONPATH=str(tmp_path)).stderr == ""
