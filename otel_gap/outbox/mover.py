"""The relay's first job: move overdue entries from Redis to the SQL table."""

import threading
from collections import Counter
from contextlib import suppress

from otel_gap.outbox.failures import OutboxError
from otel_gap.outbox.message import SHARDS, UnreadableEntryError, decode
from otel_gap.outbox.redis_store import OverdueEntry, RedisStore, ShardClaim
from otel_gap.outbox.sql_store import NewRow, SqlStore

_MAX_REFUSALS = 3  # rows of one batch; after these, the database probably takes none


def move_overdue(redis: RedisStore, sql: SqlStore, *, lease: float, stop: threading.Event) -> Counter[str]:
    """How many were `moved`, or are `dead`. An entry leaves Redis only after its row is committed.

    The failure of one shard or one entry is raised at the end, when all else has been moved.
    """
    counts: Counter[str] = Counter()
    shards, failure = list(range(SHARDS)), None
    while shards and not stop.is_set():
        shard = shards.pop(0)
        try:
            claim = redis.claim(shard, lease)
        except OutboxError as error:
            if not redis.connection.is_cluster:  # whose other nodes may be well
                redis.connection.ping()
            failure = error
            continue
        if claim is None:
            continue
        try:
            added, refused = _add_rows(sql, claim)
            redis.postpone(claim, list(refused), lease)
            redis.finish(claim, [row.id for row in added], sql.delete)
        except OutboxError:
            with suppress(OutboxError):
                redis.release(claim)
            raise
        for message_id, reason in refused.items():
            failure = OutboxError(f"the message {message_id} stays in Redis: {reason}")
        counts.update("dead" if row.due_after is None else "moved" for row in added)
        if added:
            shards.append(shard)
    if failure:
        raise failure
    return counts


def _add_rows(sql: SqlStore, claim: ShardClaim) -> tuple[list[NewRow], dict[str, OutboxError]]:
    """The rows that SQL took, and by id why it refused others, such as one over `max_allowed_packet`."""
    rows = [_row_for(overdue) for overdue in claim.overdue]
    try:
        sql.add(rows)
    except OutboxError:
        sql.database.ping()  # if it is down, no row is to blame
    else:
        return rows, {}
    added, refused = [], {}
    for row in rows:
        try:
            sql.add([row])
            added.append(row)
        except OutboxError as error:
            refused[row.id] = error
            if len(refused) == _MAX_REFUSALS:
                break
    return added, refused


def _row_for(overdue: OverdueEntry) -> NewRow:
    if not overdue.entry:
        return NewRow(overdue.id, "", None, b"", None, overdue.age, "Redis lost the entry: does it evict?")
    try:
        message = decode(overdue.entry)
    except UnreadableEntryError as error:
        return NewRow(overdue.id, "", None, overdue.entry, None, overdue.age, str(error))
    return NewRow(overdue.id, message.topic, message.key, overdue.entry, 0.0, overdue.age)
