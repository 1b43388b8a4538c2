"""The metrics that rules and the dashboard read."""

from otel_gap import conventions
from otel_gap.alerts.promql import Match, Metric, SeriesSelector, equals
from otel_gap.conventions import CAUSE, ERROR_TYPE, OUTBOX_STORE, Cause

GAPS = SeriesSelector(Metric(conventions.GAP_DURATION, "_seconds"))
OPERATIONS = SeriesSelector(Metric(conventions.OPERATION_DURATION, "_seconds"))
DELIVERIES = SeriesSelector(Metric(conventions.DELIVERY_DURATION, "_seconds"))
STALL_AGE = SeriesSelector(Metric(conventions.STALL_AGE, "_seconds"))
STALL_THREADS = SeriesSelector(Metric(conventions.STALL_THREADS))
ALSO_FROM_SERVE = (GAPS.metric, OPERATIONS.metric)

# A message's time in the broker is a gap, but nobody's hidden time.
HIDDEN = GAPS.where(Match(CAUSE, "!=", Cause.BROKER_QUEUE.value, Cause.KAFKA_WAIT.value))
HANDOFFS = GAPS.where(equals(CAUSE, Cause.BROKER_QUEUE.value))
FAILED_DELIVERIES = DELIVERIES.count().where(Match(ERROR_TYPE, "!=", "", "KafkaTimeoutError"))

OUTBOX_BACKLOG = SeriesSelector(Metric(conventions.OUTBOX_BACKLOG))
OUTBOX_OLDEST_AGE = SeriesSelector(Metric(conventions.OUTBOX_OLDEST_AGE, "_seconds"))
OUTBOX_DEAD_LETTERS = SeriesSelector(Metric(conventions.OUTBOX_DEAD_LETTERS))
OUTBOX_RETRIES = SeriesSelector(Metric(conventions.OUTBOX_RETRIES, "_total"))
OUTBOX_SETTLED = SeriesSelector(Metric(conventions.OUTBOX_SETTLED, "_total"))
IN_REDIS, IN_SQL = equals(OUTBOX_STORE, "redis"), equals(OUTBOX_STORE, "sql")
