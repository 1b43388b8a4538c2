"""Every way to hold a lock, each checked against a look at the live process.

It needs no pytest, so that other Pythons can run it as a script: the bytecode differs in each.
"""

import asyncio
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext

from otel_gap.agent.observe.open_spans import handle_of
from otel_gap.agent.observe.survey.snapshot import take_snapshot

GLOBAL = threading.Lock()


class Shop:
    shared = threading.Lock()

    def __init__(self, lock):
        self.lock = lock
        self.by_key = defaultdict(threading.Lock, key=lock)
        self.stripes = [threading.Lock(), lock]

    @property
    def guard(self):
        return self.lock

    def lock_for(self, key):
        return self.by_key.setdefault(key, threading.Lock())

    @contextmanager
    def transaction(self, key, *, label=None):
        with self.lock_for(key):
            yield label

    @contextmanager
    def acquiring(self):
        self.lock.acquire()
        try:
            yield
        finally:
            self.lock.release()

    @asynccontextmanager
    async def session(self):
        await asyncio.sleep(0)
        async with self.lock:
            yield


class Slotted:
    __slots__ = ("shop",)


class Guard:
    def __init__(self, lock):
        self.inner = lock

    def __enter__(self):
        self.inner.acquire()

    def __exit__(self, *_):
        self.inner.release()


def local_name(lock, inside):
    with lock:
        inside()


def global_name(_, inside):
    with GLOBAL:
        inside()


def closure(lock, inside):
    def inner():
        with lock:
            inside()

    inner()


def attributes(lock, inside):
    slotted = Slotted()
    slotted.shop = Shop(lock)
    with slotted.shop.lock:
        inside()


def class_attribute(lock, inside):
    shop = Shop(lock)
    with shop.shared:
        inside()


def dictionary_item(lock, inside, key="key"):
    shop = Shop(lock)
    with shop.by_key[key]:
        inside()


def list_item(lock, inside):
    shop = Shop(lock)
    with shop.stripes[1]:
        inside()


def stripe(lock, inside, key=7):
    shop = Shop(lock)
    with shop.stripes[hash(key) % len(shop.stripes)]:
        inside()


def through_a_property(lock, inside):
    shop = Shop(lock)
    with shop.guard:
        inside()


def through_a_getter(lock, inside):
    shop = Shop(lock)
    with shop.lock_for("key"):
        inside()


def through_a_context_manager(lock, inside):
    shop = Shop(lock)
    with shop.transaction("key", label="checkout"):
        inside()


def acquired_by_a_context_manager(lock, inside):
    shop = Shop(lock)
    with shop.acquiring():
        inside()


def on_an_exit_stack(lock, inside):
    with ExitStack() as stack:
        stack.enter_context(lock)
        inside()


def among_others(lock, inside):
    with nullcontext(), lock as taken, nullcontext(taken):
        inside()


def deep_in_handlers(lock, inside):
    for _ in range(1):
        with lock:
            try:
                try:
                    raise KeyError
                except KeyError:
                    inside()
            finally:
                pass


def in_a_finally(lock, inside):
    try:
        raise KeyError
    except KeyError:
        pass
    finally:
        with lock:
            inside()


def in_a_generator(lock, inside):
    def steps():
        with lock:
            yield inside()

    list(steps())


def through_a_condition(lock, inside):
    condition = threading.Condition(lock)
    with condition:
        inside()


def by_acquire(lock, inside):
    lock.acquire(timeout=float(len("a minute" * 8)))
    try:
        inside()
    finally:
        lock.release()


def through_a_wrapper(lock, inside):
    guard = Guard(lock)
    with guard:
        inside()


def having_left(lock, inside):
    with lock:
        pass
    lock.acquire()
    lock.release()
    inside()


def waiting_on_a_condition(condition, started, done):
    with condition:
        started.set()
        condition.wait_for(done.is_set)


PROVEN = (
    *(local_name, global_name, closure, attributes, class_attribute, dictionary_item, list_item),
    *(among_others, deep_in_handlers, in_a_finally, in_a_generator, through_a_condition),
    *(stripe, through_a_property, through_a_getter, through_a_context_manager, on_an_exit_stack),
)
INFERRED = (by_acquire, through_a_wrapper, acquired_by_a_context_manager)


