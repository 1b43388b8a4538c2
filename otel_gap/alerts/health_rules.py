"""Rules on deliveries, stalls, throughput, lag, the outbox, and the metrics themselves."""

from collections.abc import Iterator
from math import floor, log10

from otel_gap.alerts import streams
from otel_gap.alerts.conditions import (
    MIN_CALLS,
    MIN_HITS,
    NOW_MINUTES,
    Above,
    Absent,
    Events,
    Happened,
    Lacking,
    LagRises,
    RateFalls,
    Share,
)
from otel_gap.alerts.model import Rule, Value
from otel_gap.alerts.observed import ExportFacts
from otel_gap.alerts.promql import CLASSIC_METRIC, SERVICE, SERVICE_KEY, Metric, SeriesSelector
from otel_gap.analysis.advice import advise
from otel_gap.conventions import DESTINATION, ERROR_TYPE, SPAN_NAME, Cause
from otel_gap.errors import InputError

_SERVICE = Value(SERVICE)
_CLIFF_SHARE, _CLIFF_RATE, _CLIFF_FLAT = 0.2, 0.2, 2.0
_OFFSET_METRICS = {
    "kafka_consumergroup_lag": "kafka_consumergroup_current_offset",
    "kafka_consumergroup_group_lag": "kafka_consumergroup_group_offset",
    "kminion_kafka_consumer_group_topic_lag": "kminion_kafka_consumer_group_topic_offset_sum",
    "kminion_kafka_consumer_group_topic_partition_lag": "kminion_kafka_consumer_group_topic_offset_sum",
}
_STUCK = "Run `otel-gap threads --pid PID` on one of its processes to see who blocks whom."


def health_rules(observed: ExportFacts | None) -> Iterator[Rule]:
    yield Rule(
        name="OtelGapKafkaManySlowDeliveries",
        is_symptom=True,
        condition=Share(
            Events(streams.DELIVERIES, 1.0),
            streams.DELIVERIES.count(),
            (*SERVICE_KEY, DESTINATION),
            (10,),
            0.05,
        ),
        hold_minutes=5,
        severity="critical",
        summary=("More than 5% of records from ", _SERVICE, " to ", Value(DESTINATION), " take over 1 s."),
        cause=Cause.KAFKA_WAIT.value,
        advice=advise(Cause.KAFKA_WAIT),
        origin="Default: a healthy broker acknowledges in milliseconds, and 1 s is a bucket edge. "
        f"It needs {MIN_HITS} slow records among at least {MIN_CALLS}.",
        runbook="slow-kafka-delivery",
        fires_on="5% over 1 s, 10m",
    )
    yield Rule(
        name="OtelGapKafkaDeliveryFailed",
        is_symptom=True,
        always_fires=True,
        condition=Happened(Events(streams.FAILED_DELIVERIES), (*SERVICE_KEY, DESTINATION, ERROR_TYPE), 10),
        severity="critical",
        summary=("A record from ", _SERVICE, " to ", Value(DESTINATION), " was not delivered."),
        cause=(Value(ERROR_TYPE),),
        advice="The client has given up on it. Find the `deliver` or `wait` span with error status, and "
        "check that the application sends such records again.",
        origin="Default: one lost record is too many.",
        runbook="failed-kafka-delivery",
        fires_on="one failed delivery",
        fired=observed.failed_deliveries if observed else None,
    )
    yield Rule(
        name="OtelGapStall",
        is_symptom=True,
        always_fires=True,
        condition=Above(streams.STALL_AGE, (*SERVICE_KEY, "instance"), 0),
        severity="critical",
        summary=(_SERVICE, " is stalled right now (instance ", Value("instance"), ")."),
        advice="Read the `stall` span or the process's log before you restart it: they name the root thread, "
        "the chain and the cure.",
        origin="The agent's --gap_stall_after: the gauge is zero until then.",
        runbook="stall",
        fires_on="a stall, while it lasts",
        fired=observed.stalls if observed else None,
    )
    yield _cliff(observed)
    yield from _missing()


