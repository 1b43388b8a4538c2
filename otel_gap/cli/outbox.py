"""The commands `otel-gap outbox relay`, `status` and `replay`."""

import json
import logging
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from otel_gap.cli.output import warn, write_result
from otel_gap.durations import parse_duration
from otel_gap.errors import InputError
from otel_gap.report.terminal import printable

if TYPE_CHECKING:
    from otel_gap.outbox.producer import KafkaSettings
    from otel_gap.outbox.redis_store import RedisStore
    from otel_gap.outbox.sql_store import SqlStore

command = typer.Typer(
    help="Run and inspect the retry outbox, the cure for a slow broker.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_ENV = "OTEL_GAP_OUTBOX_"
_MAX_RETRIES, _BACKOFF, _LEASE, _SQL_TIMEOUT = 10, "30s", "60s", "10s"
_DEAD_LETTERS_SHOWN = 10

Sql = Annotated[
    str | None,
    typer.Option(
        envvar=f"{_ENV}SQL", metavar="URL", help="The database; sqlite:///otel-gap-outbox.db unless given."
    ),
]
Redis = Annotated[
    str | None, typer.Option(envvar=f"{_ENV}REDIS", metavar="URL", help="The outbox's Redis, if it has one.")
]
RedisPrefix = Annotated[
    str | None,
    typer.Option(envvar=f"{_ENV}REDIS_PREFIX", metavar="TEXT", help="The outbox's redis_prefix, if set."),
]
KafkaOptions = Annotated[
    str,
    typer.Option(envvar=f"{_ENV}KAFKA_OPTIONS", metavar="JSON", help="More arguments for KafkaProducer."),
]
SqlTimeout = Annotated[
    str,
    typer.Option(envvar=f"{_ENV}SQL_TIMEOUT", metavar="DURATION", help="The deadline of a database call."),
]
_KAFKA = typer.Option(envvar=f"{_ENV}KAFKA", metavar="HOST:PORT", help="The brokers, with commas between.")


class StatusFormat(StrEnum):
    """How `status` prints."""

    TEXT = "text"
    JSON = "json"


class _LogFormatter(logging.Formatter):
    """One line for each record, safe for a terminal."""

    def format(self, record: logging.LogRecord) -> str:
        level = "warning: " if record.levelno >= logging.WARNING else ""
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{printable(record.getMessage())}"


@contextmanager
def _stores(
    sql: str | None,
    sql_timeout: str,
    redis: str | None = None,
    prefix: str | None = None,
    *,
    logs_risks: bool = False,
) -> Iterator[tuple["SqlStore", "RedisStore | None"]]:
    """With the outbox's log on standard error, and a store's failure as a one-line error."""
    from otel_gap.outbox import OutboxError, redis_store, sql_store
    from otel_gap.outbox.failures import log

    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    timeout, prefix = _seconds("--sql-timeout", sql_timeout, "1ms"), prefix or redis_store.DEFAULT_PREFIX
    try:
        yield (
            sql_store.SqlStore(sql or sql_store.DEFAULT_URL, timeout=timeout),
            redis_store.RedisStore(redis, prefix=prefix, logs_risks=logs_risks) if redis else None,
        )
    except OutboxError as error:
        raise InputError(str(error)) from None


def _kafka(servers: str, options: str) -> "KafkaSettings":
    from otel_gap.outbox.producer import KafkaSettings

    try:
        parsed = json.loads(options)
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):  # not quoted, since it may hold a password
        raise InputError('--kafka-options is a JSON object, such as {"security_protocol": "SSL"}')
    return KafkaSettings(servers, parsed)


