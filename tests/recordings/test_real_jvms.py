"""What users see for the requests of `programs/Waits.java`, as real JVMs recorded them."""

import json

import pandas as pd
import pytest

import otel_gap
from tests.recordings import jvm
from tests.support import otel_gap_cli

WAITS = {
    "lock": ("whole", "lock", "a ReentrantLock"),
    "future": ("whole", "future", "a future"),
    "sleep": ("whole", "sleep", "a sleep to end"),
    "next": ("whole", "sleep", "a sleep to end"),
    "socket": ("whole", "io", "a socket"),
    "inside": ("inside", "lock", "a ReentrantLock"),
    "scattered": ("scattered", "sleep", "a sleep to end"),
}


def findings_of(*sources):
    """Each span's largest. A busy machine adds small ones."""
    findings = json.loads(otel_gap.analyze(sources).report("json"))["findings"]
    return {each["span"]: each for each in reversed(findings)}


def assert_names_the_waits(findings, spans=WAITS):
    for span in spans:
        finding = findings[span]
        assert (finding["position"], finding["cause"], finding["waits_for"]) == WAITS[span]
        assert (finding["code"]["file"], finding["code"]["line"]) == ("Waits.java", jvm.line_of(span))
        assert finding["basis"] == "measured"
    assert (findings["moved"]["cause"], findings["moved"]["unseen"]) == ("unknown", "moved-thread")


@pytest.mark.parametrize("release", jvm.RELEASES)
def test_each_request_gets_its_cause_and_line_or_the_reason_for_none(release):
    findings = findings_of(*jvm.stored(release))
    assert_names_the_waits(findings)
    assert "call" not in findings and "async-call" not in findings
    monitor, cpu, gc = findings["monitor"], findings["cpu"], findings["gc"]
    assert (monitor["cause"], monitor["holder"]) == ("lock", "hölder")
    assert monitor["code"]["line"] - jvm.line_of("monitor") in (0, 1)  # the interpreter is a line ahead
    assert (cpu["cause"], cpu["code"]["line"]) == ("cpu", jvm.line_of("cpu"))
    assert next(iter(cpu["profile"])) == "Waits.compute"
    assert gc["cause"] == "gc" and gc["gc_ms"] > gc["total_ms"] / 2
    assert findings["sleep"]["gc_ms"] == 0
    assert "Unsafe.park" in findings["lock"]["code"]["stacktrace"].splitlines()[0]
    assert findings["short"]["unseen"] == "under-threshold" and "otel-gap.jfc" in findings["short"]["advice"]
    if release >= 21:
        assert (findings["virtual"]["cause"], findings["virtual"]["unseen"]) == ("unknown", "virtual-thread")


def test_the_text_says_who_held_the_monitor_and_how_that_is_known():
    printed = " ".join(otel_gap_cli("analyze", *jvm.stored(25), "--span", "monitor").stdout.split())
    assert 'Waits for the monitor of java.lang.Object, last held by "hölder"' in printed
    assert "measured: the JVM's flight recorder timed it" in printed and "no GC ran" in printed


def test_without_a_recording_the_advice_is_the_command_that_makes_one():
    spans, _ = jvm.stored(17)
    (pid,) = set(pd.read_csv(spans)["process.pid"])
    assert (
        f"`jcmd {pid} JFR.start duration=5m filename=/tmp/gaps.jfr`" in findings_of(spans)["sleep"]["advice"]
    )


def test_profile_says_whose_a_recording_is_where_nothing_else_does(tmp_path):
    spans, recording = jvm.stored(17)
    shop = pd.read_csv(spans).drop(columns="process.pid")
    search = shop.assign(**{"service.name": "search", "trace_id": shop.trace_id + "-2"})
    pd.concat([shop, search]).to_csv(both := tmp_path / "both.csv", index=False)
    refused = otel_gap_cli("analyze", both, recording)
    assert refused.returncode == 2 and "--profile search=" in refused.stderr
    named = otel_gap_cli("analyze", both, recording, "--profile", f"shop={recording}", "--format", "json")
    findings = json.loads(named.stdout)["findings"]
    assert {each["service"] for each in findings if each["cause"] != "unknown"} == {"shop"}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"shop": jvm.stored(17)[0]}, "jdk17.csv: it holds no flight recording"),
        ({"shop": "missing.jfr"}, "no such file"),
        ({"shoop": jvm.stored(17)[1]}, "no such service or instance; they have shop"),
        ("shop.jfr", "profile takes recordings by service"),
    ],
)
def test_a_wrong_profile_is_named(profile, message):
    with pytest.raises(otel_gap.InputError, match=message):
        otel_gap.analyze(jvm.stored(17)[0], profile=profile)


def test_alerts_warn_of_gaps_that_no_metric_would_show(tmp_path):
    written = otel_gap_cli("alerts", *jvm.stored(17), "-o", tmp_path)
    assert written.returncode == 0 and "1 finding(s) lie inside spans" in written.stderr


@pytest.mark.slow
def test_a_default_recording_names_the_waits_and_gives_no_secret_away(default_run, tmp_path):
    spans, recording = default_run
    assert all(word in recording.read_bytes() for word in (b"secret-variable", b"secret-property"))
    assert_names_the_waits(findings_of(spans, recording), ("sleep", "next", "future"))
    for host, is_used in (("web-1-secret.example.com", True), ("web-2", False)):
        table = pd.read_csv(spans).assign(**{"host.name": host, "service.instance.id": "one"})
        analysis = otel_gap.analyze([table, recording])
        assert ("sleep" in set(analysis.gaps.cause)) == is_used
    for each in (analysis, otel_gap.analyze([spans, recording])):
        assert "secret" not in "".join([*each.warnings, *map(each.report, ("text", "json", "csv", "html"))])


@pytest.mark.slow
def test_the_shipped_settings_show_short_waits_and_hold_no_environment(tmp_path):
    spans, recording = jvm.record(25, tmp_path, jvm.SETTINGS, environment={"PASSWORD": "secret-variable"})
    short = findings_of(spans, recording)["short"]
    assert (short["cause"], short["code"]["line"]) == ("sleep", jvm.line_of("short"))
    assert b"secret-variable" not in recording.read_bytes()
