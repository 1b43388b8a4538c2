"""What a stack is waiting for, if it is waiting, by its frames alone."""

from functools import lru_cache

from otel_gap.agent.live import kernel
from otel_gap.agent.live.stacks import Call, Calls, module_of
from otel_gap.agent.stalls.bytecode import SOCKET_CALLS, STACKING, may_have_sites, sites_of
from otel_gap.conventions import Cause
from otel_gap.threads.model import On
from otel_gap.threads.python_stacks import library_wait

_PARKED = {
    On.LOCK: Cause.LOCK,
    On.SEMAPHORE: Cause.LOCK,
    On.IO: Cause.IO,
    On.SLEEP: Cause.SLEEP,
    On.KAFKA: Cause.KAFKA_WAIT,
}  # any other is a wait for a result
_SITES = {"sleep": Cause.SLEEP, "get": Cause.FUTURE, "release": None, STACKING: None} | dict.fromkeys(
    SOCKET_CALLS, Cause.IO
)
_POLLING = [("selectors", "select"), ("asyncio.base_events", "_run_once")]

# Libraries that wait on a plain event, queue or future, by module prefix and function ("" for any).
# The innermost frame that matches decides.
_PURPOSES = (
    ("otel_gap.agent.kafka.", "", Cause.KAFKA_WAIT),
    ("aiokafka.producer.", "", Cause.KAFKA_WAIT),
    ("sqlalchemy.util.queue", "get", Cause.LOCK),
    ("urllib3.connectionpool", "_get_conn", Cause.LOCK),
    ("httpcore.", "wait_for_connection", Cause.LOCK),
    ("httpcore._backends.", "read", Cause.IO),
    ("httpcore._backends.", "write", Cause.IO),
    ("httpcore._backends.", "connect_tcp", Cause.IO),
    ("httpcore._backends.", "start_tls", Cause.IO),
    ("aiohttp.connector", "_wait_for_available_connection", Cause.LOCK),
    ("aiohttp.streams", "", Cause.IO),
    ("redis.connection", "get_connection", Cause.LOCK),
    ("redis.asyncio.connection", "get_connection", Cause.LOCK),
    ("psycopg_pool.", "wait", Cause.LOCK),
    ("psycopg.waiting", "", Cause.IO),
    ("asyncpg.pool", "_acquire_impl", Cause.LOCK),
    ("asyncpg.connection", "", Cause.IO),
    ("uvicorn.protocols.http.", "receive", Cause.IO),
    ("uvicorn.protocols.http.", "drain", Cause.IO),
    ("anyio._backends._asyncio", "SocketStream.receive", Cause.IO),
    ("anyio._backends._asyncio", "SocketStream.send", Cause.IO),
    ("anyio._backends._asyncio", "Lock.acquire", Cause.LOCK),
    ("anyio._backends._asyncio", "Semaphore.acquire", Cause.LOCK),
    ("anyio._backends._asyncio", "CapacityLimiter.acquire_on_behalf_of", Cause.LOCK),
    ("filelock.", "acquire", Cause.LOCK),
    ("multiprocessing.queues", "get", Cause.FUTURE),
    ("multiprocessing.popen_", "", Cause.IO),
    ("subprocess", "", Cause.IO),
    ("asyncio.subprocess", "", Cause.IO),
    ("asyncio.streams", "", Cause.IO),
    ("asyncio.selector_events", "", Cause.IO),
    ("asyncio.base_events", "getaddrinfo", Cause.IO),
    ("asyncio.locks", "acquire", Cause.LOCK),
    ("asyncio.tasks", "sleep", Cause.SLEEP),
)


def purpose_of(calls: Calls) -> Cause | None:
    """Looks no further out than the application's own code, which may be a library's callback."""
    if _runs_an_idle_loop(calls):
        return Cause.FUTURE
    for call in calls[:12]:
        module = module_of(call.code.co_filename)
        if module is None:
            break
        if cause := _purpose(module, call.code.co_qualname):
            return cause
    return None


def _runs_an_idle_loop(calls: Calls) -> bool:
    """A thread in `asyncio.run` waits for a task, whatever the system call. uvloop's loop has no frame."""
    places = [(module_of(call.code.co_filename), call.code.co_name) for call in calls[:2]]
    return places[:1] == [("asyncio.runners", "run")] or places == _POLLING


@lru_cache(maxsize=4096)
def _purpose(module: str, function: str) -> Cause | None:
    names = "", function, function.rpartition(".")[2]
    return next(
        (cause for prefix, name, cause in _PURPOSES if module.startswith(prefix) and name in names), None
    )


def thread_wait(calls: Calls) -> Cause | None:
    """The wait that a thread with this stack is in, provided that it is not running."""
    if parked := library_wait(tuple(call.frame for call in calls[:12])):
        return _PARKED.get(parked.wait.on, Cause.FUTURE)
    return _site_wait(calls[0]) if calls else None


def _site_wait(call: Call) -> Cause | None:
    if call.code.co_qualname == f"_BaseExitStack.{STACKING}":
        return Cause.LOCK
    site = sites_of(call.code).at(call.offset) if may_have_sites(call.code) else None
    if site and site.method == "get" and not kernel.HAS_THREAD_CLOCKS:
        return None  # nothing would tell a queue's from a dictionary's
    return site and _SITES.get(site.method, Cause.LOCK)