@contextmanager
def threads():
    """`start(name, way, lock)` runs a way to hold a lock, which stays inside until the block ends."""
    done, started = threading.Event(), []

    def start(name, way, lock, *, gets_in=True):
        entered = threading.Event()

        def inside():
            entered.set()
            done.wait()

        started.append(threading.Thread(target=way, args=(lock, inside), name=name, daemon=True))
        started[-1].start()
        assert not gets_in or entered.wait(60)

    try:
        yield start
    finally:
        done.set()
        for thread in started:
            thread.join(60)


def holder_for(name, tasks=()):
    """Who holds the lock that this thread or task waits for, and whether that is proven."""
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        time.sleep(0.01)
        snapshot = take_snapshot(turning=tasks)
        wait = next((thread.wait for thread in snapshot.threads.values() if thread.name == name), None)
        if wait and wait.on == "lock" and wait.owner:
            return snapshot.threads[wait.owner].name, wait.proven
    return None


def check(way, make_lock):
    lock = make_lock()
    for _ in range(50):  # so that the interpreter has specialised the code
        way(lock, int)
    with threads() as start:
        start("bystander", having_left, lock)
        start("holder of another", local_name, make_lock())
        start("holder", way, lock)
        start("waiter", way, lock, gets_in=False)
        proven = way in PROVEN or make_lock is threading.RLock
        assert holder_for("waiter") == ("holder", proven), (way, make_lock)


def check_condition():
    """Neither a waiting thread nor one that has been woken holds the condition's lock."""
    for make_lock in (threading.Lock, threading.RLock):
        condition, started, done = threading.Condition(make_lock()), threading.Event(), threading.Event()
        sleeper = threading.Thread(
            target=waiting_on_a_condition, args=(condition, started, done), name="woken"
        )
        sleeper.start()
        started.wait()

        def notifying(lock, inside, done=done):
            with lock:
                done.set()
                lock.notify()
                inside()

        with threads() as start:
            start("holder", notifying, condition)
            start("waiter", local_name, condition, gets_in=False)
            assert holder_for("waiter") == holder_for("woken") == ("holder", True)
        sleeper.join()


def check_tasks():
    async def take(shop, other):
        async with other:
            pass
        async with shop.lock:
            try:
                await asyncio.sleep(600)
            finally:
                pass

    async def transact(shop):
        async with shop.session():
            await asyncio.sleep(600)

    async def main():
        shop, other = Shop(asyncio.Lock()), asyncio.Lock()
        tasks = [asyncio.create_task(take(shop, other), name=name) for name in ("holder", "waiter", "last")]
        tasks.append(asyncio.create_task(take(Shop(other), asyncio.Lock()), name="bystander"))
        tasks.append(asyncio.create_task(take(shop, other), name="earlier"))
        third = Shop(asyncio.Lock())
        tasks += [asyncio.create_task(transact(third), name=name) for name in ("first", "second")]
        tasks = [handle_of(asyncio.current_task())]
        assert await asyncio.to_thread(holder_for, "waiter", tasks) == ("holder", True)
        assert await asyncio.to_thread(holder_for, "earlier", tasks) == ("bystander", True)
        assert await asyncio.to_thread(holder_for, "second", tasks) == ("first", True)

    asyncio.run(main())


def check_pool():
    from concurrent.futures import ThreadPoolExecutor

    started, done = threading.Event(), threading.Event()
    pool = ThreadPoolExecutor(1, "checked")
    pool.submit(int).result()
    pool.submit(lambda: (started.set(), done.wait()))
    started.wait()
    pool.submit(int)
    pool.shutdown(wait=False)  # which queues a signal that is no job
    try:
        pools = [
            (each.free, each.queued) for each in take_snapshot().pools.values() if each.name == "checked"
        ]
    finally:
        done.set()
    assert pools == [(0, 1)], pools


if __name__ == "__main__":
    for each in (*PROVEN, *INFERRED):
        check(each, threading.Lock)
    check(by_acquire, threading.RLock)
    check_condition()
    check_tasks()
    check_pool()
    print(f"checked on {sys.version_info.major}.{sys.version_info.minor}")
