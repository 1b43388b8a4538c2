"""Time inside childless spans, and between short ones."""

import asyncio
import json
import socket
import sqlite3
import threading
import time

import pytest
from opentelemetry.trace import SpanKind

from benchmarks.waits.stage import WAIT, names_the_marked_line, spin
from otel_gap.agent.live.gap_samples import no_samples
from otel_gap.agent.live.inside import waits_inside
from otel_gap.agent.live.scattered import Pieces, scattered_samples
from otel_gap.agent.observe import kernel
from otel_gap.agent.observe.stacks import own_stack
from otel_gap.agent.observe.watchdog_clock import WatchdogClock
from otel_gap.conventions import Cause, Detail

MS = 1_000_000


def marks(stage):
    stage.provider.force_flush()
    gaps = [span for span in stage.exporter.get_finished_spans() if span.name.startswith("gap ")]
    return [(gap.attributes.get("otel_gap.position"), gap.attributes["otel_gap.cause"]) for gap in gaps], gaps


def await_a_peer():
    ours, theirs = socket.socketpair()
    with ours, theirs:
        threading.Timer(WAIT, theirs.send, [b"x"]).start()
        ours.recv(1)


def back_off():
    for _ in range(3):
        time.sleep(WAIT / 3)  # <-


@pytest.mark.parametrize(
    ("kind", "work", "cause"),
    [
        (SpanKind.CLIENT, await_a_peer, None),
        (SpanKind.CLIENT, lambda: threading.Event().wait(WAIT), None),
        (SpanKind.CLIENT, back_off, "sleep"),
        (SpanKind.CLIENT, spin, "cpu"),
        (SpanKind.INTERNAL, await_a_peer, None),
        (SpanKind.INTERNAL, spin, None),
        (SpanKind.INTERNAL, back_off, "sleep"),
    ],
)
def test_only_what_was_not_a_spans_own_work_is_reported(stage, kind, work, cause):
    with stage.request(), stage.tracer.start_as_current_span("step", kind=kind) as step:
        work()
    found, gaps = marks(stage)
    assert [each for each in found if each[1] != "starved"] == ([("inside", cause)] if cause else [])
    assert not cause or (gaps[0].parent == step.context and names_the_marked_line(gaps[0]))


def test_a_database_in_the_process_computes_as_its_own_work(stage):
    query = (
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1500000) SELECT sum(i) FROM n"
    )
    attributes = {"db.system": "sqlite"}
    with (
        stage.request(),
        stage.tracer.start_as_current_span("q", kind=SpanKind.CLIENT, attributes=attributes),
    ):
        sqlite3.connect(":memory:").execute(query).fetchall()
    assert ("inside", "cpu") not in marks(stage)[0]


def test_a_reply_that_came_while_the_loop_was_blocked(stage):
    async def main():
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        asyncio.get_running_loop().call_later(0.05, lambda: (theirs.send(b"x"), time.sleep(WAIT)))  # <-
        with stage.request(), stage.tracer.start_as_current_span("GET", kind=SpanKind.CLIENT):
            await reader.read(1)
        writer.close()
        theirs.close()

    asyncio.run(main())
    found, gaps = marks(stage)
    assert found == [("inside", "event-loop")] and names_the_marked_line(gaps[0])


def test_pieces_too_short_for_any_sample_are_told_by_the_cpu_clock(stage):
    rows = list(range(3000))
    with stage.request():
        end = time.monotonic() + 2 * WAIT
        while time.monotonic() < end:
            json.loads(json.dumps(rows)), stage.tracer.start_span("SELECT").end(), time.sleep(0)  # <-
        for _ in range(16):  # the last few are not the ones that took the time
            stage.tracer.start_span("UPDATE").end()
    found, gaps = marks(stage)
    assert found == [("scattered", "cpu")] and names_the_marked_line(gaps[0])


def test_short_stretches_that_are_a_small_part_of_their_span_are_no_gap(stage):
    with stage.request():
        for _ in range(6):
            with stage.tracer.start_as_current_span("GET", kind=SpanKind.CLIENT):
                threading.Event().wait(0.2)
            time.sleep(0.02)
    assert marks(stage)[0] == []


