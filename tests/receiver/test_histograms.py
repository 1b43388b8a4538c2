from otel_gap.alerts.streams import OPERATIONS
from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.selection import Selection
from otel_gap.receiver.histograms import Histogram
from tests.analysis.builders import server, table, trace
from tests.receiver.running import pipeline_of


def recorded(*rows):
    histogram = Histogram(OPERATIONS.metric, "", by_cause=False)
    for batch in rows:
        requests = (trace(server(name, 0, ns / 1e6, service=service)) for service, name, ns in batch)
        histogram.record(analyze_partition(table(*requests), Selection()).entries)
    return histogram


def counts(histogram):
    samples = histogram.family().samples
    return {(s.labels["job"], s.labels["span_name"]): s.value for s in samples if s.name.endswith("_count")}


def word(number):
    return "".join(chr(ord("g") + int(digit)) for digit in str(number))


def test_a_duration_on_an_edge_is_in_that_bucket():
    samples = recorded([("a", "b", 3 * 10**9)], [("a", "b", 3 * 10**9 + 1)]).family().samples
    buckets = {sample.labels.get("le"): sample.value for sample in samples}
    assert [buckets[edge] for edge in ("2", "3", "5", "+Inf")] == [0, 1, 2, 2]


def test_ids_in_names_make_no_new_series():
    assert counts(recorded([("a", f"GET /users/{n}", 1) for n in range(500)])) == {
        ("a", "GET /users/{id}"): 500
    }


def test_unruly_names_are_folded_and_crowd_out_no_other_service():
    histogram = recorded(
        [("wild", word(n), 1) for n in range(1000)], [("tame", "GET /", 1), ("tame", "x" * 999, 1)]
    )
    series = counts(histogram)
    assert (len(series), series["wild", "other"], series["tame", "GET /"]) == (203, 800, 1)
    assert (sum(series.values()), histogram.folded) == (1002, 801)


def test_services_are_bounded_too():
    series = counts(recorded([(word(n), "GET /", 1) for n in range(1000)]))
    assert (len(series), series["other", "other"]) == (201, 800)


def test_the_gap_metric_keeps_routes_and_environments_apart_and_leaves_streams_out():
    pipeline = pipeline_of()

    def receive(*traces):
        pipeline._holding.add(table(*traces).to_batches()[0], now=0)
        pipeline.sweep()

    def together(route, at):
        request = {"route": route, "language": "nodejs", "environment": "prod"}
        return [trace(server("GET", 0, 500, **request), at=at + n) for n in range(3)]

    receive(trace(server("GET", 0, 5, environment="prod"), at=9250))
    receive(
        *together("/blocked", 0),
        *together("/while-it-ran", 9000),
        trace(server("GET", 0, 500, route="/blocked", namespace="search")),
        trace(server("tv.Shows/Watch", 0, 60_000)),
    )
    labels = ("service_namespace", "deployment_environment_name", "span_name", "otel_gap_cause")
    samples = [sample for family in pipeline.collect() for sample in family.samples]
    assert {
        tuple(map(sample.labels.get, labels)): sample.value
        for sample in samples
        if sample.name == "otel_gap_gap_duration_seconds_count"
    } == {
        (None, "prod", "GET /blocked", "event-loop"): 3,
        (None, "prod", "GET /while-it-ran", "unknown"): 3,
        ("search", None, "GET /blocked", "unknown"): 1,
    }
