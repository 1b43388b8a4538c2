"""The stalls that the live watch knows by their shape."""

import asyncio
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.pool import ThreadPool

import anyio
import pytest
import uvloop
from opentelemetry import trace

from otel_gap.demo.bulk_writer import Action, BulkWriter, Limits, Retries
from tests.support import eventually


def advice(stall):
    return stall.attributes["otel_gap.stall.advice"]


@pytest.mark.parametrize("span", ["request", None])
def test_lock_order_inversion_is_a_proven_deadlock_with_or_without_a_span(serve, span):
    service = serve()
    accounts, ledger, both = threading.Lock(), threading.Lock(), threading.Barrier(2)

    def transfer(first, second):
        with suppress(RuntimeError), first:
            both.wait()
            with second:
                pass

    service.start("debit", lambda: transfer(accounts, ledger), span)
    service.start("credit", lambda: transfer(ledger, accounts), span)
    try:
        stall = service.stall(kind="deadlock", root="credit", blocked=1, basis="proven")
    finally:
        accounts.release()
    assert [(link["thread"], link["held_by"]) for link in service.chain(stall)] == [
        ("credit", "debit"),
        ("debit", "credit"),
    ]
    assert "one order" in advice(stall)


def test_taking_a_lock_twice_is_a_deadlock_of_one(serve):
    service, lock = serve(), threading.Lock()

    def enter(again):
        with suppress(RuntimeError), lock:
            if again:
                enter(False)

    service.start("worker", lambda: enter(True))
    try:
        assert "already holds" in advice(service.stall(kind="deadlock", root="worker", blocked=0))
    finally:
        lock.release()


@pytest.mark.parametrize("workers", [1, 3])
def test_a_job_that_waits_on_its_own_pool_is_proven_starvation(serve, workers):
    service, pool, full = serve(), ThreadPoolExecutor(workers, "orders"), threading.Barrier(workers)

    def outer():
        full.wait()
        return pool.submit(int).result()

    for number in range(workers):
        service.start(f"caller-{number}", lambda: pool.submit(outer).exception())
    try:
        stall = service.stall(kind="pool-starvation", root="orders_0", blocked=workers, basis="proven")
    finally:
        pool.shutdown(cancel_futures=True)
    assert "same pool" in advice(stall)


def test_a_multiprocessing_pool_starves_in_the_same_way(serve):
    service, inner = serve(), []

    def outer():
        inner.append(pool.apply_async(int))
        inner[0].wait()

    with ThreadPool(1) as pool:
        service.start("caller", lambda: pool.apply(outer))
        try:
            service.stall(kind="pool-starvation", blocked=1, basis="proven")
        finally:
            inner[0]._event.set()
            service.finish()


def test_a_span_is_followed_to_the_thread_that_took_it_over(serve):
    service = serve()
    span = service.tracer.start_span("request")

    def work():
        with trace.use_span(span, end_on_exit=True):
            service.release.wait()

    service.start("worker", work, span=None)
    assert [link.context for link in service.stall(root="worker").links] == [span.context]


def test_a_pool_with_nothing_queued_is_not_starved(serve):
    service = serve()
    with ThreadPoolExecutor(1, "orders") as pool:
        service.start("caller", lambda: pool.submit(service.release.wait).result())
        try:
            service.stall(kind="blocked", root="orders_0", blocked=1)
        finally:
            service.release.set()


def test_a_loop_over_a_queue_counts_as_a_pool(serve):
    service, jobs, permit, lock = serve(), queue.Queue(), threading.Semaphore(0), threading.Lock()

    def schedule():
        while job := jobs.get():
            job()

    def flush():
        with lock:
            permit.acquire()

    def add():
        with lock:
            pass

    for job in (flush, permit.release, None):
        jobs.put(job)
    threading.Thread(target=schedule, name="scheduler-1", daemon=True).start()
    eventually(lock.locked, "the flush")
    service.start("consumer", add)
    try:
        stall = service.stall(kind="pool-starvation", root="scheduler-1", blocked=1, basis="inferred")
    finally:
        permit.release()
    assert service.chain(stall)[-1]["text"].startswith("1 job is queued on scheduler")


