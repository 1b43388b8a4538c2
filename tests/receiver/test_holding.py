"""When a trace is released, on a clock of the test's own."""

import random

import numpy as np
import pyarrow as pa
import pytest

from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.selection import Selection
from otel_gap.history.keys import RecentKeys
from otel_gap.receiver.holding import HeldTraces
from otel_gap.span_table import SCHEMA
from tests.analysis.builders import client, consumer, send, server, table, trace, waiting_request


@pytest.fixture
def holding():
    return HeldTraces(quiet=10, max_wait=300, max_bytes=1 << 20)


def add(holding, now, *rows):
    holding.add(pa.RecordBatch.from_pylist(list(rows), SCHEMA), now)


def names(tables):
    return sorted(name for spans in tables for name in spans["name"].to_pylist())


def gaps(tables):
    parts = [analyze_partition(spans, Selection()) for spans in tables]
    return sorted(ms for part in parts for ms in part.gaps["duration_ms"].to_pylist())


def test_a_trace_is_held_until_it_has_been_quiet(holding):
    root, child = waiting_request(4000)
    add(holding, 0, root)
    add(holding, 8, child)
    assert names(holding.release(17)) == []
    assert gaps(holding.release(18)) == [4000]
    assert (holding.size, holding.counts["complete"]) == (0, 1)


def test_a_trace_waits_for_its_root_through_a_gap_longer_than_the_quiet_period(holding):
    root, child = waiting_request(60_000)
    add(holding, 0, child)
    assert [names(holding.release(now)) for now in (11, 30, 59)] == [[], [], []]
    add(holding, 60, root)
    assert gaps(holding.release(70)) == [60_000]


def test_a_caller_that_sends_no_spans_here_is_not_waited_for(holding):
    add(holding, 0, *trace(server("GET /", 0, 500, parent_id="f" * 16)))
    assert gaps(holding.release(10)) == [500]


def test_a_trace_that_never_completes_is_given_up_and_its_late_root_is_no_gap(holding):
    root, child = trace(server("GET /export", 0, 400_000, client("SELECT", 0, 400_000)))
    add(holding, 0, child)
    assert names(holding.release(299)) == []
    assert names(holding.release(300)) == ["SELECT"]
    add(holding, 400, root)
    late = list(holding.release(410))
    assert (names(late), gaps(late)) == (["GET /export"], [])
    assert holding.counts == {"incomplete": 1, "late": 1, "complete": 0, "repeated": 0}


def test_a_trace_that_never_goes_quiet_is_released_in_pieces(holding):
    rows = trace(server("stream", 0, 1, *(client("tick", 0, 1) for _ in range(80))))
    released = []
    for step, row in enumerate(rows):
        add(holding, 5 * step, row)
        released += holding.release(5 * step)
    assert len(names(released)) > 50
    assert len(names([*released, *holding.release()])) == 81


def test_a_late_consumer_is_analysed_by_itself(holding):
    work = consumer("orders process", 60_000, 60_500)
    sent, consumed = trace(send(0, 1, work))
    add(holding, 0, sent)
    assert gaps(holding.release(10)) == []
    add(holding, 61, consumed)
    assert gaps(holding.release(71)) == [500]
    assert holding.counts["late"] == 1


def test_a_span_sent_again_counts_once_before_and_after_its_release(holding):
    rows = waiting_request(4000)
    add(holding, 0, *rows, *rows)
    assert gaps(holding.release(10)) == [4000]
    add(holding, 20, *rows)
    assert list(holding.release(30)) == []
    assert (holding.counts["repeated"], holding.counts["late"], holding.size) == (4, 0, 0)


def test_traces_that_wait_for_parents_cannot_fill_the_memory_for_good(holding):
    released = []
    for now in range(0, 250, 10):
        assert not holding.full
        add(holding, now, *(waiting_request(100)[1] for _ in range(500)))
        released += holding.release(now + 10)
    assert holding.counts["incomplete"] == len(names(released)) > 0


@pytest.mark.parametrize("seed", range(5))
def test_spans_in_any_order_and_repeated_give_the_gaps_of_the_whole_table(seed):
    rng, holding = random.Random(seed), HeldTraces(quiet=10, max_wait=300, max_bytes=1 << 30)
    traces = [waiting_request(rng.choice([1, 150, 4000])) for _ in range(60)]
    arrivals = []
    for number, (root, child) in enumerate(traces):
        arrivals += [(number + 9, child), (number + rng.uniform(0, 100), root)]
    arrivals += [(time + rng.uniform(0, 100), row) for time, row in rng.sample(arrivals, 30)]
    released = []
    for time, row in sorted(arrivals, key=lambda arrival: arrival[0]):
        add(holding, time, row)
        released += holding.release(time)
    assert gaps([*released, *holding.release()]) == gaps([table(*traces)])
    assert holding.counts == {"repeated": 30, "late": 0, "complete": 60, "incomplete": 0}


def test_recent_keys_keep_their_capacity_and_forget_the_oldest():
    recent = RecentKeys(80)
    for start in range(0, 1000, 4):
        recent.add(np.arange(start, start + 4)[::-1])
    assert recent.has(np.arange(920, 1000)).all()
    assert not recent.has(np.array([*range(800), 1000, -1])).any()
