"""The waits that we know on the JVM, and what a Java stack says by its frames alone."""

import re
from typing import NamedTuple

from otel_gap.waits.jvm_libraries import library_calls
from otel_gap.waits.model import (
    BARRIER,
    CONDITION,
    CONNECTION,
    FILE,
    FUTURE,
    KAFKA_BUFFER,
    KAFKA_METADATA,
    QUEUE_ITEM,
    QUEUE_ROOM,
    SEMAPHORE,
    SLEEP,
    SOCKET,
    SUBPROCESS,
    THREAD,
    On,
    Stack,
    Wait,
)


class StackReading(NamedTuple):
    """What a stack says by its frames alone."""

    wait: Wait | None
    worker: bool
    idle: bool
    initialises: tuple[str, ...]


_PRODUCER = "org.apache.kafka.clients.producer."
KAFKA_ACK = Wait(On.KAFKA, "Kafka's ack")
# A thread that is parked in a method whose name starts so waits for this. One row teaches a library's wait.
LIBRARY_WAITS = (
    (f"{_PRODUCER}KafkaProducer.waitOnMetadata", KAFKA_METADATA),
    (f"{_PRODUCER}internals.ProducerMetadata.awaitUpdate", KAFKA_METADATA),
    (f"{_PRODUCER}internals.BufferPool.allocate", KAFKA_BUFFER),
    (f"{_PRODUCER}internals.ProduceRequestResult.await", KAFKA_ACK),
    (f"{_PRODUCER}internals.FutureRecordMetadata.get", KAFKA_ACK),
    (f"{_PRODUCER}internals.TransactionalRequestResult.await", Wait(On.KAFKA, "a Kafka transaction")),
    (f"{_PRODUCER}KafkaProducer.flush", Wait(On.KAFKA, "a Kafka flush")),
    (f"{_PRODUCER}KafkaProducer.close", Wait(On.KAFKA, "a Kafka close")),
    # These clients leave the socket to a thread of their own, and park the caller.
    ("jdk.internal.net.http.HttpClientImpl.send", SOCKET),
    ("jdk.internal.net.http.ResponseSubscribers$HttpResponseInputStream.", SOCKET),
    ("okhttp3.internal.http2.Http2Stream", SOCKET),
    ("io.grpc.stub.ClientCalls.blocking", SOCKET),
    ("org.apache.tomcat.util.net.NioEndpoint$NioSocketWrapper.", SOCKET),
    ("com.zaxxer.hikari.pool.HikariPool.getConnection", CONNECTION),
    ("com.zaxxer.hikari.util.ConcurrentBag.borrow", CONNECTION),
    ("com.alibaba.druid.pool.DruidDataSource.takeLast", CONNECTION),
    ("com.alibaba.druid.pool.DruidDataSource.pollLast", CONNECTION),
    ("com.mchange.v2.resourcepool.BasicResourcePool.awaitAvailable", CONNECTION),
    ("com.mongodb.internal.connection.ConcurrentPool.get", CONNECTION),
    ("io.agroal.pool.ConnectionPool.handlerFromSharedCache", CONNECTION),
    ("org.apache.tomcat.jdbc.pool.ConnectionPool.borrowConnection", CONNECTION),
    ("org.apache.tomcat.dbcp.pool2.", CONNECTION),
    ("org.apache.commons.pool.", CONNECTION),
    ("org.apache.commons.pool2.", CONNECTION),
    ("org.apache.http.pool.", CONNECTION),
    ("org.apache.hc.core5.pool.", CONNECTION),
    ("org.apache.hc.client5.http.impl.classic.InternalExecRuntime.acquireEndpoint", CONNECTION),
)
# Any other pool, by the names that they all use.
_TAKES_CONNECTION = re.compile(
    r"(Pool|ConnectionManager|ConnectionStrategy|DataSource)\w*\.(getConnection|doGetConnection)\w*$"
    r"|ConnectionPool\w*\.(borrow|checkout|acquire)\w*$"
)
_WORKER = re.compile(
    r"ThreadPoolExecutor(\.runWorker|\$Worker\.run)|ForkJoinWorkerThread\.run|ForkJoinPool\.runWorker"
    r"|TimerThread\.mainLoop|QueuedThreadPool\S*\.run|SingleThreadEventExecutor\S*\.run"
    r"|EnhancedQueueExecutor\$ThreadBody\.run|SimpleThreadPool\$WorkerThread\.run"
)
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
_PARKS = (
    *("Unsafe.park", "Object.wait", "Object.wait0", "Object.waitImpl"),
    *("VirtualThread.park", "VirtualThread.parkNanos", "Continuation.yield", "Continuation.yield0"),
)
_CORE = ("java.", "jdk.", "sun.")
# Tried in order on the runtime's frames at the top of a parked thread's stack.
_PARKED_IN = (
    (re.compile(r"Thread\.join"), THREAD),
    (re.compile(r"Semaphore"), SEMAPHORE),
    (re.compile(r"Future|ForkJoinTask|ExecutorCompletionService"), FUTURE),
    (re.compile(r"CountDownLatch"), Wait(On.LATCH, "a latch")),
    (re.compile(r"CyclicBarrier|Phaser"), BARRIER),
    (re.compile(r"(Queue|Deque)\.(put|offer)"), QUEUE_ROOM),
    (re.compile(r"(Queue|Deque)\.(take|poll|remove)"), QUEUE_ITEM),
    (re.compile(r"Process\w*\.waitFor"), SUBPROCESS),
    (re.compile(r"sun\.nio\.ch\.Poller\.poll"), SOCKET),  # where a virtual thread parks
    (re.compile(r"ConditionObject|Object\.wait"), CONDITION),
)
_NETWORK = re.compile(r"java\.net\.|sun\.nio\.ch\.")
_RETURNS_AT_ONCE = re.compile(r"SelectorImpl\.wakeup|EPoll\.ctl|\.epollCtl")
_FILES = re.compile(r"java\.io\.(File|RandomAccessFile|UnixFileSystem)|sun\.nio\.(fs\.|ch\.\w*File)")


