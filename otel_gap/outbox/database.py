"""The connection to SQLite, MariaDB, MySQL or PostgreSQL: deadlines, the table's creation, and the clock."""

import math
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from otel_gap.errors import InputError
from otel_gap.forks import after_fork
from otel_gap.outbox.deadline import DeadlineRunner
from otel_gap.outbox.failures import OutboxError, describe
from otel_gap.outbox.fork_lock import ForkLock

T = TypeVar("T")

MYSQL = ("mysql", "mariadb")
# Unless told, MySQL rounds times to seconds and compares text without regard to case.
UTC_TIME = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), *MYSQL)
TABLE_OPTIONS: dict[str, Any] = {
    f"{dialect}_{name}": value
    for dialect in MYSQL
    for name, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}

_CLOCKS = {
    "sqlite": "strftime('%Y-%m-%d %H:%M:%f000', 'now')",
    "postgresql": "(clock_timestamp() AT TIME ZONE 'UTC')",
    **dict.fromkeys(MYSQL, "UTC_TIMESTAMP(6)"),
}


def _parse(text: str) -> sa.URL:
    """A parser's own complaint can quote a password, so none is shown."""
    try:
        url = sa.make_url(text.strip())
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in (url.host or "") or url.get_backend_name() not in _CLOCKS:
        raise InputError(
            "the SQL URL is not valid: write sqlite:///path, mariadb+pymysql://user:password@host/db "
            "or postgresql+psycopg://user:password@host/db, and percent-encode the password"
        )
    if url.get_backend_name() != "sqlite":
        return url
    if url.database in (None, "", ":memory:") or "uri" in url.query:
        raise InputError("SQLite needs the path of a file to keep messages in: write sqlite:///path")
    return url.set(database=os.path.abspath(url.database))  # the program may change its directory


def _use_write_ahead_log(connection: Any, _: object) -> None:
    # Readers and the writer then do not block each other. The mode is kept in the file, so it does
    # no harm that SQLite refuses all but one of the processes that ask at the same moment.
    try:
        connection.execute("PRAGMA journal_mode=WAL")
    except connection.OperationalError as error:
        if "locked" not in str(error):
            raise


def _driver_timeouts(driver: str, seconds: int) -> dict[str, int]:
    """These end a call that was given up on while it was connecting, or waiting for SQLite's lock."""
    if driver in ("psycopg", "psycopg2"):
        return {"connect_timeout": seconds, "tcp_user_timeout": seconds * 1000}
    if driver in ("pymysql", "mysqldb"):
        return dict.fromkeys(("connect_timeout", "read_timeout", "write_timeout"), seconds)
    return {"timeout": seconds} if driver == "pysqlite" else {}


def _engine(url: sa.URL, seconds: int) -> sa.Engine:
    is_sqlite = url.get_backend_name() == "sqlite"
    options: dict[str, Any] = (
        # SQLite has one writer, and threads wait better in a queue than in its sleeps.
        {"pool_size": 1, "max_overflow": 0}
        if is_sqlite
        # MySQL's default level locks the gaps in an index, where `send` inserts.
        else {"isolation_level": "READ COMMITTED"}
    )
    try:
        timeouts = _driver_timeouts(url.get_driver_name(), seconds)
        engine = sa.create_engine(
            url,
            connect_args={name: value for name, value in timeouts.items() if name not in url.query},
            pool_timeout=seconds,
            hide_parameters=True,
            **options,
        )
    except (ImportError, sa.exc.ArgumentError, ValueError) as error:
        raise InputError(
            f"cannot load {url.drivername}:// ({describe(error)}): install pymysql and write "
            "mariadb+pymysql://, or install psycopg and write postgresql+psycopg://"
        ) from None
    if engine.dialect.is_async:
        raise InputError(f"{url.drivername}:// is asynchronous: use pymysql, psycopg or plain sqlite://")
    if is_sqlite:
        sa.event.listen(engine, "connect", _use_write_ahead_log)
    return engine


