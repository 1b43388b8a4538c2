"""The backlog and the dead letters, for `otel-gap outbox status` and for the relay's gauges."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from opentelemetry import metrics
from opentelemetry.metrics import CallbackOptions, Observation

from otel_gap import conventions
from otel_gap.durations import format_ms
from otel_gap.outbox import telemetry
from otel_gap.outbox.failures import OutboxError
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import DeadLetter, SqlStore

_FRESH_FOR = 1.0  # long enough for the three gauges of one collection to share a reading


@dataclass
class OutboxStatus:
    """What the stores hold. One that failed has no figures, since a zero would read as good news."""

    backlog: dict[str, int] = field(default_factory=dict)  # by store; without dead letters
    oldest_age: float | None = None
    dead_letters: int | None = None
    failures: list[str] = field(default_factory=list)


def measure(redis: RedisStore | None, sql: SqlStore | None) -> OutboxStatus:
    status, ages = OutboxStatus(), []
    try:
        if redis:
            status.backlog["redis"], age = redis.measure()
            ages.append(age)
    except OutboxError as error:
        status.failures.append(str(error))
    try:
        if sql:
            status.backlog["sql"], age, status.dead_letters = sql.measure()
            ages.append(age)
    except OutboxError as error:
        status.failures.append(str(error))
    status.oldest_age = max(ages, default=None)
    return status


def as_text(status: OutboxStatus, dead: list[DeadLetter]) -> list[str]:
    total = sum(status.backlog.values())
    names = {"redis": "Redis", "sql": "SQL"}
    shares = ", ".join(f"{count:,} in {names[store]}" for store, count in status.backlog.items())
    lines = [
        f"backlog       {total:,} ({shares})",
        f"oldest        {format_ms((status.oldest_age or 0) * 1000) if total else '-'}",
        f"dead letters  {'-' if status.dead_letters is None else format(status.dead_letters, ',')}",
    ]
    for letter in dead:
        facts = [
            letter.id,
            letter.topic,
            letter.key and f"key {letter.key}",
            f"{format_ms(letter.age_s * 1000)} old",
            f"retries {letter.retry_count}",
        ]
        lines += ["  " + "  ".join(filter(None, facts)), f"    {letter.error}"]
    if (more := (status.dead_letters or 0) - len(dead)) > 0:
        lines.append(f"  and {more:,} more")
    return lines


def export_gauges(redis: RedisStore | None, sql: SqlStore) -> None:
    latest, stale_at = OutboxStatus(), 0.0

    def observer(
        read: Callable[[OutboxStatus], Iterable[tuple[float | None, dict[str, str]]]],
    ) -> list[Callable[[CallbackOptions], list[Observation]]]:
        def observe(_: CallbackOptions) -> list[Observation]:
            nonlocal latest, stale_at
            if time.monotonic() >= stale_at:
                latest = measure(redis, sql)
                stale_at = time.monotonic() + _FRESH_FOR
            return [Observation(value, labels) for value, labels in read(latest) if value is not None]

        return [observe]

    meter = metrics.get_meter(telemetry.SCOPE)
    meter.create_observable_gauge(
        conventions.OUTBOX_BACKLOG,
        observer(
            lambda status: [(n, {conventions.OUTBOX_STORE: store}) for store, n in status.backlog.items()]
        ),
        "{message}",
        "Messages that are not confirmed yet, without dead letters",
    )
    meter.create_observable_gauge(
        conventions.OUTBOX_OLDEST_AGE,
        observer(lambda status: [(status.oldest_age, {})]),
        "s",
        "The age of the oldest message in the backlog",
    )
    meter.create_observable_gauge(
        conventions.OUTBOX_DEAD_LETTERS,
        observer(lambda status: [(status.dead_letters, {})]),
        "{message}",
        "Messages that the relay has given up on",
    )