def test_the_writers_cycle_is_found_when_a_full_batch_enters_it_first(serve):
    service, limits = serve(), Limits(actions=1, interval=0.01, backoff=0.01, retries=10**9)
    writer = BulkWriter(dict.fromkeys, print, Retries.SHARED_SCHEDULER, limits)
    service.start("consumer", lambda: [writer.add(Action(b"moved")) for _ in range(2)])
    try:
        stall = service.stall(kind="blocked", root="consumer", blocked=1, basis="inferred")
    finally:
        writer.abandon()
    assert service.chain(stall)[-1]["held_by"] == "bulk-scheduler_0"
    assert "separate pool" in advice(stall)


def run_tasks(service, runner=asyncio.run, **jobs):
    async def traced(job):
        with service.tracer.start_as_current_span("request"):
            await job()

    async def main():
        tasks = [asyncio.create_task(traced(job), name=name) for name, job in jobs.items()]
        while not service.release.is_set():
            await asyncio.sleep(0.05)
        for task in tasks:
            task.cancel()

    service.start("loop", lambda: runner(main()), span=None)


@pytest.mark.parametrize("runner", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_blocked_loop_is_the_root_of_its_tasks(serve, runner):
    service = serve()

    async def nap():
        await asyncio.sleep(0.01)

    async def block():
        service.release.wait()

    run_tasks(service, runner, first=nap, second=nap, culprit=block)
    stall = service.stall(kind="blocked", root="loop", blocked=2)
    assert stall.attributes["code.function.name"].endswith(".block")
    assert "event loop" in advice(stall)


def test_tasks_on_a_lock_are_behind_its_holder(serve):
    service, lock = serve(), asyncio.Lock()

    async def refresh():
        async with lock:
            await asyncio.Event().wait()

    run_tasks(service, holder=refresh, first=refresh, second=refresh)
    stall = service.stall(kind="blocked", root="holder", blocked=2, basis="proven")
    assert service.chain(stall)[0]["text"] == "2 tasks (first, ...) wait for the lock lock, held by holder"


def test_tasks_can_deadlock(serve):
    service, accounts, ledger = serve(), asyncio.Lock(), asyncio.Lock()

    async def transfer(first, second):
        async with first:
            await asyncio.sleep(0)
            async with second:
                pass

    run_tasks(service, debit=lambda: transfer(accounts, ledger), credit=lambda: transfer(ledger, accounts))
    service.stall(kind="deadlock", root="credit", blocked=1)


def test_requests_in_and_behind_fastapis_pool_are_one_stall(serve):
    service, lock, limiter = serve(), threading.Lock(), anyio.CapacityLimiter(2)

    def handler(work=int):
        with lock:
            work()

    async def request():
        await anyio.to_thread.run_sync(handler, limiter=limiter)

    service.start("holder", lambda: handler(service.release.wait), span=None)
    eventually(lock.locked, "the holder")
    run_tasks(service, first=request, second=request, queued=request)
    eventually(lambda: any(len(stall.links) == 3 for stall in service.stalls()), "a report of all three")
    assert {stall.attributes["otel_gap.stall.root"] for stall in service.stalls()} == {"holder"}


def test_a_task_is_followed_through_gather_into_a_pools_thread(serve):
    service = serve()

    async def fetch():
        await asyncio.gather(asyncio.sleep(0), asyncio.wait_for(asyncio.to_thread(service.release.wait), 600))

    run_tasks(service, request=fetch)
    assert service.chain(service.stall(root="asyncio_0"))[0]["thread"] == "request"


@pytest.mark.parametrize(
    ("in_c", "words"), [("read", "waits for a socket or file"), ("lock", "waits inside C code")]
)
def test_a_thread_that_waits_in_c_is_not_at_work(serve, in_c, words):
    service, (reading, writing), lock = serve(), os.pipe(), threading.Lock()
    lock.acquire()
    wait = partial(os.read, reading, 1) if in_c == "read" else lock.acquire
    service.start("driver", lambda: wait())
    try:
        assert words in service.chain(service.stall(root="driver"))[0]["text"]
    finally:
        lock.release()
        os.close(writing)
        service.finish()
        os.close(reading)