class _Checkout:
    """A connection from the pool, which another thread can cut off when a call passes its deadline."""

    connection: sa.Connection

    def __init__(self) -> None:
        self.is_cancelled = False
        self.in_use = threading.Lock()  # held by the thread that runs a step
        self._is_open = False
        self._lock = threading.Lock()  # guards the socket
        self._socket: int | None = None  # a duplicate, whose number cannot pass to another file meanwhile

    def open(self, engine: sa.Engine) -> sa.Connection:
        self.connection, self._is_open = engine.connect(), True
        driver = self.connection.connection.driver_connection
        if fileno := getattr(getattr(driver, "_sock", driver), "fileno", None):  # PyMySQL's is `_sock`
            with self._lock:
                self._socket = socket.dup(fileno())
        self.check()
        return self.connection

    def check(self) -> None:
        if self.is_cancelled:
            raise OutboxError("the call was given up on")

    def cancel(self) -> None:
        """Wakes the thread that waits on a frozen server, which would keep its place in the pool for good."""
        with self._lock:
            self.is_cancelled = True
            if self._socket is not None:
                with suppress(OSError), socket.socket(fileno=socket.dup(self._socket)) as duplicate:
                    duplicate.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Rolls back what was not committed."""
        if not self._is_open:
            return
        self._is_open = False
        with suppress(sa.exc.SQLAlchemyError):
            self.connection.rollback()
        with self._lock:
            if self._socket is not None:
                socket.close(self._socket)
                self._socket = None
        if self.is_cancelled:
            self.connection.invalidate()
        self.connection.close()


class Database:
    """A database with one table, which is created on first use. Every call ends within `timeout` seconds."""

    def __init__(self, url: str, table: sa.Table, timeout: float) -> None:
        self._url, self._table = _parse(url), table
        # The limit for drivers and servers comes just after the deadline. They count ms in 32 bits.
        self._driver_timeout = min(math.ceil(timeout) + 1, 2_000_000)
        self._engine = _engine(self._url, self._driver_timeout)
        self._is_prepared = False
        self.dialect = self._url.get_backend_name()
        self.clock = sa.literal_column(_CLOCKS[self.dialect], sa.DateTime)
        self._read_clock: sa.Executable = sa.select(self.clock)
        self._read_clock_and_limit: sa.Executable = self._read_clock
        if self.dialect == "postgresql":
            # It does not notice that a client has left, so calls given up on would pile up behind a lock.
            limit = sa.func.set_config("statement_timeout", f"{self._driver_timeout}s", True)
            self._read_clock_and_limit = sa.select(self.clock, limit)
        shown = sa.URL.create(self.dialect, None, None, self._url.host, self._url.port, self._url.database)
        self.name = f"SQL at {shown}"
        self._runner = DeadlineRunner(self.name, timeout)
        self._fork_lock: Callable[[], AbstractContextManager[None]] = nullcontext
        if self.dialect == "sqlite":
            self._fork_lock = ForkLock(
                self._url.database or "", self._engine.dispose, self._driver_timeout
            ).held
        after_fork(self._leave_connections_to_parent)

    def run(self, work: Callable[[sa.Connection, datetime], T], *, creates_table: bool = True) -> T:
        """Commit `work(connection, now)`. `now` is UTC by the database's clock, which all hosts share."""
        checkout = _Checkout()

        def transact() -> T:
            with self._fork_lock():
                try:
                    with self._reporting_failures():
                        now = self._begin(checkout, self._read_clock_and_limit, creates_table)
                        result = work(checkout.connection, now)
                        checkout.check()
                        checkout.connection.commit()
                        return result
                finally:
                    checkout.close()

        return self._runner.call(transact, checkout.cancel)

    @contextmanager
    def transaction(self) -> Iterator[tuple[sa.Connection, Callable[[Callable[[], Any]], Any]]]:
        """A connection that the caller's own thread may use, and a function that runs a step by the deadline.

        What no step has committed is rolled back.
        """
        checkout = _Checkout()

        def in_turn(work: Callable[[], T]) -> T:
            with checkout.in_use, self._reporting_failures():
                return work()

        def step(work: Callable[[], T]) -> T:
            if self.dialect == "sqlite":  # this thread holds the fork lock, and SQLite's own timeout applies
                return in_turn(work)
            return self._runner.call(partial(in_turn, work), checkout.cancel)

        with self._fork_lock():
            try:
                step(partial(self._begin, checkout, self._read_clock, True))
                yield checkout.connection, step
            finally:
                try:
                    checkout.check()
                    step(checkout.close)
                except OutboxError:  # the step that was given up on may still have the connection
                    checkout.cancel()
                    self._runner.start(partial(in_turn, checkout.close))

    def ping(self) -> None:
        self.run(lambda *_: None)

    def has_table(self) -> bool:
        if self.dialect == "sqlite" and not os.path.exists(self._url.database or ""):
            return False
        name = self._table.name
        return self.run(lambda connection, _: sa.inspect(connection).has_table(name), creates_table=False)

    def close(self) -> None:
        self._engine.dispose()
        self._runner.close()

    @contextmanager
    def _reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError, TypeError) as error:  # the last: an unknown URL option
            if isinstance(error, sa.exc.DBAPIError) and self.dialect != "sqlite":
                self._engine.dispose()  # after a failover, open connections lead to a read-only server
            raise OutboxError(f"{self.name} failed: {describe(error)}") from None

    def _begin(self, checkout: _Checkout, query: sa.Executable, creates_table: bool) -> datetime:
        """The database's time. Reading it also finds a pooled connection that the server has closed."""
        try:
            now: datetime = checkout.open(self._engine).execute(query).one()[0]
        except sa.exc.DBAPIError as error:
            if checkout.is_cancelled or not (error.connection_invalidated and error.statement):
                raise
            checkout.close()
            now = checkout.open(self._engine).execute(query).one()[0]
        if creates_table and not self._is_prepared:
            self._prepare(checkout.connection)
            now = checkout.connection.execute(query).one()[0]
        return now

    def _leave_connections_to_parent(self) -> None:
        self._engine.dispose(close=False)

    def _prepare(self, connection: sa.Connection) -> None:
        try:
            self._table.create(connection, checkfirst=True)
            connection.commit()
        except sa.exc.DBAPIError as error:
            connection.rollback()
            # Another process may have made it in the meantime.
            if error.connection_invalidated or not sa.inspect(connection).has_table(self._table.name):
                raise
        present = {column["name"] for column in sa.inspect(connection).get_columns(self._table.name)}
        if absent := sorted(set(self._table.columns.keys()) - present):
            raise OutboxError(
                f"{self.name} has a table {self._table.name} without {', '.join(absent)}: "
                "it belongs to something else, so use another database"
            )
        self._is_prepared = True
