"""Waits whose stack a library has cut in two, with a greenlet, a task or generated code."""

import asyncio
import sqlite3
import time

import pytest
import sqlalchemy
from asgiref.sync import async_to_sync, sync_to_async
from opentelemetry.trace import SpanKind
from sqlalchemy.orm import Session
from sqlalchemy.util import greenlet_spawn

from benchmarks.waits.stage import WAIT, names_the_marked_line


def answer(gap):
    return gap.name, gap.attributes.get("otel_gap.detail"), names_the_marked_line(gap)


def test_code_that_a_library_generated_is_not_the_applications(stage):
    engine = sqlalchemy.create_engine(
        "sqlite://?check_same_thread=false", poolclass=sqlalchemy.QueuePool, pool_size=1, max_overflow=0
    )
    stage.callback(engine.dispose)
    stage.later(engine.connect().close)
    with stage.request(), Session(engine) as session:
        session.connection()  # <-
    assert answer(stage.gap()) == ("gap lock", "connection-pool", True)


def test_sqlalchemys_async_pool(stage):
    async def main():
        pool = sqlalchemy.AsyncAdaptedQueuePool(
            lambda: sqlite3.connect(":memory:"), pool_size=1, max_overflow=0
        )
        held = await greenlet_spawn(pool.connect)
        asyncio.get_running_loop().call_later(WAIT, held.close)
        with stage.request():
            connection = await greenlet_spawn(pool.connect)  # <-
        connection.close()
        await greenlet_spawn(pool.dispose)

    asyncio.run(main())
    assert answer(stage.gap()) == ("gap lock", "connection-pool", True)


async def sleeps():
    await asyncio.sleep(WAIT)  # <-


async def calls_back():
    await sync_to_async(lambda: time.sleep(WAIT))()  # <-


async def nests():
    await sync_to_async(async_to_sync(sleeps))()


@pytest.mark.parametrize("view", [sleeps, calls_back, nests])
@pytest.mark.parametrize("under_asgi", [False, True])
def test_an_async_view_behind_a_synchronous_middleware(stage, view, under_asgi):
    def middleware():
        with stage.request():
            async_to_sync(view)()

    asyncio.run(sync_to_async(middleware)()) if under_asgi else middleware()
    assert answer(stage.gap()) == ("gap sleep", None, True)


async def by_gather(call):
    await asyncio.gather(call)  # <-


async def by_wait_for(call):
    await asyncio.wait_for(call, 60)  # <-


async def by_task(call):
    await asyncio.create_task(call)  # <-


async def by_group(call):
    async with asyncio.TaskGroup() as group:  # <-
        group.create_task(call)


async def not_at_all(call):
    task = asyncio.create_task(call)
    while not task.done():
        await asyncio.sleep(WAIT)  # <-


@pytest.mark.parametrize("awaited", [by_gather, by_wait_for, by_task, by_group, not_at_all])
def test_a_task_of_library_code_has_the_line_that_awaits_it(stage, awaited):
    async def main():
        with stage.request():
            await awaited(
                stage.tracer.start_as_current_span("call", kind=SpanKind.CLIENT)(asyncio.sleep)(WAIT)
            )

    asyncio.run(main())
    stage.provider.force_flush()
    spans = stage.exporter.get_finished_spans()
    (gap,) = (each for each in spans if each.attributes.get("otel_gap.position") == "inside")
    assert answer(gap) == ("gap sleep", None, awaited is not not_at_all)
