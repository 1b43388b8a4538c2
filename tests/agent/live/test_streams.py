"""A reply that a WSGI server reads after the request's span has ended."""

import contextvars
import queue
import time

import pytest
from opentelemetry import trace
from werkzeug import Response

from benchmarks.waits.stage import WAIT, names_the_marked_line


def reply(stage, chunks):
    with stage.request():
        return Response(chunks)({"REQUEST_METHOD": "GET"}, lambda *_: None)


def gaps(stage):
    stage.provider.force_flush()
    return [span for span in stage.exporter.get_finished_spans() if span.name.startswith("gap ")]


def test_any_pause_is_a_gap_but_a_slow_client_is_not(stage):
    tokens = queue.Queue()

    def chunks():
        yield b"first"
        stage.later(tokens.put, b"second")
        yield tokens.get()  # <-

    for chunk in reply(stage, chunks()):
        time.sleep(WAIT * (chunk == b"first"))
    assert [(gap.name, names_the_marked_line(gap)) for gap in gaps(stage)] == [("gap future", True)]


def test_a_span_around_the_yields_stays_current_and_each_chunk_is_its_progress(stage):
    seen = []

    def chunks():
        with stage.tracer.start_as_current_span("chat"):
            for _ in range(30):
                time.sleep(0.005)
                seen.append(trace.get_current_span().name)
                yield b"."
        seen.append(trace.get_current_span().name)

    list(reply(stage, chunks()))
    assert seen == ["chat"] * 30 + ["request stream"]
    assert not [gap for gap in gaps(stage) if gap.name == "gap sleep"]


@pytest.mark.parametrize("lets_go_first", [False, True])
def test_a_client_that_leaves_early_leaves_no_span_current(stage, caplog, lets_go_first):
    def chunks():
        with stage.tracer.start_as_current_span("chat"):
            yield from (b"first", b"second")

    def serve():
        body = reply(stage, generator := chunks())
        next(body)
        if not lets_go_first:
            generator.close()
        body.close()
        return trace.get_current_span()

    assert contextvars.copy_context().run(serve) is trace.INVALID_SPAN and not caplog.records
    assert {"chat", "request stream"} <= {span.name for span in stage.exporter.get_finished_spans()}
