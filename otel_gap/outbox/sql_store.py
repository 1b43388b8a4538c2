"""The messages that wait in the table `retry_push_record`, the second store. Times are the database's."""

import secrets
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from otel_gap.outbox.database import MYSQL, TABLE_OPTIONS, UTC_TIME, Database

DEFAULT_URL = "sqlite:///otel-gap-outbox.db"
DEFAULT_TIMEOUT = 5.0

_FORMAT_VERSION = 1
_BATCH_ROWS = 500
_BATCH_BYTES = 8 * 2**20
_TEXT_LENGTH = 255

RECORDS = sa.Table(
    "retry_push_record",
    sa.MetaData(),
    sa.Column("id", sa.String(64), primary_key=True),
    sa.Column("format_version", sa.SmallInteger, nullable=False),
    sa.Column("key", sa.String(_TEXT_LENGTH)),  # to search by; the exact key is in `message`
    sa.Column("type", sa.String(_TEXT_LENGTH), nullable=False),  # the topic
    sa.Column("message", sa.LargeBinary().with_variant(mysql.LONGBLOB(), *MYSQL), nullable=False),
    sa.Column("retry_count", sa.Integer, nullable=False),
    sa.Column("created_at", UTC_TIME, nullable=False),
    sa.Column("updated_at", UTC_TIME, nullable=False),
    sa.Column("due_at", UTC_TIME),  # NULL in a dead letter; the end of the lease while it is claimed
    sa.Column("claim_token", sa.String(32)),
    sa.Column("last_error", sa.String(_TEXT_LENGTH)),
    sa.Index("retry_push_record_due_at", "due_at"),
    **TABLE_OPTIONS,
)
_row = RECORDS.c
_IS_DEAD = _row.due_at.is_(None)
# During an upgrade, rows of a later format are left to the relays that know it.
_IS_KNOWN = _row.format_version == _FORMAT_VERSION


@dataclass(frozen=True)
class NewRow:
    """A message to be inserted."""

    id: str
    topic: str
    key: bytes | None
    entry: bytes
    due_after: float | None  # None makes it a dead letter
    age: float = 0.0
    error: str | None = None


@dataclass(frozen=True)
class ClaimedRow:
    """A due message that one relay is to send."""

    id: str
    entry: bytes
    retry_count: int
    last_error: str | None


@dataclass(frozen=True)
class RowClaim:
    """One relay's lease on a batch of rows."""

    token: str
    rows: list[ClaimedRow]
    time: datetime


@dataclass(frozen=True)
class RetryOutcome:
    """What becomes of a claimed row."""

    retry_count: int
    due_after: float | None  # None makes it a dead letter
    error: str | None


@dataclass(frozen=True)
class DeadLetter:
    """A message that the relay has given up on."""

    id: str
    topic: str
    key: str | None
    retry_count: int
    age_s: float
    error: str | None


def _storable(raw: bytes | str | None) -> str | None:
    """ASCII without NUL, which every database takes whatever its encoding."""
    if raw is None:
        return None
    data = raw.encode(errors="backslashreplace") if isinstance(raw, str) else raw
    return data[:_TEXT_LENGTH].decode("ascii", "backslashreplace").replace("\0", r"\x00")[:_TEXT_LENGTH]


def _insert_unless_present(dialect: str) -> sa.Insert:
    if dialect in MYSQL:
        # INSERT IGNORE would also hide the failures that lose data.
        return mysql.insert(RECORDS).on_duplicate_key_update(id=_row.id)
    if dialect == "sqlite":
        return sqlite.insert(RECORDS).on_conflict_do_nothing()
    return postgresql.insert(RECORDS).on_conflict_do_nothing()


