import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from benchmarks.waits import CASES
from benchmarks.waits.stage import names_the_marked_line, spin
from benchmarks.waits.threads import large_heap
from otel_gap.agent.observe import kernel
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.agent.watchdog import Watchdog
from tests.servers.pythons import python_with
from tests.support import ROOT, eventually


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_labelled_wait_gets_its_cause_and_line(stage, name):
    CASES[name].run(stage)
    gap = stage.gap()
    assert CASES[name].is_named_by(gap, stage) and CASES[name].is_located_by(gap), dict(gap.attributes)


@pytest.mark.slow
def test_the_labelled_waits_on_later_pythons():
    clients = [f"opentelemetry-instrumentation-{each}" for each in ("fastapi", "httpx", "requests")]
    needs = ("-c", str(ROOT / "constraints.txt"), "fastapi", "httpx", "requests", "sqlalchemy", "uvloop")
    pythons = [python_with(release, *needs, *clients) for release in ("3.12", "3.13")]
    commands = [[python, "-m", "benchmarks.gap_causes", "--rounds", "1"] for python in pythons]
    with ThreadPoolExecutor() as pool:
        for result in pool.map(partial(subprocess.run, cwd=ROOT, capture_output=True, text=True), commands):
            assert result.returncode == 0 and "otel-gap failed" not in result.stderr, result


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("sleep", "sleep"),
        ("with_lock", "lock"),
        ("socket_read", "io"),
        ("busy_thread_pool", "pool-queue"),
        ("dictionary_lookups", "cpu"),
        ("sleep_under_another_name", "unknown"),
        ("reading_a_pipe", "unknown"),
    ],
)
@pytest.mark.parametrize("has_clocks", [True, False])
def test_without_the_kernels_word_the_stack_decides_or_nothing(stage, monkeypatch, name, cause, has_clocks):
    monkeypatch.setattr(kernel, "_libc", None)
    if not has_clocks:  # as on macOS and Windows
        monkeypatch.setattr(kernel, "cpu_ns", lambda _: None)
        monkeypatch.setattr(kernel, "HAS_THREAD_CLOCKS", False)
    CASES[name].run(stage)
    assert stage.gap().name == f"gap {'unknown' if cause == 'cpu' and not has_clocks else cause}"


def test_a_gap_of_several_causes_gives_each_its_share(stage):
    with stage.request():
        spin(0.3)
        time.sleep(0.9)  # <-
    gap = stage.gap()
    assert (gap.name, gap.attributes["otel_gap.basis"]) == ("gap sleep", "sampled")
    assert names_the_marked_line(gap)
    assert (
        gap.attributes["code.function.name"]
        == f"{__name__}.test_a_gap_of_several_causes_gives_each_its_share"
    )
    cpu, sleep = (gap.attributes[f"otel_gap.cause.{cause}_ms"] for cause in ("cpu", "sleep"))
    assert 0 < cpu < sleep and cpu + sleep <= (gap.end_time - gap.start_time) / 1e6 + 1
    assert 0 < gap.attributes["otel_gap.thread.cpu_ms"] < sleep


def test_no_cause_is_named_when_none_has_half(stage):
    lock = threading.Lock()
    lock.acquire()
    with stage.request():
        time.sleep(0.4)
        lock.acquire(timeout=0.4)
        threading.Event().wait(0.4)
    gap = stage.gap()
    assert (gap.name, gap.attributes["otel_gap.basis"]) == ("gap unknown", "none")
    assert {f"otel_gap.cause.{each}_ms" for each in ("sleep", "lock", "future")} <= set(gap.attributes)


@pytest.mark.slow
def test_gc_is_measured_so_a_gap_can_rule_it_out(stage):
    CASES["full_collection"].run(stage)
    gap = stage.gap()
    assert gap.attributes["otel_gap.basis"] == "measured"
    assert gap.attributes["otel_gap.thread.gc_ms"] > (gap.end_time - gap.start_time) / 2e6
    stage.exporter.clear()
    gc.disable()
    try:
        CASES["sleep"].run(stage)
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert stage.gap().attributes["otel_gap.thread.gc_ms"] == 0


@pytest.mark.slow
def test_a_collection_is_measured_even_if_the_watchdog_gets_no_turn(stage):
    heap, interval = large_heap(), sys.getswitchinterval()
    sys.setswitchinterval(60)
    try:
        with stage.request():  # <-
            gc.collect()
    finally:
        sys.setswitchinterval(interval)
    del heap
    assert stage.gap().name == "gap gc" and names_the_marked_line(stage.gap())


def test_a_blocked_loop_shows_the_stack_of_the_blocker(stage):
    CASES["timer_behind_a_blocking_call"].run(stage)
    assert stage.gap().attributes["code.function.name"] == "benchmarks.waits.tasks.blocking_handler"


def watchdog_wakes():
    (watchdog,) = (each for each in threading.enumerate() if each.name.endswith("watchdog"))
    return kernel.wakes_of(watchdog.native_id)


def test_an_idle_watchdog_wakes_only_for_its_chores(stage):
    time.sleep(1.2)
    before, started = watchdog_wakes(), time.monotonic()
    time.sleep(1.5)
    assert (watchdog_wakes() - before) / (time.monotonic() - started) < 10  # awake, it is 25 a second


def test_one_costly_round_such_as_a_collection_does_not_blind_the_watchdog():
    rounds = []

    def sample():
        while not rounds and time.thread_time() < 0.9:  # half a minute of its budget
            pass
        rounds.append(None)
        return True

    watchdog = Watchdog(0.02, WatchdogClock(20_000_000), sample, lambda: None, lambda: False)
    try:
        eventually(lambda: len(rounds) > 45, "the usual pace", timeout=20)
    finally:
        watchdog.stop()


def test_a_short_gap_after_idleness_gets_its_cause(stage):
    for idleness in (1.1, 1.25, 1.4):  # at different points between two chores
        time.sleep(idleness)
        stage.exporter.clear()
        with stage.request():
            time.sleep(0.15)
        assert stage.gap().name == "gap sleep"


def test_a_request_still_rouses_the_watchdog_after_the_clock_is_set_back():
    program = """
import time
real, behind = time.time_ns, 0
time.time_ns = lambda: real() - behind

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import SpanKind
from otel_gap import GapInstrumentor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(formatter=lambda span: span.name + ",")))
GapInstrumentor().instrument(tracer_provider=provider, detect="all")
tracer = provider.get_tracer("app")
tracer.start_span("first").end()
behind = 60 * 10**9
time.sleep(1.2)
for _ in range(6):
    with tracer.start_as_current_span("request", kind=SpanKind.SERVER):
        time.sleep(0.15)
    time.sleep(0.07)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert result.stdout.count("gap sleep") >= 4, result  # a busy machine may cost one or two their cause
