"""Requests that leave a span open, each with a context variable that must be freed all the same."""

import asyncio
import contextvars
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import host
from opentelemetry import context, trace

host.start()
body = contextvars.ContextVar("body")
bodies, kept = weakref.WeakSet(), []


class Body:
    pass


def begin():
    body.set(Body())
    bodies.add(body.get())
    span = host.tracer.start_span("request", kind=trace.SpanKind.SERVER)
    context.attach(trace.set_span_in_context(span))
    kept.append(span)


async def handle():
    begin()


async def abandon():
    begin()
    await asyncio.get_running_loop().create_future()


async def serve():
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)
    for _ in range(100):
        await asyncio.create_task(handle())
        asyncio.create_task(abandon())  # noqa: RUF006
    await asyncio.sleep(0.2)
    for _ in range(50):  # a look in progress has them for a moment
        gc.collect()
        if not bodies:
            break
        await asyncio.sleep(0.1)
    print(len(kept), "tasks;", len(bodies), "kept")


asyncio.run(serve())
with ThreadPoolExecutor(2) as pool:
    for _ in range(100):
        pool.submit(contextvars.Context().run, begin).result()
for _ in range(100):
    thread = Thread(target=begin)
    thread.start()
    thread.join()
print(len(kept), "in all;", len(bodies), "kept")
