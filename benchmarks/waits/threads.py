"""Waits in a thread."""

import asyncio
import ctypes
import fcntl
import gc
import hashlib
import json
import multiprocessing
import os
import queue
import re
import select
import socket
import subprocess
import threading
import time
from concurrent import futures
from contextlib import ExitStack
from multiprocessing.pool import ThreadPool
from time import sleep as pause

from benchmarks.waits.stage import WAIT, case, spin


def hold_the_interpreter():
    re.fullmatch(r"(a+)+", "a" * 23 + "b")  # <-


def large_heap():
    gc.disable()
    heap = [[[]] for _ in range(3_000_000)]
    gc.enable()
    gc.collect(1)
    return heap


@case("sleep")
def sleep(stage):
    with stage.request():
        time.sleep(WAIT)  # <-


@case("sleep")
def sleep_under_another_name(stage):
    with stage.request():
        pause(WAIT)  # <-


@case("sleep")
def retry_with_back_off(stage):
    with stage.request():
        for attempt in range(5):
            try:
                int("not yet")
            except ValueError:
                time.sleep(WAIT / 31 * 2**attempt)  # <-


@case("sleep")
def polling_a_flag(stage):
    done = []
    stage.later(done.append, True)
    with stage.request():
        while not done:
            time.sleep(0.005)  # <-


@case("sleep")
def sleep_while_another_thread_computes(stage):
    stage.start(spin, WAIT * 1.2)
    with stage.request():
        time.sleep(WAIT)  # <-


@case("sleep")
def sleep_through_another_threads_long_c_call(stage):
    with stage.request():
        stage.start(lambda: (time.sleep(0.01), re.fullmatch(r"(a+)+", "a" * 22 + "b")))
        time.sleep(WAIT * 3)  # <-


@case("cpu")
def python_loop(stage):
    with stage.request():
        spin()


@case("cpu")
def dictionary_lookups(stage):
    prices = dict.fromkeys(range(100), 1)
    with stage.request():
        sum(prices.get(number % 200, 0) for number in range(5_000_000))  # <-


@case("cpu")
def backtracking_regex(stage):
    with stage.request():
        hold_the_interpreter()


@case("cpu")
def password_hash_that_releases_the_gil(stage):
    with stage.request():
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 2_000_000)  # <-


@case("cpu")
def serialising_json(stage):
    rows = [{"id": number, "price": number / 7} for number in range(400_000)]
    with stage.request():
        json.dumps(rows)  # <-


@case("gc")
def full_collection(stage):
    heap = large_heap()
    with stage.request():
        gc.collect()  # <-
    del heap


@case("gc", has_line=False)
def full_collection_in_another_thread(stage):
    heap = large_heap()
    collector = threading.Timer(0.005, gc.collect)
    with stage.request():
        collector.start()
        time.sleep(0.01)
    collector.join()
    del heap


@case("gil", has_line=False)
def c_call_in_another_thread(stage):
    with stage.request():
        stage.start(lambda: (time.sleep(0.005), hold_the_interpreter()))
        time.sleep(0.01)


@case("gil", has_line=False)
def blocking_c_call_that_keeps_the_gil(stage):
    with stage.request():
        stage.start(lambda: (time.sleep(0.01), ctypes.PyDLL(None).usleep(int(WAIT * 1e6))))
        for _ in range(10):
            time.sleep(0.005)


@case("sleep")
def long_sleep_after_many_calls_beside_a_c_call(stage):
    with stage.request():
        with stage.tracer.start_as_current_span("queries"):
            for _ in range(100):
                time.sleep(0.001)
        stage.start(lambda: (time.sleep(0.01), ctypes.PyDLL(None).usleep(int(WAIT * 1e6))))
        time.sleep(WAIT * 1.2)  # <-


@case("cpu")
def password_hash_beside_another(stage):
    stage.start(hashlib.pbkdf2_hmac, "sha256", b"password", b"salt", 700_000)
    with stage.request():
        hashlib.pbkdf2_hmac("sha256", b"password", b"salt", 500_000)  # <-


@case("gil")
def computing_among_busy_threads(stage):
    done = threading.Event()

    def compete():
        while not done.is_set():
            pass

    for _ in range(4):
        stage.start(compete)
    with stage.request():
        sum(number * number for number in range(2_500_000))  # <-
    done.set()


@case("lock")
def with_lock(stage):
    lock = threading.Lock()
    lock.acquire()
    stage.later(lock.release)
    with stage.request():  # noqa: SIM117
        with lock:  # <-
            pass


@case("lock")
def rlock_with_timeout(stage):
    lock = threading.RLock()
    stage.start(lock.acquire).join()
    with stage.request():
        lock.acquire(timeout=WAIT)  # <-


