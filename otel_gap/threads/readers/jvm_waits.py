"""What each Java thread waits for, and who owns that."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from otel_gap.threads.model import Frame, On, Snapshot, Stack, Thread, Wait
from otel_gap.threads.readers.pools import add_pools, pool_name


class Lock(NamedTuple):
    address: str | None
    type: str


@dataclass(slots=True)
class JavaThread:
    """A thread as the dump words it."""

    id: str
    name: str
    cpu_ms: float | None
    age_s: float | None
    state: str = ""
    frames: list[Frame] = field(default_factory=list)
    takes_frames: bool = True
    verb: str = ""
    awaits: Lock | None = None
    awaits_class: str | None = None
    holds: list[Lock] = field(default_factory=list)


class _Reading(NamedTuple):
    """What a stack says by its frames alone."""

    wait: Wait | None
    worker: bool
    idle: bool
    initialises: tuple[str, ...]


_WORKER = re.compile(
    r"ThreadPoolExecutor(\.runWorker|\$Worker\.run)|ForkJoinWorkerThread\.run|ForkJoinPool\.runWorker"
    r"|TimerThread\.mainLoop|QueuedThreadPool\S*\.run|SingleThreadEventExecutor\S*\.run"
    r"|EnhancedQueueExecutor\$ThreadBody\.run|SimpleThreadPool\$WorkerThread\.run"
)
_WORKER_NAME = re.compile(r"pool-\d+-thread-\d+")
_IDLE = re.compile(
    r"ThreadPoolExecutor\.getTask|ForkJoinPool\.awaitWork|QueuedThreadPool\S*\.idleJobPoll"
    r"|ReservedThread\.(reservedWait|waitForTask)|SingleThreadEventExecutor\.takeTask"
    r"|(Nio|Epoll|KQueue)(EventLoop|IoHandler)\.(select|epollWait|kqueueWait)"
    r"|(ServerSocket|ServerSocketChannelImpl)\.accept"
)
# These wait for work in their own frame, with none of the application's above it.
_IDLE_LOOP = re.compile(
    r"TimerThread\.mainLoop|EnhancedQueueExecutor\$\w+\.(run|park)|SimpleThreadPool\$WorkerThread\.run"
    r"|ForkJoinPool\.(scan|runWorker)"
)
_PARKS = ("Unsafe.park", "Object.wait", "Object.wait0")
_RUNTIME = ("java.", "jdk.", "sun.")
# Tried in order on the runtime's frames at the top of a parked thread's stack.
_PARKED_IN = (
    (re.compile(r"Thread\.join"), Wait(On.THREAD, "a thread to end")),
    (re.compile(r"Semaphore"), Wait(On.SEMAPHORE, "a semaphore")),
    (re.compile(r"Future|ForkJoinTask|ExecutorCompletionService"), Wait(On.FUTURE, "a future")),
    (re.compile(r"CountDownLatch"), Wait(On.LATCH, "a latch")),
    (re.compile(r"CyclicBarrier|Phaser"), Wait(On.LATCH, "a barrier")),
    (re.compile(r"(Queue|Deque)\.(put|offer)"), Wait(On.QUEUE, "room in a queue")),
    (re.compile(r"(Queue|Deque)\.(take|poll|remove)"), Wait(On.QUEUE, "an item from a queue")),
    (re.compile(r"Process\w*\.waitFor"), Wait(On.IO, "a subprocess")),
    (re.compile(r"ConditionObject|Object\.wait"), Wait(On.CONDITION, "a condition")),
)
_OWNABLE = re.compile(r"ReentrantLock|ReentrantReadWriteLock|StampedLock")
_NETWORK = re.compile(r"java\.net\.|sun\.nio\.ch\.")
_FILES = re.compile(r"java\.io\.(File|RandomAccessFile|UnixFileSystem)|sun\.nio\.(fs\.|ch\.\w*File)")


def resolve(
    threads: list[JavaThread], cycle_owners: dict[str, str], *, lists_synchronizers: bool
) -> Snapshot:
    readings: dict[Stack, tuple[Stack, _Reading]] = {}
    snapshot = Snapshot({})
    owners: dict[str | None, str] = {}
    read = []
    for java in threads:
        stack = tuple(java.frames)
        if not (known := readings.get(stack)):
            known = readings[stack] = stack, _read_stack(stack)
        read.append((java, *known))
        owners.update(dict.fromkeys((*_held(java), *known[1].initialises), java.id))
    _add_cycle_owners(owners, threads, cycle_owners)

    workers = []
    hidden_owner = False
    for java, stack, reading in read:
        wait = None if reading.idle else _wait(java, reading, owners)
        thread = snapshot.threads[java.id] = Thread(
            java.id,
            java.name,
            stack,
            wait,
            running=java.state == "RUNNABLE" and not wait and not reading.idle and bool(stack),
            idle=reading.idle,
            cpu_ms=java.cpu_ms,
            age_s=java.age_s,
        )
        if reading.worker or _WORKER_NAME.fullmatch(java.name):
            workers.append((pool_name(java.name), thread))
        hidden_owner |= bool(
            wait and wait.on is On.LOCK and not wait.owner and java.verb.startswith("parking")
        )
    add_pools(snapshot, workers)
    if hidden_owner and not lists_synchronizers:
        snapshot.warnings.append(
            "the dump does not say who holds java.util.concurrent locks: take it with jstack -l "
            "or jcmd PID Thread.print -l"
        )
    return snapshot


def _held(java: JavaThread) -> list[str]:
    addresses = [lock.address for lock in java.holds if lock.address]
    # `Object.wait` gives its monitor up, yet the dump still lists it as locked.
    released = java.awaits.address if java.awaits else None
    if not released and java.frames and java.frames[0].function.endswith(_PARKS[1:]) and addresses:
        released = addresses[0]
    return [address for address in addresses if address != released]


def _add_cycle_owners(
    owners: dict[str | None, str], threads: list[JavaThread], named: dict[str, str]
) -> None:
    """Without -l, only the JVM's report of a deadlock names owners, and names can repeat."""
    waiting: dict[str, list[str]] = {name: [] for name in named.values()}
    for java in threads:
        if (
            java.name in waiting
            and java.awaits
            and (java.state == "BLOCKED" or _OWNABLE.search(java.awaits.type))
        ):
            waiting[java.name].append(java.id)
    for address, name in named.items():
        if len(waiting[name]) == 1:
            owners.setdefault(address, waiting[name][0])