def _cliff(observed: ExportFacts | None) -> Rule:
    falls = observed.falls if observed else ()
    share = max([_CLIFF_SHARE, *(min(0.5, round(2 * fall.after / fall.before, 2)) for fall in falls)])
    rate = min([_CLIFF_RATE, *(10.0 ** floor(log10(fall.before / 2)) for fall in falls if fall.before < 0.4)])
    learnt = (share, rate) != (_CLIFF_SHARE, _CLIFF_RATE)
    fired = sum(
        # A fall shorter than the window is averaged with the calls before it.
        fall.before - (fall.before - fall.after) * min(1, fall.seconds / (60 * NOW_MINUTES))
        < share * fall.before
        for fall in falls
    )
    return Rule(
        name="OtelGapThroughputCliff",
        is_symptom=True,
        condition=RateFalls(streams.OPERATIONS, (*SERVICE_KEY, SPAN_NAME), share, rate, _CLIFF_FLAT),
        severity="critical",
        summary=(
            "The rate of ",
            Value(SPAN_NAME),
            " in ",
            _SERVICE,
            " has collapsed while its latency is flat.",
        ),
        advice=f"Stuck calls never finish, so none is measured. Check that its input still comes. {_STUCK}",
        origin=f"{'Widened for the cliffs of the export' if learnt else 'Default'}: under {share:.0%} of "
        f"the half hour before, which had at least {rate:g} calls a second, "
        "with the mean latency at most doubled.",
        runbook="throughput-cliff",
        fires_on=f"rate under {share:.0%} of before",
        fired=fired if observed else None,
    )


def _missing() -> Iterator[Rule]:
    histograms = (streams.OPERATIONS, streams.GAPS, streams.DELIVERIES)
    # Each mode of the agent, and the receiver, exports at least one of these.
    signs = (streams.OPERATIONS.count(), streams.DELIVERIES.count(), streams.STALL_AGE)
    yield Rule(
        name="OtelGapMetricsGone",
        condition=Lacking(signs, 120, signs, 10),
        hold_minutes=5,
        summary=(_SERVICE, " has stopped reporting to otel-gap's metrics, so its alerts cannot fire."),
        advice="Check that it runs, then its metrics exporter, the Collector, and the scrape.",
        origin="Default: ten pushes have been missed, at the SDK's one a minute.",
        runbook="missing-metrics",
        fires_on="a service silent for 15m",
    )
    yield Rule(
        name="OtelGapNoMetrics",
        condition=Absent(signs),
        hold_minutes=30,
        summary="Prometheus has none of otel-gap's metrics, so these rules cannot fire.",
        advice="Search Prometheus for otel_gap and otel_gap.gap. If the names differ from the rules', "
        "generate them again with the right --translation.",
        origin="Default: half an hour leaves time for a deployment.",
        runbook="missing-metrics",
        fires_on="no metric for 30m",
    )
    # A native histogram has the metric's bare name.
    any_form = (*(stream.count() for stream in histograms), *histograms)
    yield Rule(
        name="OtelGapBucketsMissing",
        condition=Lacking(any_form, 5, tuple(stream.bucket(3) for stream in histograms), 5),
        hold_minutes=5,
        summary=("The histograms of ", _SERVICE, " lack the buckets that the rules read."),
        advice="Remove the view that changes their buckets, and keep them classic rather than native.",
        origin="The agent's own buckets have an edge at 3 s.",
        runbook="missing-metrics",
        fires_on="other buckets than ours",
    )