def account(*steps):
    samples = no_samples(0)
    for cause, ms, *detail in steps:
        samples = samples.plus(
            samples.until + ms * MS, {cause: ms * MS}, detail=detail[0] if detail else None
        )
    return samples


@pytest.mark.parametrize(
    ("steps", "calls_a_peer", "expected"),
    [
        ([(Cause.LOCK, 300), (Cause.IO, 500)], True, [("lock", 0, 300)]),
        ([(Cause.IO, 200, Detail.CONNECT), (Cause.IO, 500)], True, [("io", 0, 200)]),
        ([(Cause.IO, 200, Detail.CONNECT), (Cause.IO, 500)], False, []),
        ([(Cause.IO, 10), (Cause.SLEEP, 60)] * 3, True, [("sleep", 10, 190)]),
        ([(Cause.SLEEP, 60), (Cause.GIL, 70)] * 2, True, [("sleep", 0, 120), ("gil", 120, 260)]),
        ([(Cause.CPU, 300), (Cause.GC, 200)], False, []),
        ([(Cause.CPU, 100), (Cause.GC, 200)], False, [("gc", 100, 300)]),
        ([(Cause.SLEEP, 99), (Cause.UNKNOWN, 900)], True, []),
    ],
)
def test_the_stretches_inside_a_span(steps, calls_a_peer, expected):
    found = waits_inside(account(*steps), 100 * MS, calls_a_peer=calls_a_peer)
    assert [(*each.shares, each.since // MS, each.until // MS) for each in found] == expected


@pytest.mark.parametrize(
    ("sampled", "cpu", "is_shared", "expected"),
    [
        ([Cause.SLEEP] * 3, 100, False, {"cpu": 100, "sleep": 900}),
        (
            [Cause.SLEEP] * 3,
            800,
            False,
            {"cpu": 800, "sleep": 200},
        ),  # samples seldom catch short computations
        ([Cause.SLEEP] * 3, 800, True, {"sleep": 1000}),  # other tasks used that
        ([Cause.SLEEP], 0, False, {"unknown": 1000}),
    ],
)
def test_scattered_time_is_shared_out_by_the_clock_and_then_by_the_samples(sampled, cpu, is_shared, expected):
    pieces = Pieces(0, count=50, length=1000 * MS, timed=1000 * MS, cpu=cpu * MS)
    pieces.sampled = [(account((cause, 10)), 20 * MS) for cause in sampled]
    shares = scattered_samples(pieces, 1000 * MS, 20 * MS, is_shared).shares
    assert {cause: round(length / MS) for cause, length in shares.items()} == expected


def test_a_rising_count_of_throttled_periods_is_the_quota(tmp_path, monkeypatch):
    stat = tmp_path / "cpu.stat"
    monkeypatch.setattr(kernel, "CGROUP_FILES", (str(tmp_path / "absent"), str(stat)))
    clock, answers = WatchdogClock(20 * MS), []
    for count in (7, 7, 9):
        stat.write_text(f"usage_usec 5\nnr_periods 40\nnr_throttled {count}\nthrottled_usec 1\n")
        answers.append(clock.was_throttled())
    assert answers == [False, False, True]


class Middleware:
    def __init__(self, view):
        self.view = view

    def __call__(self, request):
        response = self.view(request)
        return response or None

    async def dispatch(self, request, call_next):
        return await call_next(request)

    def decorated(self, *args, **kwargs):
        return self.view(*args, **kwargs)

    def changing(self, request):
        return self.view([request])

    def through_a_module(self, request):
        return json.dumps(request, default=self.view)


def test_a_call_that_only_passes_its_arguments_on_is_told_from_one_that_does_more():
    seen = {}

    def view(_):
        seen.update(
            {
                frame.function.partition(".")[2]: frame.passes_on
                for frame in own_stack()
                if "Middleware." in frame.function
            }
        )

    async def async_view(request):
        view(request)

    middleware = Middleware(view)
    for call in (middleware, middleware.decorated, middleware.changing, middleware.through_a_module):
        call(object())
    asyncio.run(middleware.dispatch(object(), async_view))
    assert {name for name, passes_on in seen.items() if passes_on} == {"__call__", "dispatch", "decorated"}
    assert len(seen) == 5