class SqlStore:
    """Unconfirmed messages and dead letters in SQL."""

    def __init__(self, url: str, *, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.database = Database(url, RECORDS, timeout)
        self._insert = _insert_unless_present(self.database.dialect)

    def add(self, rows: Sequence[NewRow]) -> None:
        """A row that is already there stays as it is: a message can arrive by two ways."""
        if rows:
            rows = sorted(rows, key=lambda row: row.id)  # one order of locks for all
            self.database.run(
                lambda connection, now: connection.execute(self._insert, _values(rows, now)).close()
            )

    def delete(self, ids: Sequence[str]) -> int:
        batches = (ids[start : start + _BATCH_ROWS] for start in range(0, len(ids), _BATCH_ROWS))
        return sum(self.database.run(partial(_delete, batch)) for batch in batches)

    def claim(
        self, lease: float, among: Sequence[str] | None = None, busy_topics: Sequence[str] = ()
    ) -> RowClaim:
        """A batch of due rows that nobody else gets for `lease` seconds. It is empty if none is due."""
        wanted = [_IS_KNOWN]
        if among is not None:
            wanted.append(_row.id.in_(among))
        if busy_topics:
            wanted.append(_row.type.not_in(busy_topics))
        while True:
            if claim := self.database.run(partial(_claim, wanted, lease)):
                return claim

    def settle_claim(self, token: str, outcomes: dict[str, RetryOutcome]) -> None:
        """Rows that were confirmed meanwhile, or claimed anew after the lease, are left alone."""
        groups = defaultdict(list)
        for message_id, outcome in outcomes.items():
            groups[outcome].append(message_id)
        for outcome, ids in groups.items():
            self.database.run(partial(_settle, token, ids, outcome))

    def requeue_dead(self, *, ids: Sequence[str] = (), topic: str | None = None) -> Iterator[list[str]]:
        """Make dead letters due, with a full set of retries. Yields their ids, a batch at a time."""
        wanted = [_IS_DEAD, _IS_KNOWN]
        if ids:
            wanted.append(_row.id.in_([_storable(message_id) for message_id in ids]))
        if topic is not None:
            wanted.append(_row.type == _storable(topic))
        after = ""  # so that one which dies again at once is not requeued for ever
        while batch := self.database.run(partial(_requeue, [*wanted, _row.id > after])):
            after = batch[-1]
            yield batch

    def measure(self) -> tuple[int, float, int]:
        """How many rows wait, the age of the oldest of them, and how many are dead letters."""
        oldest_waiting = sa.func.min(sa.case((~_IS_DEAD, _row.created_at)), type_=UTC_TIME)
        query = sa.select(sa.func.count(), sa.func.count(_row.due_at), oldest_waiting)
        [(total, waiting, oldest)], now = self._select(query)
        return waiting, max((now - (oldest or now)).total_seconds(), 0.0), total - waiting

    def dead_letters(self, limit: int) -> list[DeadLetter]:
        """The oldest ones."""
        columns = (_row.id, _row.type, _row["key"], _row.retry_count, _row.created_at, _row.last_error)
        query = sa.select(*columns).where(_IS_DEAD).order_by(_row.created_at, _row.id).limit(limit)
        found, now = self._select(query)
        return [
            DeadLetter(message_id, topic, key, retries, round((now - created).total_seconds(), 3), error)
            for message_id, topic, key, retries, created, error in found
        ]

    def _select(self, query: sa.Executable) -> tuple[Sequence[Any], datetime]:
        return self.database.run(lambda connection, now: (connection.execute(query).all(), now))


def _due_at(now: datetime, due_after: float | None) -> datetime | None:
    return None if due_after is None else now + timedelta(seconds=due_after)


def _values(rows: Sequence[NewRow], now: datetime) -> list[dict[str, object]]:
    return [
        {
            "id": row.id,
            "format_version": _FORMAT_VERSION,
            "key": _storable(row.key),
            "type": _storable(row.topic),
            "message": row.entry,
            "retry_count": 0,
            "created_at": now - timedelta(seconds=row.age),
            "updated_at": now,
            "due_at": _due_at(now, row.due_after),
            "last_error": _storable(row.error),
        }
        for row in rows
    ]


def _delete(ids: Sequence[str], connection: sa.Connection, _: datetime) -> int:
    return connection.execute(RECORDS.delete().where(_row.id.in_(ids))).rowcount


def _claim(
    wanted: Sequence[sa.ColumnElement[bool]], lease: float, connection: sa.Connection, now: datetime
) -> RowClaim | None:
    """None if other relays won all the rows that were due."""
    token, is_due = secrets.token_hex(16), _row.due_at <= now
    if not (ids := _next_batch(connection, sa.and_(is_due, *wanted))):
        return RowClaim(token, [], now)
    # The test of `is_due` is repeated under the rows' locks, so each has one winner.
    connection.execute(
        RECORDS.update().where(_row.id.in_(ids), is_due).values(claim_token=token, due_at=_due_at(now, lease))
    )
    columns = (_row.id, _row.message, _row.retry_count, _row.last_error)
    won = connection.execute(sa.select(*columns).where(_row.id.in_(ids), _row.claim_token == token))
    rows = [ClaimedRow(*row) for row in won]
    return RowClaim(token, rows, now) if rows else None


def _settle(
    token: str, ids: Sequence[str], outcome: RetryOutcome, connection: sa.Connection, now: datetime
) -> None:
    connection.execute(
        RECORDS.update()
        .where(_row.id.in_(ids), _row.claim_token == token)
        .values(
            claim_token=None,
            retry_count=outcome.retry_count,
            last_error=_storable(outcome.error),
            updated_at=now,
            due_at=_due_at(now, outcome.due_after),
        )
    )


def _requeue(wanted: Sequence[sa.ColumnElement[bool]], connection: sa.Connection, now: datetime) -> list[str]:
    ids = list(connection.scalars(sa.select(_row.id).where(*wanted).order_by(_row.id).limit(_BATCH_ROWS)))
    if ids:
        connection.execute(
            RECORDS.update()
            .where(_row.id.in_(ids), _IS_DEAD)
            .values(due_at=now, updated_at=now, retry_count=0, last_error=None)
        )
    return ids


def _next_batch(connection: sa.Connection, condition: sa.ColumnElement[Any]) -> list[str]:
    """By due time, never past a remembered id: a row that commits late would be skipped."""
    query = sa.select(_row.id, sa.func.length(_row.message)).where(condition).order_by(_row.due_at)
    ids, room = [], _BATCH_BYTES
    for message_id, size in connection.execute(query.limit(_BATCH_ROWS)).all():
        ids.append(message_id)
        room -= size
        if room <= 0:
            break
    return ids