def lag_rule(lag_metric: str, offset_metric: str | None) -> Rule:
    offset_metric = offset_metric or _OFFSET_METRICS.get(lag_metric)
    if not offset_metric:
        raise InputError(f"give --offset-metric too: the committed offset that goes with {lag_metric}")
    for name in (lag_metric, offset_metric):
        if not CLASSIC_METRIC.fullmatch(name.replace(".", "_")):
            raise InputError(f"{name!r} is not a metric's name: give the name alone, without labels")
    lag, offset = (SeriesSelector(Metric(name, translated=False)) for name in (lag_metric, offset_metric))
    return Rule(
        name="OtelGapConsumerLag",
        condition=LagRises(lag, offset, growth=100, share=0.5),
        hold_minutes=5,
        severity="critical",
        summary=("Lag on ", Value("topic"), Value("topic_name"), " rises while its consumption falls."),
        advice=f"The consumer has slowed or stalled; this is no burst of input. {_STUCK}",
        origin="Default: 100 more messages in 5 minutes, at under half of the last half hour's consumption.",
        runbook="consumer-lag",
        fires_on="lag up, consumption halved",
    )


def outbox_rules() -> Iterator[Rule]:
    status = "Run `otel-gap outbox status`."
    yield Rule(
        name="OtelGapOutboxDeadLetters",
        condition=Above(streams.OUTBOX_DEAD_LETTERS, SERVICE_KEY, 0),
        severity="critical",
        summary=("The outbox of ", _SERVICE, " has given up on messages."),
        advice=f"{status} Mend the consumer or the topic, then run `otel-gap outbox replay`.",
        origin="Default: a dead letter stays until somebody acts.",
        runbook="outbox",
        fires_on="one dead letter",
    )
    yield Rule(
        name="OtelGapOutboxOldMessage",
        condition=Above(streams.OUTBOX_OLDEST_AGE, SERVICE_KEY, 900),
        hold_minutes=5,
        severity="critical",
        summary=("A message in the outbox of ", _SERVICE, " is still unconfirmed after 15 minutes."),
        advice=f"{status} Check that the consumer runs and can reach the callback.",
        origin="Default: five times the default due time of 3 minutes.",
        runbook="outbox",
        fires_on="oldest over 15m",
    )
    yield Rule(
        name="OtelGapOutboxBacklog",
        condition=Above(streams.OUTBOX_BACKLOG.where(streams.IN_SQL), SERVICE_KEY, 10_000),
        hold_minutes=15,
        summary=("More than 10,000 messages of ", _SERVICE, " wait in the outbox's SQL table."),
        advice=f"{status} Check Redis and the consumer, and run more copies of the relay.",
        origin="Default: with Redis healthy, the table holds only overdue messages.",
        runbook="outbox",
        fires_on="10,000 in SQL for 15m",
    )
    yield Rule(
        name="OtelGapOutboxRetries",
        condition=Happened(Events(streams.OUTBOX_RETRIES), SERVICE_KEY, 15, times=100),
        summary=("The outbox of ", _SERVICE, " has sent 100 messages again in 15 minutes."),
        advice="First sends are being lost, or confirmed too late. Check the broker and the consumer's lag.",
        origin="Default: a healthy outbox retries next to nothing.",
        runbook="outbox",
        fires_on="100 retries in 15m",
    )
    settled = streams.OUTBOX_SETTLED
    yield Rule(
        name="OtelGapOutboxRedisShare",
        # Without Redis, everything settles in SQL by design.
        condition=Share(
            Events(settled.where(streams.IN_SQL)),
            settled,
            SERVICE_KEY,
            (30,),
            0.1,
            settled.where(streams.IN_REDIS),
        ),
        hold_minutes=5,
        summary=("Under 90% of the confirmations of ", _SERVICE, " settle in Redis."),
        advice="Redis is failing or slow, or confirmations come after the due time.",
        origin=f"Default: a healthy outbox settles 97% or more there. It needs {MIN_CALLS} confirmations.",
        runbook="outbox",
        fires_on="10% settled in SQL, 30m",
    )
    yield Rule(
        name="OtelGapOutboxNoRelay",
        condition=Absent((streams.OUTBOX_DEAD_LETTERS,)),
        hold_minutes=10,
        severity="critical",
        summary="No outbox relay reports, so lost messages may not be sent again.",
        advice="Start `otel-gap outbox relay`, with its metrics exported.",
        origin="Default: ten pushes have been missed, at the SDK's one a minute.",
        runbook="outbox",
        fires_on="no relay for 15m",
    )