def _wait(java: JavaThread, reading: _Reading, owners: dict[str | None, str]) -> Wait | None:
    if java.awaits_class:
        return Wait(On.LOCK, f"the initialisation of {java.awaits_class}", owners.get(java.awaits_class))
    lock, timed = java.awaits, java.state == "TIMED_WAITING"
    # JDK 11 says "waiting to re-lock" of threads that have not been woken, so the state decides.
    if java.state == "BLOCKED" or java.verb == "waiting to lock":
        what = f"the monitor of {lock.type}" if lock and lock.type else "a monitor"
        return Wait(On.LOCK, what, owners.get(lock.address) if lock else None)
    if lock and java.verb.startswith("parking"):
        if (lock.address in owners and "Sync" in lock.type) or _OWNABLE.search(lock.type):
            name = lock.type.rpartition(".")[2].partition("$")[0]
            return Wait(On.LOCK, f"a {name}", owners.get(lock.address), timed=timed)
        # The object says more than the frames when it is a semaphore, latch or future itself.
        if wait := next((wait for pattern, wait in _PARKED_IN[1:5] if pattern.search(lock.type)), None):
            return replace(wait, timed=timed, semaphore=lock.address if wait.on is On.SEMAPHORE else None)
    return replace(reading.wait, timed=True) if reading.wait and timed else reading.wait


def _read_stack(stack: Stack) -> _Reading:
    functions = [frame.function for frame in stack]
    own = next((depth for depth, name in enumerate(functions) if not name.startswith(_RUNTIME)), len(stack))
    top = " ".join(functions[:own])
    innermost = functions[0] if functions else ""
    parked = innermost.endswith(_PARKS)
    wait = None
    if "Thread.sleep" in innermost:
        wait = Wait(On.SLEEP, "a sleep to end")
    elif parked:
        wait = next((wait for pattern, wait in _PARKED_IN if pattern.search(top)), None)
        wait = wait or Wait(On.CONDITION, "another thread to wake it")
    elif stack and stack[0].file == "Native Method":
        if _FILES.match(innermost):
            wait = Wait(On.IO, "a file or pipe")
        elif _NETWORK.match(innermost):
            wait = Wait(On.IO, "a socket")
    caller = next((name for name in functions if not name.endswith(_PARKS) and "LockSupport" not in name), "")
    idle = bool(_IDLE.search(" ".join(functions[: own + 3])) or (parked and _IDLE_LOOP.search(caller)))
    classes = tuple(name.removesuffix(".<clinit>") for name in functions if name.endswith(".<clinit>"))
    return _Reading(wait, bool(_WORKER.search(" ".join(functions[-6:]))), idle, classes)
