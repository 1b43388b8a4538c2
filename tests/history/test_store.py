"""The stored history gives what the analysis of the same traces would."""

import gzip
import json
import random
import sqlite3
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path

import pytest

from otel_gap.analysis.findings import Finding
from otel_gap.errors import InputError
from otel_gap.history import levels, summary, writer
from otel_gap.history.queries import Query, TraceState
from otel_gap.report.json import render_json
from otel_gap.report.waterfall.tree import build_trace
from tests.analysis.builders import result_of, server, span, table, trace, waiting_request
from tests.history.stores import at, opened, shop_traffic, stall
from tests.support import eventually

SAMPLE = Path(__file__).parents[1] / "data" / "store-version-1.db.gz"
WITHIN_A_BAND = ("p50_ms", "p99_ms", "p50_without_ms", "p99_without_ms")


@pytest.fixture
def store(tmp_path):
    with opened(tmp_path / "gaps.db") as store:
        yield store


def assert_alike(stored, exact, key=""):
    if isinstance(exact, dict):
        assert stored.keys() == exact.keys()
        for name in exact.keys() - {"typical", "slow"}:
            assert_alike(stored[name], exact[name], name)
    elif isinstance(exact, list):
        assert len(stored) == len(exact), key
        for pair in zip(stored, exact, strict=True):
            assert_alike(*pair, key)
    elif isinstance(exact, float):
        assert stored == pytest.approx(exact, abs=0.03, rel=0.09 if key in WITHIN_A_BAND else 0), key
    else:
        assert stored == exact, key


def test_hours_of_traffic_give_the_report_of_their_export_before_and_after_each_roll_up(store):
    everything = []
    for minute in (0, 1, 12, 75):
        everything += (traces := shop_traffic(minute, seed=minute))
        store.receive(*traces)
        store.wait(61)
    exact = result_of(*everything)
    assert [bool(finding.traits) for finding in exact.findings] == [True, False, False]
    assert exact.suspects
    for seconds in (0, 700, 3700, 22_000):
        store.wait(seconds)
        overview = store.overview()
        stored = overview.result
        assert_alike(*(json.loads(render_json(replace(r, gaps=stored.gaps))) for r in (stored, exact)))
        assert overview.courses.sum(1) == pytest.approx([finding.total_ms for finding in exact.findings])
        assert overview.ids == store.history.latest.overview(Query()).ids
    orders = stored.endpoints[0]
    assert (orders.typical.breakdown.get("kafka-wait"), next(iter(orders.slow.breakdown))) == (
        None,
        "kafka-wait",
    )
    assert sum(orders.slow.breakdown.values()) == pytest.approx(orders.slow.mean_ms)
    assert set(json.loads(render_json(stored))["findings"][0]) == {field.name for field in fields(Finding)}


def test_every_range_counts_each_gap_once_whatever_has_been_rolled_up(store):
    rng, minutes = random.Random(1), []
    for _ in range(16):
        store.wait(rng.choice([1, 70, 700, 25_000]))
        now = int(store.now - store.written) // 60
        minutes += (some := [now, now, now - rng.choice([1, 30, 2000])])
        store.receive(*(waiting_request(200, at=at(minute) + 5) for minute in some))
        edges = [rng.choice(minutes) + rng.choice([-2000, -1, 0, 1, 400]) for _ in range(2)]
        for first, stop in [(min(edges), max(edges) + 1), (-9999, 9999)]:
            assert sum(store.counts(first, stop)) == sum(first <= minute < stop for minute in minutes)
    with closing(sqlite3.connect(store.history._database.name)) as database:
        assert database.execute("SELECT count(DISTINCT level) FROM otel_gap_summaries").fetchone() == (6,)


def test_a_range_has_only_its_own_calls_and_the_course_has_each_gap_at_its_time(store):
    store.receive(*(waiting_request(200 + minute, at=at(minute)) for minute in (0, 100, 101)))
    overview = store.overview(90, 110)
    (finding,), (endpoint,) = overview.result.findings, overview.result.endpoints
    assert (finding.count, finding.calls, endpoint.calls, finding.max_ms) == (2, 2, 2, 301)
    assert overview.courses[0, -2:].tolist() == [300, 301]
    assert overview.course_edges[-1] == overview.held[1]
    assert store.counts(1, 100) == store.counts(200, 300) == []


def test_names_are_matched_to_the_letter_and_stay_whole(store):
    names = ["shop", "shop*", 'it\'s "odd" % \N{BICYCLE}']
    store.receive(*(waiting_request(200, service=n, environment=e) for n in names for e in ("a", None)))
    store.receive(waiting_request(200, service="nul\0\x1f", name="GET \x1f"))
    for name in names:
        assert store.counts(service=name) == [1, 1]
        assert store.counts(service=name, environment="a") == [1]
    assert store.counts(service="nul\0\x1f") == [1]
    assert len(store.overview(service="shop").services) == 7


def test_the_worst_and_typical_traces_and_stalls_outlive_the_receiver(tmp_path):
    healthy = trace(server("GET /", 0, 5))
    with opened(tmp_path / "gaps.db") as store:
        store.receive(*(waiting_request(200 + n, at=at(0)) for n in range(1500)), healthy, stall(0, 30, 9))
        store.receive(stall(0, 600, 4))
        assert store.history.trace(healthy[0]["trace_id"]).state == TraceState.NO_GAP
    with opened(tmp_path / "gaps.db") as store:
        overview = store.overview()
        (finding,) = overview.result.findings
        for trace_id, ms in [(finding.examples[0], 1699), (finding.typical, 949)]:
            assert store.history.trace(trace_id).gaps["duration_ms"].to_pylist() == [ms]
            drawn = build_trace(trace_id, *store.history.traces([trace_id], overview.ids))
            assert [node.finding for node in drawn.nodes] == [None, None, 0]
        shortest = f"{int(finding.examples[0], 16) - 3 * 1499:032x}"
        for trace_id in (healthy[0]["trace_id"], shortest):
            assert store.history.trace(trace_id).state == TraceState.NOT_KEPT
        assert [(s.blocked, s.duration_ms) for s in store.overview(0, 1).result.stalls] == [(9, 600_000)]
        assert [len(store.overview(m, m + 1).result.stalls) for m in (5, 11)] == [1, 0]


