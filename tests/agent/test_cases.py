"""Programs under `otel-gap run` with their stock instrumentations, and what the analyzer then says."""

import linecache
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import otel_gap
from tests.servers.pythons import with_packages
from tests.support import otel_gap_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path):
    """Gives the analysis, and what was printed."""
    stock = [
        f"opentelemetry-instrumentation-{name}=={version('opentelemetry-distro')}"
        for name in ("django", "sqlalchemy")
    ]
    # SQLAlchemy's stock instrumentation stops short of 2.1.
    environment = with_packages("django==5.2.20", "sqlparse==0.6.1", "sqlalchemy==2.0.59", *stock)

    def run(program, *arguments, flags=()):
        export, script = tmp_path / "traces.jsonl", Path(__file__).with_name("cases") / f"{program}.py"
        result = otel_gap_cli(
            "run", "-o", export, *flags, "--", sys.executable, script, *arguments, env=environment
        )
        assert result.returncode == 0 and "otel-gap failed" not in result.stderr, result.stderr
        return otel_gap.analyze(export), result.stdout

    return run


def findings(analysis, without=("unknown", "starved")):
    """On a busy machine, any step can be starved."""
    return analysis.findings[~analysis.findings["cause"].isin(without)].to_dict("records")


def is_marked(finding):
    return "# <-" in linecache.getline(finding["code"]["file"], finding["code"]["line"])


def test_a_wait_for_the_pool_inside_its_stock_span(run):
    (found,) = findings(run("pool_in_leaf")[0])
    assert [found[key] for key in ("position", "within", "cause", "detail")] == [
        *("inside", "connect", "lock", "connection-pool")
    ]
    assert is_marked(found) and found["total_ms"] == pytest.approx(1000, abs=200)


def test_fifty_short_sleeps_are_one_gap_whose_line_is_printed(run):
    analysis, printed = run("short_gaps")
    (found,) = findings(analysis)
    assert (found["position"], found["cause"], found["count"]) == ("scattered", "sleep", 1)
    assert found["pieces"] in (50, 51) and found["total_ms"] >= 1000 and is_marked(found)
    assert f"short_gaps.py:{found['code']['line']}" in printed


def test_a_pause_in_an_asgi_stream_has_its_own_line(run):
    found = findings(run("asgi_stream", 0.7, "/plain", "/stream")[0])
    assert {(each["span"], each["cause"], is_marked(each)) for each in found} == {
        ("GET /plain", "sleep", True),
        ("GET /stream", "sleep", True),
    }
    assert len({each["code"]["line"] for each in found}) == 2


def test_a_frozen_stream_is_a_stall_whose_chain_is_printed_and_a_long_one_or_a_websocket_is_not(run):
    analysis, printed = run(
        "asgi_stream", 2.5, "/healthy", "/chat", "/stream", flags=("--gap_stall_after", "1s")
    )
    assert len(analysis.stalls) == 1 and "is asleep" in printed and "at stream.<locals>.tokens" in printed
    assert [each["span"] for each in findings(analysis)] == ["GET /stream"]
    healthy = [each for each in findings(analysis, ["starved"]) if each["span"] == "GET /healthy"]
    assert [each["by_design"] for each in healthy] == ["stream"]


@pytest.mark.parametrize("framework", ["django", "flask"])
def test_a_wsgi_stream_that_pauses_and_one_that_is_only_long(run, framework):
    analysis, printed = run("wsgi_stream", framework, "pause")
    (found,) = findings(analysis)
    assert found["cause"] == "sleep" and is_marked(found) and printed.startswith("6\n")
    analysis, printed = run("wsgi_stream", framework, "even", flags=("--gap_stall_after", "0.7s"))
    assert (findings(analysis), len(analysis.stalls)) == ([], 0) and printed.startswith("105\n")


@pytest.mark.parametrize("framework", ["django", "flask"])
def test_the_proxys_header_needs_no_capturing(run, framework):
    (found,) = findings(run("wsgi_stream", framework, "queued")[0])
    assert (found["position"], found["cause"], found["count"]) == ("queued", "server-queue", 1)
    assert found["total_ms"] == pytest.approx(800, abs=150)


def test_a_thread_without_a_core_is_starved(run):
    (found,) = findings(run("starved")[0], without=["unknown"])
    assert found["cause"] == "starved" and is_marked(found)


@pytest.mark.parametrize("arguments", [(), ("through a middleware",)])
def test_a_view_of_library_code_is_one_finding_with_a_profile(run, arguments):
    analysis, printed = run("framework_line", *arguments)
    if set(analysis.findings["cause"]) == {"starved"} and os.getloadavg()[0] > os.cpu_count():
        pytest.skip("the machine is too busy for a view to get a core")
    (found,) = findings(analysis)
    assert (found["cause"], found["detail"]) == ("cpu", "template")
    assert found["code"]["function"] == "django.template.base.Template.render"
    hottest = next(iter(found["profile"])).partition("<")[0]
    assert hottest in printed and hottest in analysis.report("html")
