"""The application's exceptions pass through the agent, and the agent's own do not leave it."""

import json
import time

import pytest
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.trace import SpanKind

from otel_gap.agent import providers
from otel_gap.agent.guard import guarded
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from tests.agent.interrupting import lost_interrupts


@pytest.mark.parametrize("judged_at_once", [False, True])
def test_a_time_limit_at_any_line_of_a_gap_reaches_the_job(stage, monkeypatch, judged_at_once):
    monkeypatch.setattr(WatchdogClock, "was_held", lambda *_: True)  # which makes the request do the most
    monkeypatch.setattr(providers, "drops_late_spans", lambda _: judged_at_once)

    def job():
        with stage.tracer.start_as_current_span(
            "job", kind=SpanKind.SERVER, start_time=time.time_ns() - 10**9
        ):
            stage.tracer.start_span("step").end()

    lost, tried = lost_interrupts(job)
    assert lost == [] and tried > 100
    with stage.request():
        time.sleep(0.3)
    assert stage.gap()


@pytest.mark.parametrize(
    "fault", [lambda: {}["key"], lambda: json.loads("{"), lambda: next(iter(())), lambda: time.sleep(-1)]
)
def test_an_error_of_the_agent_stays_in_it(fault, agent_failures):
    assert guarded(fault)() is None
    assert agent_failures.popitem()[1] == 1


def test_an_error_that_our_span_causes_in_the_applications_processor_stays_in_the_agent(
    stage, agent_failures
):
    class Picky(SpanProcessor):
        def on_end(self, span):
            if span.name.startswith("gap"):
                raise TimeoutError

    stage.provider.add_span_processor(Picky())
    for _ in range(2):
        stage.tracer.start_span("request", kind=SpanKind.SERVER, start_time=time.time_ns() - 10**9).end()
    assert stage.provider.force_flush()
    assert agent_failures.popitem()[1] == 2
