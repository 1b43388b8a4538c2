"""The agent's own failures, none of which may reach the application."""

import gc
import logging
import threading
import time

import pytest
from opentelemetry.trace import SpanKind
from werkzeug import Response

from benchmarks.waits import Stage
from otel_gap import GapInstrumentor
from otel_gap.agent import guard, session
from otel_gap.agent.background import THREAD_PREFIX
from otel_gap.agent.live import metrics
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.agent.watchdog import Watchdog
from tests.agent.traced import Traced
from tests.support import eventually


def fail(*_, **__):
    raise RuntimeError("broken")


def start_unless_ours(thread, start=threading.Thread.start):
    return fail() if thread.name.startswith(THREAD_PREFIX) else start(thread)


def slept(stage):
    with stage.request():
        time.sleep(0.3)
    return stage.gap()


def test_a_part_that_cannot_start_is_logged_and_requests_go_on(monkeypatch, caplog, agent_failures):
    monkeypatch.setattr(session, "start", fail)
    with Stage() as stage:
        assert slept(stage) is None
        assert [span.name for span in stage.exporter.get_finished_spans()] == ["request"]
    assert "otel-gap failed in starting" in caplog.text and len(agent_failures) == 1
    agent_failures.clear()


def test_a_process_that_can_have_no_more_threads_still_serves_and_keeps_no_hook(
    monkeypatch, caplog, agent_failures
):
    monkeypatch.setattr(threading.Thread, "start", start_unless_ours)
    before = Response.iter_encoded, [*gc.callbacks]
    with Stage() as stage:
        slept(stage)
        assert [span.name for span in stage.exporter.get_finished_spans()] == ["request"]
    assert "broken" in caplog.text and (Response.iter_encoded, gc.callbacks) == before
    agent_failures.clear()


def test_the_watchdog_outlives_a_failing_round(agent_failures):
    rounds = []

    def sample():
        rounds.append(None)
        return len(rounds) > 1 or fail()

    watchdog = Watchdog(0.01, WatchdogClock(10_000_000), sample, lambda: None, lambda: False)
    try:
        eventually(lambda: len(rounds) > 3, "further rounds")
    finally:
        watchdog.stop()
    assert agent_failures == {"the watchdog": 1}
    agent_failures.clear()


def test_failing_metrics_cost_no_gap(monkeypatch, agent_failures):
    monkeypatch.setattr(metrics, "record_many", fail)
    traced = Traced().instrument(detect="all")
    try:
        with traced.provider.get_tracer("app").start_as_current_span("request", kind=SpanKind.SERVER):
            time.sleep(0.3)
        traced.deliveries()  # a collection
    finally:
        GapInstrumentor().uninstrument()
    assert "gap sleep" in traced.names()
    assert list(agent_failures) == ["recording a duration"]
    agent_failures.clear()


def test_a_failing_log_handler_does_not_make_a_failure_the_applications(monkeypatch, agent_failures):
    handler = logging.Handler()
    handler.emit = fail
    monkeypatch.setattr(guard.logger, "handlers", [handler])
    with pytest.raises(RuntimeError):
        guard.logger.error("any record")
    guard.warn_once("a warning")
    assert guard.guarded(fail)() is None and sum(agent_failures.values()) == 1
    agent_failures.clear()


def test_it_stays_off_when_the_variable_disables_it(monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "gap")
    with Stage() as stage:
        assert slept(stage) is None
