import gzip
import json
import re
import subprocess
import sys
from collections import Counter

import pandas as pd
import pytest

import otel_gap
import otel_gap.spark
from otel_gap.alerts import write_alerts
from otel_gap.sources.formats import parquet
from tests.analysis.builders import (
    EPOCH_NS,
    client,
    consumer,
    evidence,
    send,
    server,
    span,
    table,
    trace,
    waiting_request,
)
from tests.recordings import jvm
from tests.sources import exports as x
from tests.spark.conftest import tasks_run
from tests.support import ROOT

pytestmark = pytest.mark.slow
# Only the findings' examples come to the driver, so its page cannot vouch for a trace with no gap.
HEALTHY_TRACES = re.compile(r'"others":\[[^\]]*\]|"has_every_trace":\w+')


def gaps_as_local(analysis):
    order = ["duration_ms", "start_ns", "trace_id", "span_id"]
    gaps = analysis.gaps.toArrow().to_pandas().sort_values(order, ascending=[False, True, True, True])
    types = dict.fromkeys(("code_line", "end_ns", "pieces", "repeats"), "Int64")
    types |= {name: "boolean" for name, kind in analysis.gaps.dtypes if kind == "boolean"}
    return gaps.astype(types).reset_index(drop=True)


def assert_same(distributed, local):
    pd.testing.assert_frame_equal(gaps_as_local(distributed), local.gaps, check_exact=True)
    for name in ("findings", "endpoints", "suspects", "pauses", "cliffs", "stalls"):
        pd.testing.assert_frame_equal(getattr(distributed, name), getattr(local, name), rtol=1e-12, obj=name)


def saved(path, traces):
    parquet.write(table(*traces).to_batches(), path)
    return path


@pytest.mark.timeout(900)
def test_a_million_spans_give_the_local_gaps_and_findings(spark, tmp_path):
    export = tmp_path / "traces.jsonl"
    subprocess.run([sys.executable, ROOT / "benchmarks" / "make_traces.py", "1000000", export], check=True)
    before = tasks_run(spark)
    distributed, local = otel_gap.spark.analyze(export, sample=10_000), otel_gap.analyze(export)
    export.unlink()

    assert [count > before[executor] for executor, count in tasks_run(spark).items()] == [True, True]
    assert len(local.gaps) > 1000
    assert_same(distributed, local)
    assert str(distributed) == str(local)

    report = json.loads(distributed.report("json"))
    assert report["spans"] >= 1_000_000
    stride = int(re.search(r"rest on 1 in (\d+)", distributed.warnings[0])[1])
    assert stride > 10
    sampled = Counter(gap["finding"] for gap in report["gaps"])
    assert all(abs(sampled[row] - count / stride) < 1 for row, count in local.findings["count"].items())
    first = local.findings.head(120)
    assert set(distributed.spans.trace_id) == {*first.examples.explode(), *first.typical}
    page = distributed.report("html")
    assert all(examples[0] in page for examples in local.findings.examples[:5])
    worst = local.findings.examples[0][0]
    assert distributed.plot_trace(worst).to_dict() == local.plot_trace(worst).to_dict()
    # The same sites get rules. Of which kinds depends on the counts, which a sample has fewer of.
    ours, theirs = (
        set(re.findall(r"(?:Burn|SlowCall)_(\w+)", " ".join(write_alerts(each, tmp_path, force=True).fired)))
        for each in (distributed, local)
    )
    assert ours == theirs


def varied_traces():
    """Everything that is known only once several traces have met."""
    short = "00f067aa0ba902b7"
    stall = {"otel_gap.stall.kind": "deadlock", "otel_gap.stall.blocked": "3"}
    for number in range(40):
        slow = number % 4 == 0
        wait = 900 + number if slow else 1
        yield waiting_request(wait, at=number * 3000, name=f"POST /orders/{number}", instance=f"pod-{slow}")
        yield trace(server("GET /paused", 0, 500, service="jvm"), at=50_000 + number % 2 * 9000)
        yield trace(send(0, 1, span_id="a"), at=number * 3000, trace_id=f"{number + 1:x}".rjust(32, "f"))
        link = {"trace_id": f"{number + 1:x}".rjust(32, "f"), "span_id": "a"}
        yield trace(consumer("process", 300, 301, links=[link], service="mail"), at=number * 3000)
    for number in range(1200):
        yield trace(server("index", 0, 5, service="search"), at=number * 50)
    for line in ("7", "12"):
        code = {"code.file.path": "app.py", "code.line.number": line}
        yield trace(server("GET /sleepy", 0, 300, evidence("sleep", 0, 300, code)), at=int(line) * 1000)
    for number in range(4):
        yield trace(server("GET", 0, 500, service="node", language="nodejs", route="/posts"), at=number)
        queries = (client("SELECT", 40 * n, 40 * n + 1, peer_system="mysql") for n in range(9))
        yield trace(server("GET /list", 0, 400 + 90 * number, *queries, environment=f"zone-{number % 2}"))
    yield trace(server("POST /java", 0, 900, send(0, 890, scope="io.opentelemetry.kafka-clients-0.11")))
    yield trace(server("GET /proxied", 800, 810, queue_header=f"t={EPOCH_NS // 1000}"))
    yield trace(server("tv.Shows/Watch", 0, 60_000))
    yield trace(client("GET", 0, 400, server("GET /skewed", 900, 910, service="far")))
    yield trace(span("stall", 0, 9, scope="otel_gap", details=stall))
    yield trace(span("deliver orders", 0, 9, scope="otel_gap", details={"error.type": "Timeout"}))
    yield trace(server("GET /old", 0, 700, span_id="root"), trace_id=short)
    yield trace(client("SELECT", 600, 700, parent_id="root"), trace_id=short.zfill(32))