def test_a_trace_is_cleared_only_if_it_was_judged_whole(store):
    root, child = trace(server("GET /", 0, 4000, span("step", 0, 5)))
    store.pipeline._holding.add(table([child]).to_batches()[0], now=0)
    assert store.history.trace(root["trace_id"]).state == TraceState.WAITING
    store.pipeline.sweep()
    store.receive([root])
    assert store.history.trace(root["trace_id"]).state == TraceState.INCOMPLETE


def test_a_cliff_across_many_sweeps_is_stored_once(store):
    for second in range(0, 300, 30):
        names = ["steady", "falls"] if second < 150 else ["steady"]
        moments = range(second * 1000, (second + 30) * 1000, 200)
        store.receive(*(trace(server(name, 0, 5), at=at(0) + ms) for name in names for ms in moments))
        store.wait(30)
    assert [(cliff.span, cliff.after_per_min) for cliff in store.overview().result.cliffs] == [("falls", 0)]


@pytest.mark.parametrize("keep", [30, 3600, 7 * 86400])
def test_keep_deletes_everything_within_a_seventh_more(tmp_path, keep):
    with opened(tmp_path / "gaps.db", keep) as store:
        store.receive(*shop_traffic(0, seed=1), stall(0, 30, 2))
        store.wait(keep - 1)
        assert len(store.counts()) == 3
        store.wait(keep / 7 + 1)
        assert (store.counts(), store.overview().held) == ([], None)
    with closing(sqlite3.connect(tmp_path / "gaps.db")) as database:
        for name in ("summaries", "events", "traces"):
            assert database.execute(f"SELECT count(*) FROM otel_gap_{name}").fetchone() == (0,)


def test_a_write_that_is_repeated_after_its_roll_up_counts_once(store, monkeypatch):
    writes = []
    monkeypatch.setattr(
        writer, "_Write", lambda *a, real=writer._Write: writes.append(real(*a)) or writes[-1]
    )
    store.receive(waiting_request(200))
    store.wait(700)
    store.history.writer._waiting.append(writes[0])
    store.receive(waiting_request(200))
    assert store.counts() == [2]


def test_two_receivers_that_roll_up_at_once_count_once(store, monkeypatch):
    store.receive(waiting_request(200))
    real, database = levels.summary_rows, store.history._database

    def overtaken(*arguments):
        monkeypatch.setattr(levels, "summary_rows", real)
        assert levels.roll_up(database, store.keep, store.now + 70)
        return real(*arguments)

    monkeypatch.setattr(levels, "summary_rows", overtaken)
    assert levels.roll_up(database, store.keep, store.now + 70)
    assert store.counts() == [1]


def test_what_is_trimmed_or_damaged_is_said(store, monkeypatch):
    store.receive(waiting_request(900, name="lost"))
    with closing(sqlite3.connect(store.history._database.name)) as database, database:
        database.execute("UPDATE otel_gap_summaries SET data = substr(data, 1, 900)")
    monkeypatch.setattr(summary, "MAX_ROWS", 40)
    store.receive(*shop_traffic(0, seed=1))
    damaged, trimmed = store.overview().result.warnings
    assert ("damaged" in damaged, "left out" in trimmed) == (True, True)


def test_a_store_of_version_1_opens_whole_and_a_newer_one_is_refused(tmp_path):
    """The sample holds `shop_traffic` of minutes 0 and 75, with those seeds, and one stall."""
    path = tmp_path / "gaps.db"
    path.write_bytes(gzip.decompress(SAMPLE.read_bytes()))
    with opened(path) as store:
        result = store.overview().result
        assert [(f.cause, f.count, f.calls) for f in result.findings] == [
            ("kafka-wait", 10, 80),
            ("transit", 20, 80),
            ("lock", 16, 80),
        ]
        assert (result.findings[2].code.line, result.findings[0].traits[0].value) == (7, "pod-1")
        assert (len(result.endpoints), result.stalls[0].blocked, result.warnings) == (4, 9, [])
        assert len(store.history.trace(result.findings[0].examples[0]).spans) == 2
        store.receive(*shop_traffic(76, seed=2))
        assert store.counts() == [15, 30, 24]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE otel_gap_version SET version = 99")
    with pytest.raises(InputError, match="schema version 99"), opened(path):
        pass


def test_while_the_store_fails_the_oldest_writes_are_dropped_and_that_is_said(store, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_WAITING_BYTES", 1)
    with monkeypatch.context() as patch:
        patch.setattr(store.history.writer, "_write_waiting", lambda: 1 / 0)
        for wait_ms in (200, 300, 400, 500):
            assert not store.receive(waiting_request(wait_ms))
        assert "the store failed with ZeroDivisionError" in store.history.writer.fault
    eventually(lambda: not store.history.writer.fault, "the store to work again")
    result = store.overview().result
    assert [(finding.count, finding.total_ms) for finding in result.findings] == [(2, 700)]
    assert store.history.writer.dropped_spans == 4 and "4 spans" in " ".join(result.warnings)
