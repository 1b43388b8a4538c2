"""`Inbox`, with which a consumer handles each message once and confirms it."""

import inspect
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self, TypeVar

import sqlalchemy as sa
from opentelemetry import trace

from otel_gap import conventions
from otel_gap.errors import InputError
from otel_gap.outbox import telemetry
from otel_gap.outbox.background import CLOSE_TIMEOUT
from otel_gap.outbox.confirmer import Confirmer
from otel_gap.outbox.database import TABLE_OPTIONS, UTC_TIME, Database
from otel_gap.outbox.failures import OutboxError, ThrottledWarnings, check_seconds
from otel_gap.outbox.message import ID_HEADER, is_id

_Record = TypeVar("_Record")

_FORMAT_VERSION = 1
_GROUP_LENGTH = 150
_CENTURY = 100 * 365 * 86400
_FORGET_EVERY = 60.0
_FORGET_ROWS = 500

HANDLED = sa.Table(
    "handled_push_record",
    sa.MetaData(),
    sa.Column("consumer_group", sa.String(_GROUP_LENGTH), primary_key=True),
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("format_version", sa.SmallInteger, nullable=False),
    sa.Column("handled_at", UTC_TIME, nullable=False),
    sa.Index("handled_push_record_age", "consumer_group", "handled_at"),
    **TABLE_OPTIONS,
)


def _field(record: Any, name: str) -> Any:
    """kafka-python's and aiokafka's records have attributes where confluent-kafka's have methods."""
    value = getattr(record, name)
    return value() if callable(value) else value


class Inbox:
    """Handles each message of an outbox once, and confirms it to the sender in batches.

    Args:
        callback: The URL at which the sender serves `wsgi_app` or `asgi_app`.
        secret: That endpoint's secret.
        group: The consumer group. Each group handles a message once.
        sql: The SQLAlchemy URL of the database that remembers ids. All of a group must share it.
        remember_for: Seconds for which an id is remembered.
        sql_timeout: Seconds after which one of the inbox's own calls to the database fails.
    """

    def __init__(
        self,
        *,
        callback: str,
        secret: str,
        group: str,
        sql: str = "sqlite:///otel-gap-inbox.db",
        remember_for: float = 30 * 86400,
        sql_timeout: float = 30.0,
    ) -> None:
        check_seconds(sql_timeout=sql_timeout)
        if not (isinstance(group, str) and 0 < len(group) <= _GROUP_LENGTH):
            raise InputError(f"group is a name of 1 to {_GROUP_LENGTH} characters")
        if not (isinstance(remember_for, int | float) and 0 < remember_for <= _CENTURY):
            raise InputError(f"remember_for is a number of seconds above 0, not {remember_for!r}")
        self._group, self._memory = group, timedelta(seconds=remember_for)
        self._confirmer = Confirmer(callback, secret)
        self._database = Database(sql, HANDLED, sql_timeout)
        self._insert = HANDLED.insert().values(
            consumer_group=group, format_version=_FORMAT_VERSION, handled_at=self._database.clock
        )
        self._tracer = trace.get_tracer(telemetry.SCOPE)
        self._warnings = ThrottledWarnings()
        self._forget_at = 0.0
        self._is_closed = False

    def handle(self, record: _Record, handler: Callable[[_Record, sa.Connection], object]) -> bool:
        """Call `handler(record, connection)` and return True, unless the message was handled before.

        The id is written in the transaction of `connection`, so what the handler writes there happens
        exactly once. If the handler raises, both are rolled back, and the relay sends the message again.
        A record that no outbox sent is handled every time.
        """
        if self._is_closed:
            raise OutboxError("the inbox is closed")
        topic, headers = _field(record, "topic"), list(_field(record, "headers") or ())
        message_id = (dict(headers).get(ID_HEADER) or b"").decode(errors="replace")
        attributes = {conventions.MESSAGING_SYSTEM: "kafka", conventions.DESTINATION: topic}
        with (
            telemetry.attached(telemetry.context_in(headers)),
            self._tracer.start_as_current_span(
                f"process {topic}", kind=trace.SpanKind.CONSUMER, attributes=attributes
            ) as span,
        ):
            self._forget_old_ids()
            if not is_id(message_id):
                return self._handle_once(None, record, handler)
            span.set_attribute(telemetry.MESSAGE_ID, message_id)
            is_new = self._handle_once(message_id, record, handler)
        # A repeat too: it came because its first confirmation did not arrive.
        self._confirmer.add(message_id)
        return is_new

    def close(self, *, timeout: float = CLOSE_TIMEOUT) -> None:
        """Give pending confirmations up to `timeout` seconds to leave."""
        self._is_closed = True
        self._confirmer.close(timeout)
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handle_once(
        self, message_id: str | None, record: _Record, handler: Callable[[_Record, sa.Connection], object]
    ) -> bool:
        with self._database.transaction() as (connection, by_deadline):
            transaction = connection.get_transaction()
            if message_id and not by_deadline(partial(self._remember, connection, message_id)):
                return False
            result = handler(record, connection)
            if inspect.isawaitable(result):
                getattr(result, "close", lambda: None)()
                raise TypeError("the handler must do its work before it returns, so it cannot be async")
            if inspect.isgenerator(result) or inspect.isasyncgen(result):
                raise TypeError("the handler must do its work before it returns, so it cannot yield")
            if not (transaction and transaction.is_active):
                raise OutboxError("the handler ended the inbox's transaction: return to commit, or raise")
            by_deadline(partial(self._commit, connection))
        return True

    def _remember(self, connection: sa.Connection, message_id: str) -> bool:
        """Whether the id is new. While another consumer handles it, this waits for the outcome."""
        try:
            connection.execute(self._insert, {"id": message_id})
        except sa.exc.IntegrityError:
            return False
        return True

    def _commit(self, connection: sa.Connection) -> None:
        if self._database.dialect == "postgresql":
            # After a failed statement that the handler caught, COMMIT would quietly roll back.
            connection.exec_driver_sql("SELECT 1")
        connection.commit()

    def _forget_old_ids(self) -> None:
        """A batch before each message, until none is left; then nothing for a while."""
        if time.monotonic() < self._forget_at:
            return
        self._forget_at = time.monotonic() + _FORGET_EVERY
        try:
            if self._database.run(self._delete_old_ids):
                self._forget_at = 0.0
        except OutboxError as error:
            self._warnings.warn("cannot forget old ids: %s", error)

    def _delete_old_ids(self, connection: sa.Connection, now: datetime) -> bool:
        is_old = (HANDLED.c.consumer_group == self._group) & (HANDLED.c.handled_at < now - self._memory)
        if ids := connection.scalars(sa.select(HANDLED.c.id).where(is_old).limit(_FORGET_ROWS)).all():
            connection.execute(HANDLED.delete().where(is_old, HANDLED.c.id.in_(ids)))
        return bool(ids)
