"""The waits that we know in Python. To teach a library's wait, add one row to `LIBRARY_WAITS`."""

from otel_gap.conventions import Detail
from otel_gap.waits.model import (
    BARRIER,
    CONDITION,
    CONNECTING,
    CONNECTION,
    DNS,
    EVENT,
    FUTURE,
    HANDSHAKE,
    KAFKA_BUFFER,
    KAFKA_METADATA,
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
# The innermost frame that matches decides, but an outer one can say what a wait for a socket is part of.
LIBRARY_WAITS = (
    ("sqlalchemy.util.queue", "get", CONNECTION),
    ("urllib3.connectionpool", "_get_conn", CONNECTION),
    ("httpcore", "wait_for_connection", CONNECTION),
    ("aiohttp.connector", "_wait_for_available_connection", CONNECTION),
    ("redis.connection", "get_connection", CONNECTION),
    ("redis.asyncio.connection", "get_connection", CONNECTION),
    ("psycopg_pool", "wait", CONNECTION),
    ("asyncpg.pool", "_acquire_impl", CONNECTION),
    ("dbutils.pooled_db", "_wait_lock", CONNECTION),
    ("pymongo", "_get_conn", CONNECTION),
    ("kafka.producer.future", "get", _KAFKA_SEND),
    ("kafka.producer.kafka", "_wait_on_metadata", KAFKA_METADATA),
    ("kafka.producer.buffer", "allocate", KAFKA_BUFFER),
    ("kafka.producer.kafka", "flush", Wait(On.KAFKA, "a Kafka flush")),
    ("kafka.producer.kafka", "close", Wait(On.KAFKA, "a Kafka close")),
    ("aiokafka.producer", "", _KAFKA_SEND),
    ("otel_gap.agent.kafka", "", _KAFKA_SEND),
    ("httpcore._backends", "read", SOCKET),
    ("httpcore._backends", "write", SOCKET),
    ("httpcore._backends", "connect_tcp", CONNECTING),
    ("httpcore._backends", "start_tls", HANDSHAKE),
    ("anyio.streams.tls", "wrap", HANDSHAKE),
    ("anyio", "getaddrinfo", DNS),
    ("aiohttp.connector", "_resolve_host", DNS),
    ("aiohappyeyeballs", "", CONNECTING),
    ("aiohttp.connector", "_wrap_create_connection", HANDSHAKE),  # the rest, once it is connected
    ("asyncpg.connect_utils", "", CONNECTING),
    ("psycopg.waiting", "wait_conn", CONNECTING),
    ("psycopg.waiting", "wait_conn_async", CONNECTING),
    ("psycopg.connection", "_connect_attempt", CONNECTING),
    ("psycopg.connection_async", "_connect_attempt", CONNECTING),
    ("psycopg._conninfo_attempts_async", "_resolve_hostnames", DNS),
    ("psycopg2", "connect", CONNECTING),
    ("urllib3.util.connection", "create_connection", CONNECTING),
    ("gevent._socketcommon", "getaddrinfo", DNS),
    ("gevent._socketcommon", "connect", CONNECTING),
    ("gevent._socketcommon", "", SOCKET),
    ("gevent.ssl", "do_handshake", HANDSHAKE),
    ("gevent.ssl", "", SOCKET),
    ("gevent.select", "", SOCKET),
    ("gevent.selectors", "", SOCKET),
    ("gevent.subprocess", "", SUBPROCESS),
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
    ("socket", "getaddrinfo", DNS),
    ("socket", "create_connection", CONNECTING),
    ("ssl", "do_handshake", HANDSHAKE),
    ("asyncio.streams", "open_connection", CONNECTING),
    ("asyncio.streams", "", SOCKET),
    ("asyncio.selector_events", "sock_connect", CONNECTING),
    ("asyncio.base_events", "_create_connection_transport", HANDSHAKE),
    ("asyncio.base_events", "start_tls", HANDSHAKE),
    ("asyncio.selector_events", "", SOCKET),
    ("asyncio.base_events", "getaddrinfo", DNS),
    ("asyncio.locks", "Lock.acquire", LOCK),
    ("asyncio.locks", "Semaphore.acquire", SEMAPHORE),
    ("asyncio.tasks", "sleep", SLEEP),
)

# What any time beneath these packages is part of, whatever its cause.
ACTIVITIES = {
    Detail.IMPORT: ("importlib._bootstrap", "importlib._bootstrap_external"),
    Detail.TEMPLATE: ("django.template", "django.templatetags", "jinja2", "mako"),
    Detail.SERIALIZATION: (
        *("json", "pickle", "csv", "xml", "yaml", "msgpack", "simplejson", "bson", "google.protobuf"),
        *("pydantic", "marshmallow", "fastapi.encoders", "django.core.serializers", "kombu.serialization"),
        *(
            "rest_framework.serializers",
            "rest_framework.renderers",
            "redis._parsers.resp2",
            "redis._parsers.resp3",
        ),
    ),
    Detail.LOGGING: ("logging", "structlog", "loguru"),
}

# Where a server or framework hands a request on. What lies further out is not to blame for what lies within.
# A row names its function where the module also serves a view's calls, such as reading the request's body.
DISPATCHERS = (
    ("gunicorn.workers", ""),
    ("uvicorn.protocols", "run_asgi"),
    ("werkzeug.serving", "execute"),
    ("waitress.task", "execute"),
    ("wsgiref.handlers", "run"),
    ("django.core.handlers.base", ""),
    ("django.core.handlers.exception", ""),
    ("flask.app", "dispatch_request"),
    ("starlette.routing", "app"),
    ("fastapi.routing", "app"),
    ("fastapi.routing", "run_endpoint_function"),
    ("celery.app.trace", ""),
    ("asyncio.events", ""),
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
    "socket.create_connection": CONNECTING,
    "socket.getaddrinfo": DNS,
    "ssl.read": SOCKET,
    "ssl.send": SOCKET,
    "ssl.do_handshake": HANDSHAKE,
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
    **dict.fromkeys(("recv", "recv_into", "recvfrom", "sendall"), SOCKET),
    "connect": CONNECTING,
}
