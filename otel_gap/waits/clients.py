"""Tells from a Java or Python stack whom a thread is calling, and whether it serves a request.

A socket's read looks the same in a call that hangs and in a listener that is idle. Its callers differ.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from otel_gap.waits.jvm_libraries import is_library
from otel_gap.waits.model import Frame, Stack
from otel_gap.waits.modules import library_module


class Peer(NamedTuple):
    """A kind of server, and how its clients show in a stack. Patterns are searched in a frame's full name."""

    name: str
    connection: str
    pool: re.Pattern[str]  # a frame of a thread that takes a connection
    call: re.Pattern[str]  # a frame of a thread that uses one
    timeout: str  # the setting that bounds a call


DATABASE = Peer(
    "a database",
    "a database connection",
    re.compile(
        r"hikari|dbcp|c3p0|druid|jdbc|agroal|DataSource|sqlalchemy|psycopg_pool|dbutils|asyncpg|[Mm]ongo"
    ),
    re.compile(
        r"(jdbc|sql|hikari|dbcp|c3p0|druid|h2\.).*(Statement|ResultSet|Connection|Driver)\w*\."
        r"(execute\w*|next|commit|rollback|connect|isValid)$|^org\.postgresql\.core\.|^com\.mysql\.\w+\.protocol\."
        r"|^com\.mongodb\.internal\.operation\.|^sqlalchemy\.engine\.default\.(do_|connect)"
        r"|^(pymysql|MySQLdb|psycopg|pg8000|asyncpg)\.(?!pool)|^django\.db\.backends\.utils\._execute"
        r"|^pymongo\..*\.(command|receive_message)$"
    ),
    "socket and statement timeouts",
)
PEERS = (
    DATABASE,
    Peer(
        "Redis",
        "a Redis connection",
        re.compile(r"redis|lettuce"),
        re.compile(
            r"^redis\.clients\.jedis\.(Protocol|Connection)\.|^io\.lettuce\..*\.await|^org\.redisson\.command\."
            r"|^redis\..*\.(read_response|send_packed_command|_connect)$"
        ),
        "a socket timeout",
    ),
    Peer(
        "an HTTP server",
        "an HTTP connection",
        re.compile(r"^org\.apache\.(http|hc|commons\.httpclient)\.|^(urllib3|httpcore|aiohttp)\."),
        re.compile(
            r"^sun\.net\.www\.|^jdk\.internal\.net\.http\.HttpClientImpl\.send$|^okhttp3\..*RealCall"
            r"|^org\.apache\.(http|hc)\..*\.(execute|doExecute|read|fillBuffer)$|^org\.apache\.commons\.httpclient\."
            r"|^io\.grpc\.stub\.ClientCalls\.blockingUnaryCall|^org\.(elastic|open)search\.client\.RestClient\."
            r"|^http\.client\.|^urllib3\.connection|^httpcore\._(sync|async|backends)|^aiohttp\.client_reqrep"
        ),
        "connect and read timeouts",
    ),
)
# Calls that wait for news, and may rightly do so for ever.
_LISTENS = re.compile(
    r"(?i)\.(b[lr]pop\w*|blmove|bzpop\w+|xread\w*|p?subscribe|listen|get_message|getNotifications|notifies"
    r"|_brpop_read|accept)$|PubSub|ChangeStream|\.Watch\w*\.|sse_?client|EventSource"
)
_SERVES = re.compile(
    r"\.servlet\.http\.HttpServlet\.service$|^io\.grpc\.stub\.ServerCalls|^com\.sun\.net\.httpserver\.Filter"
    r"|^io\.undertow\.server\.Connectors\.executeRootHandler|^org\.eclipse\.jetty\.server\.Server\.handle"
    r"|^(flask\.app\.dispatch_request|django\.core\.handlers\.|starlette\.routing\.|fastapi\.routing\.)"
    r"|^(gunicorn\.workers\.\w+\.handle_request|waitress\.task\.execute|wsgiref\.handlers\.run)$|^do_(GET|POST)$"
)
_SERVER_THREAD = re.compile(
    r"-exec-\d+$|^(https?|ajp)-.*\d-\d+$|^qtp\d+-\d+$|^(XNIO-\d+|default) task-|^tomcat-handler-"
    r"|^WebContainer|^DubboServerHandler|^AnyIO worker"
)
_TRANSACTION = re.compile(
    r"TransactionAspectSupport\.invokeWithinTransaction$|TransactionTemplate\.execute$"
    r"|JdbcIsolationDelegate\.delegateWork$"
)
# Python calls that take a connection at once. A session takes one only at its first query.
_CHECKOUT = re.compile(
    r"(?i)(engine|pool|\bdb)\w*(\(\.*\))?\.(connect|begin|connection|raw_connection|getconn|acquire)\("
)
_SESSION = re.compile(r"(?<!requests\.)(?<!Client)(?:Session|session_(?:scope|factory))\w*(?:\.begin)?\(")


def peer_called(stack: Stack) -> Peer | None:
    return next(filter(None, map(_peer_called_in, stack)), None)


def peer_of_pool(stack: Stack) -> Peer | None:
    """For a thread that waits for a pooled connection: what that connects to."""
    names = map(_full_name, stack)
    return next((peer for name in names for peer in PEERS if peer.pool.search(name)), None)


def is_listening(stack: Stack) -> bool:
    """Whether a call that waits is a subscription or a blocking pop. Its callers' names do not count."""
    calls = [depth for depth, frame in enumerate(stack) if _peer_called_in(frame)]
    return any(
        _LISTENS.search(_full_name(frame))
        for frame in stack[: max(calls, default=0) + 6]
        if _is_library(frame)
    )


def serves_request(thread_name: str, stack: Stack) -> bool:
    return bool(_SERVER_THREAD.search(thread_name)) or any(map(_serves, stack))


def transaction_depth(stack: Stack) -> int:
    """How many transactions of Spring or Hibernate a Java thread is in."""
    return sum(map(_starts_transaction, stack))


def holds_connection(calls: list[str]) -> bool:
    """Whether a Python thread has a pooled connection, by the calls that made what it still has open."""
    return any(map(_CHECKOUT.search, calls)) or sum(bool(_SESSION.search(call)) for call in calls) > 1


def _is_library(frame: Frame) -> bool:
    return library_module(frame) is not None or is_library(frame.function)


@lru_cache(maxsize=16_384)
def _full_name(frame: Frame) -> str:
    module = library_module(frame)
    if module or frame.file.endswith(".py"):  # some Python dumps give no class
        return ".".join(filter(None, (module, frame.function.rpartition(".")[2])))
    return frame.function


@lru_cache(maxsize=16_384)
def _peer_called_in(frame: Frame) -> Peer | None:
    return next((peer for peer in PEERS if peer.call.search(_full_name(frame))), None)


@lru_cache(maxsize=16_384)
def _serves(frame: Frame) -> bool:
    return bool(_SERVES.search(_full_name(frame)))


@lru_cache(maxsize=16_384)
def _starts_transaction(frame: Frame) -> bool:
    return bool(_TRANSACTION.search(frame.function))
