"""The store's tables in SQLite or PostgreSQL, and the connection to them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from otel_gap.errors import InputError
from otel_gap.history.queries import Unavailable

VERSION = 1
_TIMEOUT_SECONDS = 5
_CREATION_LOCK = 0x6F74656C_676170  # PostgreSQL's advisory locks are numbers

_TABLES = sa.MetaData()
SCHEMA_VERSION = sa.Table("otel_gap_version", _TABLES, sa.Column("version", sa.Integer, primary_key=True))


def _table(name: str, *columns: Any) -> sa.Table:
    return sa.Table(
        f"otel_gap_{name}",
        _TABLES,
        sa.Column("id", sa.String(32), primary_key=True),  # made by the receiver, so a retry adds nothing
        sa.Column("written", sa.BigInteger, nullable=False, index=True),  # Unix seconds, for `--keep`
        *columns,
        sa.Column("data", sa.LargeBinary, nullable=False),  # last, or SQLite reads through it for the others
    )


SUMMARIES = _table(
    "summaries",
    sa.Column("level", sa.SmallInteger, nullable=False),
    sa.Column("rolled_up", sa.Boolean, nullable=False),  # the next level counts it too
    sa.Column("first_minute", sa.Integer, nullable=False),
    sa.Column("last_minute", sa.Integer, nullable=False),
    sa.Index("otel_gap_summaries_by_time", "level", "rolled_up", "last_minute", "first_minute"),
)
EVENTS = _table(
    "events",
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("start_ns", sa.BigInteger, nullable=False),
    sa.Column("end_ns", sa.BigInteger, nullable=False, index=True),
)
TRACES = _table("traces", sa.Column("trace", sa.BigInteger, nullable=False, index=True))  # a hash of its id


class HistoryDatabase:
    """The connection to a store, whose tables it creates or checks on first use."""

    def __init__(self, location: str) -> None:
        """`location` is the path of a file, or a URL."""
        url = _url_of(location)
        self.is_file = url.get_backend_name() == "sqlite"
        self.name = str(url.database) if self.is_file else url.set(query={}).render_as_string()
        waits = {"connect_timeout": _TIMEOUT_SECONDS, "tcp_user_timeout": 6000 * _TIMEOUT_SECONDS}
        try:
            self._engine = sa.create_engine(
                url,
                connect_args={"timeout": _TIMEOUT_SECONDS} if self.is_file else waits,
                pool_pre_ping=not self.is_file,
                hide_parameters=True,
            )
        except (ImportError, sa.exc.NoSuchModuleError):
            raise InputError("--store needs a driver for PostgreSQL: pip install 'psycopg[binary]'") from None
        sa.event.listen(self._engine, "connect", _prepare_sqlite if self.is_file else _prepare_postgresql)
        self._checking = threading.Lock()
        self._is_checked = False

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Raises `Unavailable` for any fault of the database, and `InputError` if its schema is newer."""
        try:
            with self._checking:
                if not self._is_checked:
                    self._create_or_check()
                    self._is_checked = True
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            self._is_checked = False  # it may come back empty
            reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise Unavailable(f"the store {self.name} cannot be used: {reason}") from None

    def _create_or_check(self) -> None:
        with self._engine.begin() as connection:
            if not sa.inspect(connection).has_table(SCHEMA_VERSION.name):
                # Several receivers may start at once.
                lock = (
                    "BEGIN IMMEDIATE" if self.is_file else f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})"
                )
                connection.exec_driver_sql(lock)
                _TABLES.create_all(connection)
                if connection.scalar(sa.select(SCHEMA_VERSION)) is None:
                    connection.execute(SCHEMA_VERSION.insert().values(version=VERSION))
            version = connection.scalar(sa.select(SCHEMA_VERSION))
        if version != VERSION:
            raise InputError(
                f"the store {self.name} has schema version {version}, and this otel-gap knows only version "
                f"{VERSION}: upgrade otel-gap, or give another --store"
            )

    def close(self) -> None:
        self._engine.dispose()


def _url_of(location: str) -> sa.URL:
    if "://" not in location:
        url: sa.URL | None = sa.URL.create("sqlite", database=location)
    else:
        try:
            url = sa.make_url(location.strip())
        except (sa.exc.ArgumentError, ValueError):  # its complaint can quote the password
            url = None
    if url and url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername="postgresql+psycopg")
    if url and url.get_backend_name() == "postgresql" and "@" not in (url.host or ""):
        return url
    if url and url.drivername == "sqlite" and url.database and url.database != ":memory:":
        return url.set(database=os.path.abspath(os.path.expanduser(url.database)))
    raise InputError(
        "--store takes the path of a file, or postgresql://user:password@host/database "
        "with the password percent-encoded"
    )


def _prepare_sqlite(connection: Any, _: object) -> None:
    # Readers and the writer then do not block each other, and a commit survives a kill without a sync.
    for pragma in ("journal_mode=WAL", "synchronous=NORMAL", f"journal_size_limit={16 << 20}"):
        connection.execute(f"PRAGMA {pragma}").fetchall()


def _prepare_postgresql(connection: Any, _: object) -> None:
    """A receiver that freezes in a transaction must not hold up the others."""
    connection.cursor().execute("SET idle_in_transaction_session_timeout = '60s'")
    connection.commit()
