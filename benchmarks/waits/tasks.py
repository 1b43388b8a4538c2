"""Waits in an asyncio task."""

import asyncio
import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.waits.stage import WAIT, case, spin


async def blocking_handler(stage, delay=0.005):
    await asyncio.sleep(delay)
    with stage.request("another"):
        time.sleep(WAIT)  # <-


async def ask(stage, path):
    reader, writer = await asyncio.open_connection("127.0.0.1", stage.port)
    writer.write(f"GET {path} HTTP/1.0\r\n\r\n".encode())
    return reader, writer


@case("sleep", on_uvloop_too=True)
async def async_sleep(stage):
    with stage.request():
        await asyncio.sleep(WAIT)  # <-


@case("sleep")
async def sleep_inside_wait_for(stage):
    async def step():
        await asyncio.sleep(WAIT)  # <-

    with stage.request():
        await asyncio.wait_for(step(), 30)


@case("sleep")
async def sleep_in_an_async_generator(stage):
    async def pages():
        await asyncio.sleep(WAIT)  # <-
        yield 1

    with stage.request():
        async for _ in pages():
            pass


@case("sleep", on_uvloop_too=True)
async def long_sleep_while_another_task_blocks(stage):
    other = asyncio.create_task(blocking_handler(stage))
    with stage.request():
        await asyncio.sleep(WAIT * 1.3)  # <-
    await other


@case("sleep", on_uvloop_too=True)
async def own_blocking_call(stage):
    with stage.request():
        time.sleep(WAIT)  # <-


@case("cpu")
async def own_computing(stage):
    with stage.request():
        spin()


@case("event-loop", on_uvloop_too=True)
async def timer_behind_a_blocking_call(stage):
    other = asyncio.create_task(blocking_handler(stage))
    with stage.request():
        await asyncio.sleep(0.02)
    await other


@case("event-loop", on_uvloop_too=True)
async def reply_behind_a_blocking_call(stage):
    stage.slow_server()
    reader, writer = await ask(stage, "/soon")
    other = asyncio.create_task(blocking_handler(stage, 0))
    with stage.request():
        await reader.readline()
    await other
    writer.close()


@case("event-loop")
async def ready_behind_a_computing_callback(stage):
    asyncio.get_running_loop().call_soon(spin)
    with stage.request():
        await asyncio.sleep(0)


@case("event-loop")
async def thread_result_behind_a_blocking_call(stage):
    other = asyncio.create_task(blocking_handler(stage))
    with stage.request():
        await asyncio.to_thread(time.sleep, 0.03)
    await other


@case("event-loop", on_uvloop_too=True)
async def gather_behind_a_blocking_call(stage):
    other = asyncio.create_task(blocking_handler(stage))
    with stage.request():
        await asyncio.gather(asyncio.sleep(0.02), asyncio.sleep(0.03))
    await other


@case("event-loop")
async def task_group_behind_a_blocking_call(stage):
    other = asyncio.create_task(blocking_handler(stage))
    with stage.request():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.sleep(0.02))
    await other


@case("event-loop", has_line=False)
async def loop_full_of_short_steps(stage):
    async def work():
        for _ in range(25):
            spin(WAIT / 200)
            await asyncio.sleep(0)

    others = asyncio.gather(*(work() for _ in range(8)))
    with stage.request():
        for _ in range(25):
            await asyncio.sleep(0)
    await others


@case("gil", has_line=False)
async def short_sleeps_behind_a_c_call(stage):
    with stage.request():
        stage.start(lambda: (time.sleep(0.01), ctypes.PyDLL(None).usleep(int(WAIT * 1e6))))
        for _ in range(10):
            await asyncio.sleep(0.005)


@case("pool-queue")
async def busy_executor_behind_wait_for_and_gather(stage):
    loop = asyncio.get_running_loop()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, WAIT)
        with stage.request():
            await asyncio.gather(*(asyncio.wait_for(loop.run_in_executor(pool, int), 30) for _ in "ab"))  # <-


@case("lock", on_uvloop_too=True)
async def async_lock(stage):
    lock = asyncio.Lock()
    await lock.acquire()
    asyncio.get_running_loop().call_later(WAIT, lock.release)
    with stage.request():
        await lock.acquire()  # <-


@case("lock")
async def async_semaphore(stage):
    permits = asyncio.Semaphore(0)
    asyncio.get_running_loop().call_later(WAIT, permits.release)
    with stage.request():
        async with permits:  # <-
            pass


@case("future")
async def async_queue_item(stage):
    replies = asyncio.Queue()
    asyncio.get_running_loop().call_later(WAIT, replies.put_nowait, 1)
    with stage.request():
        await replies.get()  # <-


@case("future")
async def gather(stage):
    with stage.request():
        await asyncio.gather(asyncio.sleep(WAIT), asyncio.sleep(0))  # <-


@case("future")
async def to_thread(stage):
    with stage.request():
        await asyncio.to_thread(time.sleep, WAIT)  # <-


@case("pool-queue", on_uvloop_too=True)
async def busy_executor(stage):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, WAIT)
        with stage.request():
            await asyncio.get_running_loop().run_in_executor(pool, int)  # <-


@case("io", on_uvloop_too=True)
async def stream_read(stage):
    stage.slow_server()
    reader, writer = await ask(stage, "/head")
    with stage.request():
        await reader.readline()  # <-
    writer.close()


@case("io")
async def async_subprocess(stage):
    process = await asyncio.create_subprocess_exec("sleep", str(WAIT))
    with stage.request():
        await process.wait()  # <-
