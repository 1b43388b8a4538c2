"""The deciders on plain data. No clock is read, so every share is exact."""

from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_gap.agent.live.causes import with_end, with_sample
from otel_gap.agent.live.gap_samples import no_samples
from otel_gap.agent.observe.gc_log import GcLog
from otel_gap.agent.observe.kernel import ThreadState as State
from otel_gap.agent.observe.samples import BlindSample, CpuUse, GapEnd, TaskSample, ThreadSample
from otel_gap.conventions import Cause
from otel_gap.waits.model import Frame

MS = 1_000_000
TICK, OWN, OTHER = 20 * MS, 1, 2
APP = Frame("view", "/srv/shop/views.py", 7, "shop.views")


def standard(function, module):
    return Frame(function, f"/usr/lib/python3.11/{module.replace('.', '/')}.py", 1, module)


def installed(function, module):
    return Frame(function, f"/venv/site-packages/{module.replace('.', '/')}.py", 1, module)


CONDITION = standard("Condition.wait", "threading")
RESULT = (CONDITION, standard("Future.result", "concurrent.futures._base"), APP)
POOL = installed("BlockingConnectionPool.get_connection", "redis.connection")
SELECTING = (standard("EpollSelector.select", "selectors"), standard("_run_once", "asyncio.base_events"))


def use(own=0, others=0, **more):
    return CpuUse(start=0, end=100 * MS, thread=OWN, own=own and own * MS, others=others * MS, **more)


def collections(*each):
    log = GcLog()
    for start, end, thread in each:
        log.add(start * MS, end * MS, thread)
    return log


def in_ms(samples):
    return {str(cause): round(length / MS) for cause, length in samples.shares.items() if length >= MS}


def shares(sample, gc=()):
    return in_ms(with_sample(no_samples(0), sample, collections(*gc), TICK))


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        (ThreadSample(cpu=use(), state=State.SLEEPING), {"sleep": 100}),
        (ThreadSample(cpu=use(own=30), state=State.IO), {"cpu": 30, "io": 70}),
        (ThreadSample(cpu=use(), state=State.PARKED, c_call="with"), {"lock": 100}),
        (ThreadSample(cpu=use(), state=State.PARKED), {"unknown": 100}),
        (ThreadSample(cpu=use(), state=State.PARKED, stack=RESULT), {"future": 100}),
        (ThreadSample(cpu=use(), state=State.PARKED, stack=RESULT, is_queued=True), {"pool-queue": 100}),
        (ThreadSample(cpu=use(), state=State.PARKED, stack=(CONDITION, POOL, APP)), {"lock": 100}),
        (ThreadSample(cpu=use(), state=State.IO, stack=(POOL, APP)), {"io": 100}),  # it is connecting
        (ThreadSample(cpu=use(), state=State.IO, stack=SELECTING), {"future": 100}),
        (ThreadSample(cpu=use(own=40), state=State.WANTS_INTERPRETER), {"cpu": 100}),  # on a busy machine
        (ThreadSample(cpu=use(own=25, others=75), state=State.WANTS_INTERPRETER), {"cpu": 25, "gil": 75}),
        (ThreadSample(cpu=use(own=30, others=90, wakes=0), state=State.RUNNING), {"cpu": 100}),
        (ThreadSample(cpu=use(own=1, others=99, wakes=19, was_held=True)), {"cpu": 1, "gil": 99}),
        (ThreadSample(cpu=use(others=99, was_held=True), state=State.SLEEPING), {"sleep": 100}),
        (ThreadSample(cpu=use(own=1), state=State.WANTS_INTERPRETER), {"cpu": 1, "unknown": 99}),
        (ThreadSample(cpu=use(own=100), c_call="get"), {"cpu": 100}),  # a dictionary's
        (ThreadSample(cpu=use(own=None), c_call="get"), {"unknown": 100}),
        (ThreadSample(cpu=use(own=None), c_call="sleep"), {"sleep": 100}),
        (ThreadSample(cpu=use(own=60), state=State.SLEEPING, runs_other_tasks=True), {"sleep": 100}),
        (ThreadSample(cpu=use(own=20, run_delay=80 * MS), state=State.RUNNING), {"cpu": 20, "starved": 80}),
        (ThreadSample(cpu=use(own=95, run_delay=5 * MS, wakes=0), state=State.RUNNING), {"cpu": 100}),
        (ThreadSample(cpu=use(own=5, others=95, run_delay=60 * MS)), {"cpu": 5, "gil": 95}),
        (ThreadSample(cpu=use(), state=State.SLEEPING, stack=(POOL, APP)), {"sleep": 100}),  # its back-off
        (BlindSample(end=100 * MS), {"unknown": 100}),
    ],
)
def test_a_threads_time(sample, expected):
    assert shares(sample) == expected


