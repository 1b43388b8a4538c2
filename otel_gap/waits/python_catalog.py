"""The waits that we know in Python. To teach a library's wait, add one row to `LIBRARY_WAITS`."""

from otel_gap.waits.model import (
    BARRIER,
    CONDITION,
    CONNECTION,
    DNS,
    EVENT,
    FUTURE,
    LOCK,
    QUEUE_END,
    QUEUE_ITEM,
    QUEUE_ROOM,
    SEMAPHORE,
    SLEEP,
    SOCKET,
    SUBPROCESS,
    THREAD,
    On,
    Wait,
)

_KAFKA_SEND = Wait(On.KAFKA, "a Kafka send")

# A thread or task that waits beneath one of these functions waits for this, whatever lock, queue or
# future the library uses for it. A row is a module or package, a function ("" for any), and the wait.
# The innermost frame that matches decides.
LIBRARY_WAITS = (
    ("sqlalchemy.util.queue", "get", CONNECTION),
    ("urllib3.connectionpool", "_get_conn", CONNECTION),
    ("httpcore", "wait_for_connection", CONNECTION),
    ("aiohttp.connector", "_wait_for_available_connection", CONNECTION),
    ("redis.connection", "get_connection", CONNECTION),
    ("redis.asyncio.connection", "get_connection", CONNECTION),
    ("psycopg_pool", "wait", CONNECTION),
    ("asyncpg.pool", "_acquire_impl", CONNECTION),
    ("kafka.producer.future", "get", _KAFKA_SEND),
    ("kafka.producer.kafka", "flush", Wait(On.KAFKA, "a Kafka flush")),
    ("kafka.producer.kafka", "close", Wait(On.KAFKA, "a Kafka close")),
    ("aiokafka.producer", "", _KAFKA_SEND),
    ("otel_gap.agent.kafka", "", _KAFKA_SEND),
    ("httpcore._backends", "read", SOCKET),
    ("httpcore._backends", "write", SOCKET),
    ("httpcore._backends", "connect_tcp", SOCKET),
    ("httpcore._backends", "start_tls", SOCKET),
    ("aiohttp.streams", "", SOCKET),
    ("psycopg.waiting", "", SOCKET),
    ("asyncpg.connection", "", SOCKET),
    ("uvicorn.protocols.http", "receive", SOCKET),
    ("uvicorn.protocols.http", "drain", SOCKET),
    ("anyio._backends._asyncio", "SocketStream.receive", SOCKET),
    ("anyio._backends._asyncio", "SocketStream.send", SOCKET),
    ("anyio._backends._asyncio", "Lock.acquire", LOCK),
    ("anyio._backends._asyncio", "Semaphore.acquire", SEMAPHORE),
    ("anyio._backends._asyncio", "CapacityLimiter.acquire_on_behalf_of", SEMAPHORE),
    ("filelock", "acquire", Wait(On.LOCK, "a file lock")),
    ("multiprocessing.queues", "get", QUEUE_ITEM),
    ("multiprocessing.popen_fork", "", SUBPROCESS),
    ("multiprocessing.popen_forkserver", "", SUBPROCESS),
    ("subprocess", "", SUBPROCESS),
    ("asyncio.subprocess", "", SUBPROCESS),
    ("asyncio.streams", "", SOCKET),
    ("asyncio.selector_events", "", SOCKET),
    ("asyncio.base_events", "getaddrinfo", DNS),
    ("asyncio.locks", "Lock.acquire", LOCK),
    ("asyncio.locks", "Semaphore.acquire", SEMAPHORE),
    ("asyncio.tasks", "sleep", SLEEP),
)

# Where a thread blocks in the standard library. Some dumps give no class, so these have none.
THREAD_WAITS = {
    "threading.acquire": SEMAPHORE,
    "threading._wait": BARRIER,
    "threading.join": THREAD,
    "threading._shutdown": THREAD,
    "queue.get": QUEUE_ITEM,
    "queue.put": QUEUE_ROOM,
    "queue.join": QUEUE_END,
    "concurrent.futures._base.result": FUTURE,
    "concurrent.futures._base.exception": FUTURE,
    "concurrent.futures._base.wait": FUTURE,
    "concurrent.futures._base.as_completed": FUTURE,
    "multiprocessing.pool.wait": FUTURE,
    "multiprocessing.connection._recv": Wait(On.IO, "a pipe"),
    "selectors.select": SOCKET,
    "socket.readinto": SOCKET,
    "socket.accept": SOCKET,
    "socket.create_connection": SOCKET,
    "socket.getaddrinfo": DNS,
    "ssl.read": SOCKET,
    "ssl.send": SOCKET,
    "ssl.do_handshake": SOCKET,
    "subprocess._try_wait": SUBPROCESS,
    "subprocess._communicate": SUBPROCESS,
}

# Where a task is suspended in asyncio, if no row of `LIBRARY_WAITS` says more.
TASK_WAITS = {
    "Event.wait": EVENT,
    "Condition.wait": CONDITION,
    "Queue.get": QUEUE_ITEM,
    "Queue.put": QUEUE_ROOM,
    "Queue.join": QUEUE_END,
}

# Calls that block inside C and so have no frame, by the name in the caller's code.
WITH = "with"
ENTER_CONTEXT = "enter_context"  # of an `ExitStack`
C_WAITS = {
    "sleep": SLEEP,
    "get": QUEUE_ITEM,
    **dict.fromkeys((WITH, "acquire", "__enter__", "_acquire_restore"), LOCK),
    **dict.fromkeys(("recv", "recv_into", "recvfrom", "sendall", "connect"), SOCKET),
}
