"""One table in SQLite, MariaDB, MySQL or PostgreSQL: connections, creation, and the database's clock."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from otel_gap.errors import InputError
from otel_gap.forks import after_fork
from otel_gap.outbox.failures import OutboxError, describe
from otel_gap.outbox.fork_gate import ForkGate

MYSQL = ("mysql", "mariadb")
# Unless told, MySQL rounds times to seconds and compares text without regard to case.
UTC_TIME = sa.DateTime().with_variant(mysql.DATETIME(fsp=6), *MYSQL)
TABLE_OPTIONS: dict[str, Any] = {
    f"{dialect}_{name}": value
    for dialect in MYSQL
    for name, value in {"engine": "InnoDB", "charset": "utf8mb4", "collate": "utf8mb4_bin"}.items()
}

_TIMEOUT = 10
_CLOCKS = {
    "sqlite": "strftime('%Y-%m-%d %H:%M:%f000', 'now')",
    "postgresql": "(clock_timestamp() AT TIME ZONE 'UTC')",
    **dict.fromkeys(MYSQL, "UTC_TIMESTAMP(6)"),
}
_LIBPQ = {"connect_timeout": _TIMEOUT, "tcp_user_timeout": _TIMEOUT * 1000}
_MYSQL_TIMEOUTS = {"connect_timeout": _TIMEOUT, "read_timeout": 3 * _TIMEOUT, "write_timeout": 3 * _TIMEOUT}
_DRIVER_TIMEOUTS = {
    "pysqlite": {"timeout": _TIMEOUT},
    "psycopg": _LIBPQ,
    "psycopg2": _LIBPQ,
    "pymysql": _MYSQL_TIMEOUTS,
    "mysqldb": _MYSQL_TIMEOUTS,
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


def _engine(url: sa.URL) -> sa.Engine:
    is_sqlite = url.get_backend_name() == "sqlite"
    options: dict[str, Any] = (
        # SQLite has one writer, and threads wait better in a queue than in its sleeps.
        {"pool_size": 1, "max_overflow": 0}
        if is_sqlite
        # MySQL's default level locks the gaps in an index, where `send` inserts.
        else {"pool_pre_ping": True, "isolation_level": "READ COMMITTED"}
    )
    try:
        timeouts = _DRIVER_TIMEOUTS.get(url.get_driver_name(), {})
        engine = sa.create_engine(
            url,
            connect_args={name: value for name, value in timeouts.items() if name not in url.query},
            pool_timeout=_TIMEOUT,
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


class Database:
    """Connects on first use, and then creates the table if it is not there."""

    def __init__(self, url: str, table: sa.Table) -> None:
        self._url, self._table = _parse(url), table
        self._engine = _engine(self._url)
        self._is_prepared = False
        self.dialect = self._url.get_backend_name()
        self.clock = sa.literal_column(_CLOCKS[self.dialect], sa.DateTime)
        shown = sa.URL.create(self.dialect, None, None, self._url.host, self._url.port, self._url.database)
        self.name = f"SQL at {shown}"
        self._using: Callable[[], AbstractContextManager[None]] = nullcontext
        if self.dialect == "sqlite":
            self._using = ForkGate(self._url.database or "", self._engine.dispose, _TIMEOUT).using
        after_fork(self._leave_connections_to_parent)

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, TypeError) as error:  # a TypeError is an unknown option in the URL
            raise OutboxError(f"{self.name} failed: {describe(error)}") from None

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with self._using():
            with self.reporting_failures():
                if not self._is_prepared:
                    self._prepare()
                connection = self._engine.connect()
            with connection:
                yield connection

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        with self.reporting_failures(), self.connect() as connection, connection.begin():
            yield connection

    def now(self, connection: sa.Connection) -> datetime:
        """UTC by the database's clock, the only one that all hosts agree on."""
        moment: datetime = connection.execute(sa.select(self.clock)).scalar_one()
        return moment

    def has_table(self) -> bool:
        if self.dialect == "sqlite" and not os.path.exists(self._url.database or ""):
            return False
        with self._using(), self.reporting_failures():
            return sa.inspect(self._engine).has_table(self._table.name)

    def close(self) -> None:
        self._engine.dispose()

    def _leave_connections_to_parent(self) -> None:
        self._engine.dispose(close=False)

    def _prepare(self) -> None:
        try:
            self._table.create(self._engine, checkfirst=True)
        except sa.exc.DBAPIError as error:
            # Another process may have made it in the meantime. With no statement, connecting failed.
            if error.statement is None or not self.has_table():
                raise
        present = {column["name"] for column in sa.inspect(self._engine).get_columns(self._table.name)}
        if absent := sorted(set(self._table.columns.keys()) - present):
            raise OutboxError(
                f"{self.name} has a table {self._table.name} without {', '.join(absent)}: "
                "it belongs to something else, so use another database"
            )
        self._is_prepared = True
