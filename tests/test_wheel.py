import json
import subprocess
import sys
import zipfile

import pytest

from tests.servers import install_step
from tests.support import INCIDENTS, ROOT

SLEEPING_APP = """
import time
from opentelemetry import trace
with trace.get_tracer("app").start_as_current_span("job", kind=trace.SpanKind.SERVER):
    time.sleep(1)
"""


@pytest.mark.slow
def test_the_wheel_alone_analyses_a_trace_outside_the_checkout(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    assert "otel_gap/py.typed" in zipfile.ZipFile(wheel).namelist()

    run(sys.executable, "-m", "venv", "--without-pip", "env")
    programs = tmp_path / "env" / "bin"
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    install_step(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel)

    assert run(programs / "otel-gap", "--version") == f"otel-gap {wheel.name.split('-')[1]}\n"
    export = INCIDENTS / "stock-4s.otlp.jsonl"
    report = json.loads(run(programs / "otel-gap", "analyze", export, "--format", "json"))
    assert [gap["duration_ms"] for gap in report["gaps"]] == [4003.04]
    assert "coupon-issued send" in run(programs / "otel-gap", "analyze", export, "--format", "html")

    # The agent loads without a Kafka client, and a missing extra says how to get it.
    (tmp_path / "app.py").write_text(SLEEPING_APP)
    assert "sleep in" in run(
        programs / "otel-gap", "run", "--gap_detect", "all", "--", programs / "python", "app.py"
    )
    demo = subprocess.run([programs / "otel-gap", "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert (demo.returncode, "pip install '.[demo]'" in demo.stderr) == (2, True)