@case("lock")
def lock_held_by_a_computing_thread(stage):
    lock = threading.Lock()
    lock.acquire()
    stage.start(lambda: (spin(), lock.release()))
    with stage.request():
        lock.acquire()  # <-


@case("lock")
def semaphore(stage):
    permits = threading.BoundedSemaphore(1)
    permits.acquire()
    stage.later(permits.release)
    with stage.request():  # noqa: SIM117
        with permits:  # <-
            pass


@case("lock")
def multiprocessing_lock(stage):
    lock = multiprocessing.Lock()
    lock.acquire()
    stage.later(lock.release)
    with stage.request():  # noqa: SIM117
        with lock:  # <-
            pass


@case("future")
def event(stage):
    with stage.request():
        threading.Event().wait(WAIT)  # <-


@case("future")
def queue_item(stage):
    replies = queue.Queue()
    stage.later(replies.put, 1)
    with stage.request():
        replies.get()  # <-


@case("future")
def simple_queue_item(stage):
    replies = queue.SimpleQueue()
    stage.later(replies.put, 1)
    with stage.request():
        replies.get()  # <-


@case("future")
def thread_join(stage):
    with stage.request():
        stage.start(time.sleep, WAIT).join()  # <-


@case("future")
def condition(stage):
    changed = threading.Condition()
    with stage.request(), changed:
        changed.wait_for(lambda: False, WAIT)  # <-


@case("future")
def running_future(stage):
    with futures.ThreadPoolExecutor(1) as pool, stage.request():
        pool.submit(time.sleep, WAIT).result()  # <-


@case("future")
def future_made_by_hand(stage):
    reply = futures.Future()
    stage.later(reply.set_result, 1)
    with stage.request():
        reply.result()  # <-


@case("future")
def as_completed(stage):
    with futures.ThreadPoolExecutor(2) as pool, stage.request():
        list(futures.as_completed([pool.submit(time.sleep, WAIT) for _ in range(2)]))  # <-


@case("pool-queue")
def busy_thread_pool(stage):
    with futures.ThreadPoolExecutor(1) as pool:
        pool.submit(time.sleep, WAIT)
        with stage.request():
            pool.submit(int).result()  # <-


@case("pool-queue")
def map_on_a_busy_pool(stage):
    with futures.ThreadPoolExecutor(2) as pool:
        pool.map(time.sleep, [WAIT, WAIT])
        with stage.request():
            list(pool.map(str, range(5)))  # <-


@case("pool-queue")
def busy_process_pool(stage):
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(int).result()
        for seconds in (WAIT, 0, 0, 0):
            pool.submit(time.sleep, seconds)
        with stage.request():
            futures.wait([pool.submit(int)])  # <-


@case("io")
def socket_read(stage):
    near, far = map(stage.enter_context, socket.socketpair())
    stage.later(far.send, b"x")
    with stage.request():
        near.recv(1)  # <-


@case("io")
def select_on_a_socket(stage):
    near, _ = map(stage.enter_context, socket.socketpair())
    with stage.request():
        select.select([near], [], [], WAIT)  # <-


@case("io")
def reading_a_pipe(stage):
    reading, writing = os.pipe()
    stage.later(os.close, writing)
    with open(reading) as file, stage.request():
        file.read()  # <-


@case("pool-queue")
def busy_multiprocessing_pool(stage):
    with ThreadPool(1) as pool:
        pool.apply_async(time.sleep, [WAIT])
        with stage.request():
            pool.apply(int)  # <-


@case("future")
def job_running_in_a_multiprocessing_pool(stage):
    with ThreadPool(1) as pool, stage.request():
        pool.apply(time.sleep, [WAIT])  # <-


@case("pool-queue")
def next_in_line_for_a_process_pool(stage):
    with futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(time.sleep, WAIT)
        with stage.request():
            pool.submit(int).result()  # <-


@case("future")
def loop_run_by_a_sync_handler(stage):
    with stage.request():
        asyncio.run(asyncio.sleep(WAIT))  # <-


@case("lock")
def lock_on_an_exit_stack(stage):
    lock = threading.Lock()
    lock.acquire()
    stage.later(lock.release)
    with stage.request(), ExitStack() as stack:
        stack.enter_context(lock)  # <-


@case("lock")
def file_lock(stage):
    with open(stage.folder / "lock", "w") as first, open(stage.folder / "lock") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        stage.later(fcntl.flock, first, fcntl.LOCK_UN)
        with stage.request():
            fcntl.flock(second, fcntl.LOCK_EX)  # <-


@case("io")
def subprocess_output(stage):
    with stage.request():
        subprocess.check_output(["sleep", str(WAIT)])  # <-


@case("io")
def subprocess_with_timeout(stage):
    with stage.request():
        subprocess.run(["sleep", str(WAIT)], timeout=30)  # <-