def test_what_spans_several_traces_is_as_local_in_every_report(spark, tmp_path):
    export = saved(tmp_path / "spans", varied_traces())
    earlier = saved(tmp_path / "earlier", [waiting_request(200), waiting_request(300, name="GET /gone")])
    options = {"baseline": earlier, "min_gap": "150ms", "ignore": "peer=far"}
    distributed, local = otel_gap.spark.analyze(export, **options), otel_gap.analyze(export, **options)

    report = json.loads(local.report("json"))
    assert all(report[key] for key in ("pauses", "cliffs", "stalls", "deliveries", "warnings", "ignored"))
    assert {"broker-queue", "sleep", "event-loop"} <= set(local.findings.cause)
    assert {"scattered", "inside", "queued"} <= set(local.findings.position)
    assert {"new", "gone"} <= set(local.findings.change)
    assert any(local.findings.traits)
    assert_same(distributed, local)
    for form in ("text", "json", "csv", "html"):
        assert HEALTHY_TRACES.sub("", distributed.report(form)) == HEALTHY_TRACES.sub(
            "", local.report(form)
        ), form
    assert '"has_every_trace":false' in distributed.report("html")
    ours, theirs = (write_alerts(each, tmp_path / str(id(each))) for each in (distributed, local))
    assert [file.read_text() for file in ours.files] == [file.read_text() for file in theirs.files]
    assert distributed.plot_trace().to_dict()
    with pytest.raises(otel_gap.InputError, match="not among the examples"):
        distributed.plot_trace("f" * 31 + "e0")


def test_a_dataframe_and_a_torn_file_share_a_trace(spark, tmp_path):
    (tmp_path / "rows.csv").write_bytes(x.clickhouse(x.STEPS[:2]).replace(b"ServiceName", b"app.name"))
    (tmp_path / "day" / "hour").mkdir(parents=True)
    (tmp_path / "day" / "hour" / "a.gz").write_bytes(gzip.compress(x.lines(x.STEPS[2:]) + x.lines()[:50]))
    rows = spark.read.csv(str(tmp_path / "rows.csv"), header=True, escape='"')
    analysis = otel_gap.spark.analyze([rows, tmp_path / "day"], columns={"service": "app.name"})
    assert list(gaps_as_local(analysis)[["span", "cause", "duration_ms"]].itertuples(index=False)) == x.GAPS
    (warning,) = analysis.warnings
    assert "a.gz: skipped 1 bad record" in warning


def test_no_gap_is_an_empty_result_and_nothing_stays_cached(spark, tmp_path):
    spark.catalog.clearCache()
    analysis = otel_gap.spark.analyze(saved(tmp_path / "spans", [waiting_request(1)]))
    assert (analysis.gaps.count(), len(analysis.findings), len(analysis.endpoints)) == (0, 0, 1)
    assert "No gaps" in str(analysis)
    analysis.gaps.unpersist()
    assert spark._jsparkSession.sharedState().cacheManager().isEmpty()


def test_bad_input_is_named_with_the_reason(spark, tmp_path):
    (tmp_path / "notes").write_text("hello\n")
    (tmp_path / "rows").write_text("trace_id,span_id,parent_id,start,duration\na,b,,1750000000000,250\n")
    for source, reason in [
        (tmp_path / "absent", "absent: .*does not exist"),
        (tmp_path / "notes", "notes: it holds no span"),
        (jvm.stored(17)[1], "it holds a flight recording"),
        (spark.range(1), "DataFrame: no column gives the trace_id"),
        (spark.read.csv(str(tmp_path / "rows"), header=True), "unit of duration .* is ambiguous"),
        (pd.DataFrame(), "neither a Spark DataFrame nor a path"),
    ]:
        with pytest.raises(otel_gap.InputError, match=reason):
            otel_gap.spark.analyze(source)
