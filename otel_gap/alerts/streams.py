"""The metrics that rules and the dashboard read."""

from otel_gap import conventions
from otel_gap.alerts.promql import Match, Metric, Stream, equals
from otel_gap.conventions import CAUSE, ERROR_TYPE, OUTBOX_STORE, Cause

GAPS = Stream(Metric(conventions.GAP_DURATION, "_seconds"))
OPERATIONS = Stream(Metric(conventions.OPERATION_DURATION, "_seconds"))
DELIVERIES = Stream(Metric(conventions.DELIVERY_DURATION, "_seconds"))
STALL_AGE = Stream(Metric(conventions.STALL_AGE, "_seconds"))
STALL_THREADS = Stream(Metric(conventions.STALL_THREADS))
ALSO_FROM_SERVE = (GAPS.metric, OPERATIONS.metric)

# A message's time in the broker is a gap, but nobody's hidden time.
HIDDEN = GAPS.where(Match(CAUSE, "!=", Cause.BROKER_QUEUE.value, Cause.KAFKA_WAIT.value))
HANDOFFS = GAPS.where(equals(CAUSE, Cause.BROKER_QUEUE.value))
FAILED_DELIVERIES = DELIVERIES.count().where(Match(ERROR_TYPE, "!=", "", "KafkaTimeoutError"))

OUTBOX_BACKLOG = Stream(Metric(conventions.OUTBOX_BACKLOG))
OUTBOX_OLDEST_AGE = Stream(Metric(conventions.OUTBOX_OLDEST_AGE, "_seconds"))
OUTBOX_DEAD_LETTERS = Stream(Metric(conventions.OUTBOX_DEAD_LETTERS))
OUTBOX_RETRIES = Stream(Metric(conventions.OUTBOX_RETRIES, "_total"))
OUTBOX_SETTLED = Stream(Metric(conventions.OUTBOX_SETTLED, "_total"))
IN_REDIS, IN_SQL = equals(OUTBOX_STORE, "redis"), equals(OUTBOX_STORE, "sql")
