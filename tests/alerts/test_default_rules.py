"""The default rules, evaluated by promtool on series as they really arrive."""

import pytest

from otel_gap.alerts import write_alerts
from tests.alerts.exports import SITE, assert_firing, histogram, series_of, traffic

pytestmark = pytest.mark.slow
TOPIC = 'job="shop", messaging_destination_name="orders"'
SERVE = 'job="shop", otel_gap_source="serve"'
KMINION = "kminion_kafka_consumer_group_topic"


@pytest.fixture(scope="module")
def rules(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    write_alerts(None, folder)
    return folder


@pytest.mark.parametrize("le", ["{:g}".format, str], ids=["le=3", "le=3.0"])
def test_the_very_first_slow_call_of_a_new_series_fires_and_later_clears(rules, le):
    requests = traffic(45, 60, lambda minute, number: 4000 * ((minute, number) == (5, 0)))
    assert_firing(rules, series_of(requests, 45, le=le), {5: [], 6: ["SlowCall"], 35: ["SlowCall"], 37: []})


def test_a_later_slow_call_fires_too(rules):
    requests = traffic(80, 60, lambda minute, number: 4000 * (minute in (1, 70) and number == 0))
    assert_firing(rules, series_of(requests, 80), {70: [], 71: ["SlowCall"]})


def test_failed_scrapes_do_not_make_an_old_slow_call_new_again(rules):
    series = series_of(traffic(90, 10, lambda minute, number: 4000 * ((minute, number) == (1, 0))), 90)
    for name, values in series.items():
        series[name] = " ".join("_" if 40 <= at < 49 else value for at, value in enumerate(values.split()))
    assert_firing(rules, series, {minute: [] for minute in (50, 60, 72, 76, 78, 85)})


def test_a_sustained_wait_burns_the_budget_slowly_then_fast(rules):
    requests = traffic(90, 60, lambda minute, number: 1500 * (60 <= minute < 80 and number % 2 == 0))
    expected = {60: [], 72: ["HiddenTimeSlowBurn"], 79: ["HiddenTimeFastBurn"], 88: []}
    assert_firing(rules, series_of(requests, 90), expected)


def test_a_ratio_of_a_few_calls_fires_nothing(rules):
    assert_firing(rules, series_of(traffic(15, 1, lambda minute, number: 1500), 15), {15: []})


def test_a_gap_that_both_the_agent_and_the_receiver_report_counts_once(rules):
    def from_both(requests):
        return series_of(requests, 10) | series_of(requests, 10, f'{SITE}, otel_gap_source="serve"')

    # Added up, three slow calls of twelve would pass the guard of five among twenty.
    assert_firing(rules, from_both(traffic(1, 12, lambda minute, number: 1500 * (number < 3))), {3: []})
    assert_firing(rules, from_both([(70, 4000)]), {3: ["SlowCall"]})


def test_several_receivers_add_up(rules):
    requests, series = traffic(1, 12, lambda minute, number: 1500 * (number < 3)), {}
    for instance in "ab":
        series |= series_of(requests, 10, f'{SITE}, otel_gap_source="serve", instance="{instance}"')
    assert_firing(rules, series, {3: ["HiddenTimeFastBurn"]})


def test_time_in_the_broker_is_no_hidden_time(rules):
    requests = traffic(5, 60, lambda minute, number: 4000)
    assert_firing(rules, series_of(requests, 5, cause="broker-queue"), {5: []})


def test_a_wait_for_a_worker_is_hidden_time(rules):
    series = series_of([(70, 4000)], 5, cause="server-queue")
    assert_firing(rules, series, {3: ["SlowCall server-queue"]}, ["otel_gap_cause"])


def test_one_pause_raises_one_alert_however_many_spans_and_topics_it_stops(rules):
    series = histogram("kafka_delivery", 'job="eu/shop", messaging_destination_name="orders"', [(70, 4)], 40)
    for route in "abc":
        series |= series_of([(70, 4000)], 40, f'job="eu/shop", span_name="GET /{route}"', cause="gc")
        series |= series_of([(130, 4000)], 40, f'{SERVE}, service_namespace="eu", span_name="GET /{route}"')
    assert_firing(rules, series, {2: ["SlowCall"], 4: ["SlowCall"], 30: ["SlowCall"], 35: []})


def test_an_alert_stays_with_its_route_and_hands_over_to_one_that_outlasts_it(rules):
    series = series_of([(70, 4000)], 45, 'job="shop", span_name="GET /z"')
    series |= series_of([(600, 4000), (601, 4000)], 45, 'job="shop", span_name="GET /a"')
    expected = {12: ["SlowCall GET /z"], 31: ["SlowCall GET /z"], 33: ["SlowCall GET /a"]}
    assert_firing(rules, series, expected, ["span_name"])


def test_a_slow_broker_pages_once_and_a_stall_pages_all_the_same(rules):
    requests = traffic(60, 10, lambda minute, number: 4000 * (30 <= minute < 50))
    series = series_of(requests, 60)
    series |= histogram("kafka_delivery", TOPIC, [(at + ms / 1000, ms / 1000) for at, ms in requests], 60)
    series['otel_gap_stall_age_seconds{job="shop", instance="a"}'] = "0x46 40 100 0x12"
    page = ["HiddenTimeFastBurn"]
    assert_firing(rules, series, {31: ["SlowCall"], 37: page, 46: page, 48: [*page, "Stall"], 59: []})


def test_namespaces_and_environments_have_alerts_and_shares_of_their_own(rules):
    slow, healthy = traffic(2, 15, lambda *_: 1500), traffic(2, 600, lambda *_: 0)
    series = {}
    for namespace, environment, requests in (
        ("eu", "staging", slow),
        ("eu", "prod", healthy),
        ("us", "prod", slow),
    ):
        labels = f'service_namespace="{namespace}", deployment_environment_name="{environment}"'
        series |= series_of(requests, 5, f'{SERVE}, {labels}, span_name="GET /"')
    expected = {3: ["HiddenTimeFastBurn eu staging", "HiddenTimeFastBurn us prod"]}
    assert_firing(rules, series, expected, ["service_namespace", "deployment_environment_name"])


def test_the_kafka_mode_alone_is_healthy_and_catches_a_slow_ack_and_a_failure(rules):
    acks = [(second, 4 if second == 40 * 60 + 10 else 0.004) for second in range(0, 50 * 60, 10)]
    series = histogram("kafka_delivery", TOPIC, acks, 50)
    series |= histogram("kafka_delivery", f'{TOPIC}, error_type="KafkaTimeoutError"', [(45 * 60, 0.1)], 50)
    assert_firing(rules, series, {40: [], 41: ["KafkaSlowDelivery"], 45: ["KafkaDeliveryFailed"]})


def test_calls_that_stop_altogether_are_a_cliff_and_a_gentle_fall_is_none(rules):
    assert_firing(rules, series_of(traffic(40, 120, lambda *_: 0), 50), {40: [], 45: ["ThroughputCliff"]})
    halved = traffic(50, 60, lambda *_: 0) + traffic(40, 60, lambda *_: 0)
    assert_firing(rules, series_of(halved, 50), {45: [], 50: []})


def test_a_service_that_goes_silent_is_missed_and_so_are_all_metrics(rules):
    series = series_of(traffic(5, 5, lambda *_: 0), 5)
    assert_firing(rules, series, {10: [], 21: ["MetricsGone"], 45: ["MetricsGone", "NoMetrics"]})


def test_the_sdks_default_buckets_are_pointed_out(rules):
    series = series_of(traffic(10, 5, lambda *_: 0), 10, le=lambda edge: f"{edge * 1000:g}")
    assert_firing(rules, series, {10: ["BucketsMissing"]})


@pytest.mark.parametrize(
    ("lag", "offset", "group_label", "topic_label"),
    [
        ("kafka_consumergroup_lag", "kafka_consumergroup_current_offset", "consumergroup", "topic"),
        (f"{KMINION}_lag", f"{KMINION}_offset_sum", "group_id", "topic_name"),
    ],
    ids=["kafka_exporter", "KMinion"],
)
def test_lag_fires_only_where_consumption_has_stopped(tmp_path, lag, offset, group_label, topic_label):
    write_alerts(None, tmp_path, lag_metric=lag)
    series = series_of(traffic(50, 5, lambda *_: 0), 50)
    for group, later in (("stuck", 0), ("busy", 600)):
        labels = f'{{{group_label}="{group}", {topic_label}="orders"}}'
        series[lag + labels] = "0+0x35 600+600x15"
        series[offset + labels] = f"0+600x35 {21000 + later}+{later}x15"
    assert_firing(tmp_path, series, {35: [], 46: ["ConsumerLag stuck orders"]}, (group_label, topic_label))