def test_another_threads_collection_counts_only_if_this_one_wanted_to_run():
    wanting = ThreadSample(cpu=use(own=1, others=99, wakes=19, was_held=True))
    asleep = ThreadSample(cpu=use(others=99, was_held=True), state=State.SLEEPING)
    assert shares(wanting, [(10, 90, OTHER)]) == {"gc": 80, "cpu": 1, "gil": 19}
    assert shares(asleep, [(10, 90, OTHER)]) == {"sleep": 100}
    assert shares(ThreadSample(cpu=use(own=100)), [(10, 90, OWN)]) == {"gc": 80, "cpu": 20}


HELD = use(own=1, others=99, wakes=19, was_held=True)
BLOCKER = (Frame("blocker", "/srv/shop/views.py", 9, "shop.views"),)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, {"sleep": 100}),
        ({"ready_for": 0.07, "loop_stack": BLOCKER}, {"sleep": 30, "event-loop": 70}),
        ({"ready_for": inf, "loop_stack": BLOCKER}, {"unknown": 50, "event-loop": 50}),
        ({"ready_for": 0.001, "loop_stack": SELECTING}, {"sleep": 100}),
        ({"ready_for": 0.1, "loop_stack": SELECTING, "held": HELD}, {"gil": 99, "unknown": 1}),
        ({"held": HELD, "waited_for": 0.01}, {"gil": 90, "sleep": 10}),
        ({"held": HELD, "is_same_wait": True}, {"sleep": 100}),
        ({"held": HELD}, {"unknown": 99, "sleep": 1}),
    ],
)
def test_a_tasks_time(facts, expected):
    assert shares(TaskSample(end=100 * MS, stack=(APP,), cause=Cause.SLEEP, **facts)) == expected


@pytest.mark.parametrize(
    ("cpu", "queue", "expected"),
    [(30, 5, "event-loop"), (30, 1, "cpu"), (30, None, "unknown"), (1, 5, "future")],
)
def test_a_task_that_awaits_its_turn(cpu, queue, expected):
    facts = {"ready_for": inf, "is_scheduled": True, "loop_stack": SELECTING, "loop_queue": queue}
    sample = TaskSample(end=40 * MS, stack=(APP,), cause=Cause.FUTURE, loop_cpu=cpu * MS, **facts)
    assert shares(sample) == {expected: 40}


@pytest.mark.parametrize(
    ("end", "gc", "expected"),
    [
        (130, [], {"sleep": 130}),
        (1000, [], {"sleep": 430, "unknown": 570}),
        (200, [(110, 190, OWN)], {"sleep": 100, "gc": 80, "unknown": 20}),
    ],
)
def test_the_last_sample_stands_only_for_a_while(end, gc, expected):
    log = collections(*gc)
    asleep = with_sample(no_samples(0), ThreadSample(cpu=use(), state=State.SLEEPING), log, TICK)
    assert in_ms(with_end(asleep, GapEnd(end=end * MS, thread=OWN), log, TICK)) == expected


@given(
    st.lists(st.tuples(st.integers(6, 50), st.integers(1, 50), st.sampled_from([OWN, OTHER])), max_size=12),
    st.integers(0, 600),
    st.integers(0, 600),
)
def test_the_log_of_collections_matches_a_count_of_milliseconds(steps, start, length):
    each, now = [], 0
    for pause, duration, thread in steps:
        each.append((now + pause, now := now + pause + duration, thread))
    threads = [
        thread for first, last, thread in each for ms in range(first, last) if start <= ms < start + length
    ]
    expected = threads.count(OWN) * MS, threads.count(OTHER) * MS
    assert collections(*each).between(start * MS, (start + length) * MS, OWN) == expected


def test_the_log_keeps_the_total_of_short_collections_and_forgets_only_the_oldest():
    log = GcLog()
    for number in range(100_000):
        log.add(number * MS, number * MS + 1000, OWN)
    assert log.between(90_000 * MS, 100_000 * MS, OWN) == (10_000 * 1000, 0)
    assert log.between(0, 1000 * MS, OWN) == (0, 0)
