import pytest

from otel_gap import analyze
from tests.support import otel_gap_cli


@pytest.mark.slow
def test_the_demo_infers_the_wait_then_measures_it_and_keeps_both_exports(tmp_path):
    result = otel_gap_cli("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    stock, agent = result.stdout.split("with the agent\n")
    assert "inferred" in stock
    assert "measured" in agent
    assert "in-flight" in agent
    for name, basis in (("stock", "inferred"), ("agent", "measured")):
        export = f"otel-gap-demo/{name}.otlp.jsonl"
        assert export in result.stdout
        worst = analyze(tmp_path / export).findings.iloc[0]
        assert (worst["after"], worst["cause"], worst["basis"]) == ("coupon-issued send", "kafka-wait", basis)
        assert worst["max_ms"] > 3800


def test_a_folder_that_cannot_be_made_gets_one_line(tmp_path):
    (tmp_path / "taken").write_text("")
    result = otel_gap_cli("demo", "-o", tmp_path / "taken")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