def read_stack(stack: Stack) -> StackReading:
    functions = [frame.function for frame in stack]
    own = next((depth for depth, name in enumerate(functions) if not name.startswith(_CORE)), len(stack))
    top = " ".join(functions[:own])
    innermost = functions[0] if functions else ""
    parked = innermost.endswith(_PARKS)
    wait = None
    if "Thread.sleep" in innermost or (parked and "VirtualThread.sleep" in top):
        wait = SLEEP
    elif parked:
        wait = next((wait for pattern, wait in _PARKED_IN if pattern.search(top)), None)
        wait = wait or Wait(On.CONDITION, "another thread to wake it")
    elif stack and stack[0].file == "Native Method" and not _RETURNS_AT_ONCE.search(top):
        if _FILES.match(innermost) and "SocketDispatcher" not in top:
            wait = FILE
        elif _NETWORK.match(innermost):
            wait = SOCKET
    caller = next((name for name in functions if not name.endswith(_PARKS) and "LockSupport" not in name), "")
    idle = bool(_IDLE.search(" ".join(functions[: own + 3])) or (parked and _IDLE_LOOP.search(caller)))
    classes = tuple(name.removesuffix(".<clinit>") for name in functions if name.endswith(".<clinit>"))
    return StackReading(
        _library_wait(stack, wait) or wait, bool(_WORKER.search(" ".join(functions[-6:]))), idle, classes
    )


def wait_on_object(class_name: str) -> Wait | None:
    """For a thread that is parked on a semaphore, future, latch or barrier of this class."""
    return next((wait for pattern, wait in _PARKED_IN[1:5] if pattern.search(class_name)), None)


def _library_wait(stack: Stack, wait: Wait | None) -> Wait | None:
    if wait is None or wait.on in (On.IO, On.SLEEP):  # a pool that opens a connection is not empty
        return None
    calls = library_calls(stack)  # not those beneath the application's code, which a library may call back
    rows = (row for name in calls for package, row in LIBRARY_WAITS if name.startswith(package))
    callers = [frame.function for frame in stack if not frame.function.startswith(_CORE)][:3]
    return next(rows, CONNECTION if any(map(_TAKES_CONNECTION.search, callers)) else None)