def _seconds(option: str, text: str, least: str) -> float:
    try:
        seconds = parse_duration(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    if seconds < parse_duration(least):
        raise InputError(f"{option} must be at least {least}")
    return seconds


def _no_table(store: "SqlStore") -> str:
    return f"{store.database.name} has no outbox table: check --sql, or start the relay, which creates it"


@command.command()
def relay(
    kafka: Annotated[str, _KAFKA],
    sql: Sql = None,
    sql_timeout: SqlTimeout = _SQL_TIMEOUT,
    redis: Redis = None,
    redis_prefix: RedisPrefix = None,
    kafka_options: KafkaOptions = "{}",
    max_retries: Annotated[
        int, typer.Option(min=1, max=1_000_000, metavar="N", help="Attempts before a dead letter.")
    ] = _MAX_RETRIES,
    backoff: Annotated[
        str, typer.Option(metavar="DURATION", help="The wait after the first retry; it doubles, up to 1h.")
    ] = _BACKOFF,
    lease: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a batch is this copy's alone.")
    ] = _LEASE,
    interval: Annotated[str, typer.Option(metavar="DURATION", help="The pause when nothing is due.")] = "1s",
    once: Annotated[bool, typer.Option("--once", help="Do what is due now, and exit.")] = False,
) -> None:
    """Move overdue messages from Redis to SQL, and send them again. Any number of copies may run."""
    from otel_gap.outbox.failures import log
    from otel_gap.outbox.relay import Relay, start_metric_export, summary
    from otel_gap.outbox.resender import Resender
    from otel_gap.outbox.status import export_gauges

    settings = _kafka(kafka, kafka_options)
    first_wait, pause = _seconds("--backoff", backoff, "1ms"), _seconds("--interval", interval, "1ms")
    held = _seconds("--lease", lease, "1s")
    with _stores(sql, sql_timeout, redis, redis_prefix, logs_risks=True) as (sql_store, redis_store):
        start_metric_export()
        export_gauges(redis_store, sql_store)
        resender = Resender(sql_store, settings, max_retries=max_retries, backoff=first_wait, lease=held)
        with closing(resender):
            service = Relay(redis_store, sql_store, resender, lease=held)
            if once:
                write_result(f"{summary(service.run_once()) or 'nothing is due'}\n")
                return
            first = redis_store.connection.name if redis_store else "no Redis"
            log.info(
                "relaying to %s from %s and %s", ",".join(settings.servers), sql_store.database.name, first
            )
            service.run(pause)


@command.command()
def status(
    sql: Sql = None,
    sql_timeout: SqlTimeout = _SQL_TIMEOUT,
    redis: Redis = None,
    redis_prefix: RedisPrefix = None,
    output_format: Annotated[
        StatusFormat, typer.Option("--format", help="How to print it.")
    ] = StatusFormat.TEXT,
) -> None:
    """Show the backlog, the age of its oldest message, and the dead letters."""
    from otel_gap.outbox.status import as_text, measure

    with _stores(sql, sql_timeout, redis, redis_prefix) as (sql_store, redis_store):
        has_table = sql_store.database.has_table()
        if not (has_table or redis_store):
            raise InputError(_no_table(sql_store))
        found = measure(redis_store, sql_store if has_table else None)
        if found.failures:
            raise InputError("; ".join(found.failures))
        dead = sql_store.dead_letters(_DEAD_LETTERS_SHOWN) if has_table else []
        warnings = (redis_store.connection.risks() if redis_store else []) + (
            [] if has_table else [_no_table(sql_store)]
        )
    warn(warnings)
    if output_format is StatusFormat.TEXT:
        write_result("".join(f"{printable(line)}\n" for line in as_text(found, dead)))
        return
    document = {
        "schema": 1,
        "backlog": sum(found.backlog.values()),
        "backlog_by_store": {store: found.backlog.get(store) for store in ("redis", "sql")},
        "oldest_age_s": round(found.oldest_age or 0.0, 3),
        "dead_letters": found.dead_letters,
        "oldest_dead_letters": [asdict(letter) for letter in dead],
        "warnings": warnings,
    }
    write_result(json.dumps(document, indent=2) + "\n")


@command.command()
def replay(
    sql: Sql = None,
    sql_timeout: SqlTimeout = _SQL_TIMEOUT,
    kafka: Annotated[str | None, _KAFKA] = None,
    kafka_options: KafkaOptions = "{}",
    ids: Annotated[
        list[str] | None, typer.Option("--id", metavar="ID", help="Only this one; may be repeated.")
    ] = None,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="Only those of this topic.")] = None,
) -> None:
    """Send dead letters again, with a full set of retries. Without --kafka, the relay sends them."""
    from otel_gap.outbox.relay import summary
    from otel_gap.outbox.resender import Resender

    settings = _kafka(kafka, kafka_options) if kafka else None
    requeued, counts, stop = 0, Counter[str](), threading.Event()
    with _stores(sql, sql_timeout) as (store, _):
        if not store.database.has_table():
            raise InputError(_no_table(store))
        resender = settings and Resender(
            store, settings, max_retries=1, backoff=parse_duration(_BACKOFF), lease=parse_duration(_LEASE)
        )
        for batch in store.requeue_dead(ids=ids or (), topic=topic):
            requeued += len(batch)
            # After a failure the rest is left to the relay, rather than wait for Kafka batch by batch.
            if resender:
                for done in resender.resend_due(stop, among=batch):
                    counts += done
                    if counts["failed"]:
                        stop.set()
        if resender:
            resender.close()
    if not requeued and (ids or topic):
        raise InputError("no dead letter matches: `otel-gap outbox status` lists the oldest")
    if waiting := requeued - counts["sent"] - counts["dead"]:
        counts["due"] = waiting
    write_result(f"{summary(counts) or 'no dead letters'}\n")
