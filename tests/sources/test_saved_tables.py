"""Tables as tools and spreadsheets save them."""

import csv
import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

import otel_gap
from otel_gap.errors import InputError
from otel_gap.sources import streams
from otel_gap.span_table import Kind
from tests.sources import exports as x
from tests.sources.exports import STEPS, spans_of
from tests.sources.vendor_exports import ROWS, elastic_fields, nested

DATA = Path(__file__).parent / "data"
MOMENT = int(datetime(2026, 12, 25, 16, 36, 57, tzinfo=UTC).timestamp()) * 10**9
MS = 10**6


def table(*rows, header="start,duration_ms", delimiter=","):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(["trace_id", "span_id", "parent_id", *header.split(",")])
    writer.writerows(["t", f"s{number}", "", *row] for number, row in enumerate(rows))
    return text.getvalue().encode()


def durations(spans):
    return [(span["end_ns"] - span["start_ns"]) / MS for span in spans]


def gaps(source):
    analysis = otel_gap.analyze(source)
    return list(analysis.gaps[["span", "cause", "duration_ms"]].itertuples(index=False)), analysis.warnings


@pytest.mark.parametrize(
    ("text", "offset_ms"),
    [
        ("2026/12/25 16:36:57", 0),
        ("2026.12.25 16:36:57,518", 518),
        ("2026-12-25 16:36:57.518 +0000 UTC", 518),
        ("2026-12-25T17:36:57.518+01:00[Europe/Paris]", 518),
        ("2026-12-25 17:36:57 CET", 0),
        ("20261225T163657Z", 0),
        ("2026年12月25日 下午4:36:57", 0),
        ("25.12.2026 16:36:57", 0),
        ("25.12.2026", -59_817_000),
        ("25.12.26, 16.36.57", 0),
        ("25/12/2026 16:36", -57_000),
        ("25-12-2026 16:36:57", 0),
        ("12/25/2026, 4:36 PM", -57_000),
        ("12/25/26 4:36:57.518\u202fp.m.", 518),
        ("12/25/2026 12:36:57 AM", -57_600_000),
        ("Dec 25, 2026 @ 16:36:57.518", 518),
        ("December 25th 2026, 16:36:57.518", 518),
        ("December 25, 2026 at 4:36:57 PM UTC", 0),
        ("25-Dec-26 16:36:57", 0),
        ("25/Dec/2026:11:36:57 -0500", 0),
        ("Fri, 25 Dec 2026 16:36:57 GMT", 0),
        ("Fri Dec 25 16:36:57 UTC 2026", 0),
        ("Fri Dec 25 2026 17:36:57 GMT+0100 (Central European Standard Time)", 0),
        ("1,798,216,617,518", 518),
        ("1798216617.518", 518),
        ("46381.6923323843", 518),
        ("1798216617,518", 518),
    ],
)
def test_a_time_is_read_in_each_form(text, offset_ms, saved):
    (span,), warnings = spans_of(saved(table([text, 5])))
    assert (span["start_ns"], warnings) == (MOMENT + offset_ms * MS, [])


@pytest.mark.parametrize(
    "text", ["16:36:57", "36:57.5", "Dec 25 16:36:57", "2026-12-25 16:36:57 XYZ", "31.02.2026"]
)
def test_what_is_not_a_whole_time_is_never_filled_in(text, saved):
    with pytest.raises(InputError, match="is not a time"):
        spans_of(saved(table([text, 5])))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["4,016.5"], [4016.5]),
        (["4.016,5", "4\xa0016,5", "4 016", "4'016.5"], [4016.5, 4016.5, 4016, 4016.5]),
        (["4,016", "15.25"], [4016, 15.25]),
        (["4,016", "1,00,016"], [4016, 100_016]),
        (["4,016", "15,25"], [4.016, 15.25]),
        (["4,016", "0,250"], [4.016, 0.25]),
        (["4.016", "15,25"], [4016, 15.25]),
        (["4.016", "15"], [4.016, 15]),
        (["4.02 s", "4,016.5 ms", "250 µs", "1m30s", "4.0165e3"], [4020, 4016.5, 0.25, 90_000, 4016.5]),
        (["00:00:04.0165000", "0 days 00:01:00.5", "PT4.0165S"], [4016.5, 60_500, 4016.5]),
    ],
)
def test_a_duration_is_read_in_each_form(cells, expected, saved):
    spans, warnings = spans_of(saved(table(*([MOMENT + 1, cell] for cell in cells))))
    assert (durations(spans), warnings) == (expected, [])


@pytest.mark.parametrize(("cell", "delimiter"), [("4,016", ","), ("4.016", ";")])
def test_a_mark_that_no_cell_explains_is_refused(cell, delimiter, saved):
    with pytest.raises(InputError, match="in duration_ms may mark thousands or decimals"):
        spans_of(saved(table([MOMENT, cell], [MOMENT, "15"], delimiter=delimiter)))


@pytest.mark.parametrize(
    ("dates", "first_day", "remark"),
    [
        (["10/9/2025"], "2025-10-09", "took the month first, so 10/9/2025 is 9 October 2025"),
        (["10.9.2025"], "2025-09-10", "took the day first, so 10.9.2025 is 10 September 2025"),
        (["10/9/2025", "11/9/2025"], "2025-09-10", "took the day first"),
        (["10/9/2025", "13/9/2025"], "2025-09-10", None),
        (["9/9/2025"], "2025-09-09", None),
    ],
)
def test_doubt_about_day_and_month_is_settled_by_any_row_or_said(
    dates, first_day, remark, saved, monkeypatch
):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 200)
    spans, warnings = spans_of(saved(table(*([f"{date} 8:53:20.5", 5] for date in dates for _ in range(20)))))
    assert datetime.fromtimestamp(spans[0]["start_ns"] // 10**9, UTC).date().isoformat() == first_day
    assert [remark in warning for warning in warnings] == [True] * bool(remark)


def test_doubt_that_changes_a_long_duration_is_refused(saved):
    (span,), _ = spans_of(saved(table(["1/2/2025 23:59:59.5", "2/2/2025 0:00:00.5"], header="start,end")))
    assert durations([span]) == [1000]
    with pytest.raises(InputError, match="a duration depends on it"):
        spans_of(saved(table(["1/2/2025 8:00:00", "2/2/2025 8:00:00"], header="start,end")))


def test_starts_that_were_rounded_to_seconds_get_a_warning(saved):
    _, (warning,) = spans_of(saved(table(["12/25/2026, 4:36 PM", 520], ["12/25/2026, 4:36 PM", 15])))
    assert "a gap may be only their rounding" in warning


def test_a_bad_optional_cell_costs_only_itself(saved):
    row = [MOMENT + 1, 5, "{'http.route': '/a", "[{]", "soon", "many", "{'host.name': 'h'}"]
    (span,), warnings = spans_of(
        saved(table(row, header="start,duration_ms,tags,links,kind,thread.id,resource"))
    )
    assert (span["route"], span["links"], span["kind"], span["thread_id"], span["host"]) == (
        None,
        None,
        0,
        None,
        "h",
    )
    assert [warning.split("some cells of ")[1].split()[0] for warning in warnings] == ["links", "tags"]


@pytest.mark.parametrize("chunk_bytes", [64, 1 << 20])
def test_quoted_lines_stray_quotes_and_uneven_rows_read_alike_in_any_blocks(chunk_bytes, saved, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    ends = {b',5" disk': '5" disk', b',"a,\n""b""\nc"': 'a,\n"b"\nc', b",wide,,": "wide", b"": ""}
    rows = [b"t,s%d,,%d,5%b\n" % (number, MOMENT + 1, end) for number, end in enumerate(ends)]
    spans, (warning,) = spans_of(saved(table(header="start,duration_ms,name") + b"".join(rows) + b"\nt,s\n"))
    assert [span["name"] for span in spans] == list(ends.values())
    assert "skipped 1 bad record (row 7: it has 2 cells, not 6)" in warning


def test_reading_leaves_the_csv_modules_limit_alone(saved):
    before = csv.field_size_limit()
    spans_of(saved(x.clickhouse()))
    assert csv.field_size_limit() == before < 1 << 20


@pytest.mark.parametrize(("name", "remarks"), [("grafana.csv", 0), ("appinsights.csv", 1)])
def test_a_tools_download_needs_no_flags(name, remarks):
    analysis = otel_gap.analyze(DATA / name)
    found = analysis.gaps[["service", "span", "position", "duration_ms"]].itertuples(index=False)
    assert list(found) == [("shop", "GET /cart", "trailing", 500)]
    assert ["took the month first" in warning for warning in analysis.warnings] == [True] * remarks


def test_application_insights_rows_have_their_kinds_and_its_logs_are_no_spans(saved):
    header = (
        "TimeGenerated [UTC],Id,Name,Success,DurationMs,OperationName,OperationId,ParentId,AppRoleName,Type"
    )
    rows = [
        "a,GET /,False,9,GET /,t,t,shop,AppRequests,,",
        "b,SELECT,True,2,GET /,t,a,shop,AppDependencies,SQL,db",
        "c,render,True,2,GET /,t,a,shop,AppDependencies,InProc,",
        ",,,,GET /,t,a,shop,AppTraces,,",
    ]
    text = "\n".join([f"{header},DependencyType,Target", *(f"2025-10-09T08:53:20.1Z,{row}" for row in rows)])
    spans, warnings = spans_of(saved(text.encode()))
    assert [(s["name"], s["parent_id"], s["kind"], s["error"], s["peer_address"]) for s in spans] == [
        ("GET /", None, Kind.SERVER, True, None),
        ("SELECT", "a", Kind.CLIENT, False, "db"),
        ("render", "a", Kind.INTERNAL, False, None),
    ]
    assert warnings == []


def clickhouse_row(step):
    (row,) = csv.DictReader(io.StringIO(x.clickhouse([step]).decode()))
    return row | {"SpanAttributes": step.tags, "Links.TraceId": [], "Links.SpanId": []}


def honeycomb_row(step):
    return {
        "Timestamp": x.iso(step.times(1)[0]),
        "trace.trace_id": x.TRACE,
        "trace.span_id": step.id,
        **({"trace.parent_id": step.parent} if step.parent else {}),
        "name": step.name,
        "service.name": step.service,
        "span.kind": x.KINDS[step.kind].lower(),
        "duration_ms": float(step.end_ms - step.start_ms),
        **step.tags,
    }


def signoz_row(step):
    parent = [{"traceId": x.TRACE, "spanId": step.parent, "refType": "CHILD_OF"}]
    return {
        "timestamp": x.iso(step.times(1)[0])[:-6].replace("T", " ") + "000",
        "trace_id": x.TRACE,
        "span_id": step.id,
        "parent_span_id": step.parent,
        "name": step.name,
        "kind_string": x.KINDS[step.kind].title(),
        "duration_nano": (step.end_ms - step.start_ms) * MS,
        "attributes_string": step.tags,
        "attributes_number": {"thread.id": 7},
        "resources_string": {"service.name": step.service},
        "links": json.dumps(parent * bool(step.parent)),
    }


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


@pytest.mark.parametrize("row_of", [clickhouse_row, honeycomb_row, signoz_row])
@pytest.mark.parametrize(
    "write",
    [
        as_csv,
        lambda rows: b"\n".join(map(x.dumps, rows)),
        lambda rows: x.dumps(rows, indent=2),
        lambda rows: x.dumps({"meta": [], "data": rows, "rows": len(rows)}),
    ],
    ids=["csv", "lines", "list", "reply"],
)
def test_a_backends_rows_have_the_same_gaps_as_otlp(row_of, write, saved):
    export = saved(write(list(map(row_of, STEPS))))
    assert gaps(export) == (x.GAPS, [])
    assert [(s["service"], s["kind"], s["links"]) for s in spans_of(export)[0]] == [
        (s.service, s.kind, None) for s in STEPS
    ]


def test_a_bad_json_row_is_named_by_its_line_and_a_log_line_is_no_row(saved):
    rows = list(map(honeycomb_row, STEPS))
    rows[2]["duration_ms"] = "long"
    logged = {
        "time": 1750000000,
        "trace_id": x.TRACE,
        "span_id": "a",
        "name": "web",
        "duration_ms": 4,
        "msg": "ok",
    }
    spans, (warning,) = spans_of(saved(b"\n".join(map(x.dumps, [*rows, logged]))))
    assert (len(spans), "skipped 1 bad record (line 3: 'long'" in warning) == (3, True)


def test_json_rows_with_an_ambiguous_unit_are_refused_by_name(saved):
    row = {"trace_id": "t", "span_id": "s", "parent_id": None, "start": MOMENT, "duration": 250}
    with pytest.raises(InputError, match="export: the unit of duration"):
        spans_of(saved(x.dumps([row])))
    assert durations(spans_of(saved(x.dumps([row])), time_unit="ms")[0]) == [250]


def plain_row(step):
    return {
        "trace_id": x.TRACE,
        "span_id": step.id,
        "parent_id": step.parent,
        "name": step.name,
        "service": step.service,
        "kind": x.KINDS[step.kind],
        "start": step.times(1)[0],
        "end": step.times(1)[1],
        "attributes": step.tags,
    }


def renamed(row, **names):
    return {names.get(key, key): value for key, value in row.items()}


@pytest.mark.parametrize(
    "row_of",
    [
        lambda step: renamed(plain_row(step), start="start_time", end="end_time") | {"id": 7},
        lambda step: renamed(plain_row(step), trace_id="traceId", span_id="spanId") | {"id": "key"},
        lambda step: plain_row(step) | {"resource": {"host.name": "web-1"}},
        lambda step: honeycomb_row(step) | {"message": "done"},
    ],
    ids=["x-ray", "zipkin", "datadog", "a log's line"],
)
def test_a_row_is_not_taken_for_what_shares_some_of_its_keys(row_of, saved):
    assert gaps(saved(b"\n".join(x.dumps(row_of(step)) for step in STEPS))) == (x.GAPS, [])


def typed(values):
    return [{"key": key, "value": {"stringValue": str(value)}} for key, value in values.items()]


@pytest.mark.parametrize("write", [as_csv, x.dumps], ids=["csv", "json"])
@pytest.mark.parametrize(
    "columns",
    [
        lambda tags, about: {"SpanAttributes": nested(tags), "ResourceAttributes": nested(about)},
        lambda tags, about: {"attributes": tags, "resource": {"attributes": about}},
        lambda tags, about: {"attributes": typed(tags), "resource": {"attributes": typed(about)}},
        lambda tags, about: {"stringTagMap": tags, "resourceTagsMap": about},
        lambda tags, about: {
            "span.attributes.db@system": "redis",
            "resource.attributes.service@name": "shop",
        },
    ],
    ids=["clickhouse json", "cloudwatch", "otlp", "signoz 2", "opensearch"],
)
def test_nested_attributes_status_and_scope_are_read(columns, write, saved):
    row = {key: value for key, value in plain_row(STEPS[0]).items() if key not in ("service", "attributes")}
    row |= {"status": {"code": "ERROR"}, "scope": {"name": "web", "version": "1"}}
    (span,), warnings = spans_of(
        saved(write([row | columns({"db.system": "redis"}, {"service.name": "shop"})]))
    )
    found = span["service"], span["peer_system"], span["error"], span["scope"], warnings
    assert found == ("shop", "redis", True, "web", [])


def kibana_csv():
    error = {"@timestamp": "2026-03-01T12:00:00Z", "trace.id": ROWS[0].trace, "transaction.id": ROWS[0].span}
    documents = [*map(elastic_fields, ROWS), error]
    names = sorted({name for each in documents for name in each} - {"span.links"})
    rows = [{name: each.get(name, "-") for name in names} for each in documents]
    rows = [
        {key: f"{cell:,}" if isinstance(cell, int) else cell for key, cell in row.items()} for row in rows
    ]
    return as_csv(rows)


def test_kibanas_csv_has_transactions_and_spans_in_different_columns(saved):
    spans, warnings = spans_of(saved(kibana_csv()))
    assert [(s["span_id"], s["name"], s["kind"], s["error"]) for s in spans] == [
        (row.span, row.name, Kind[row.kind], row.error) for row in ROWS
    ]
    assert (durations(spans), warnings) == ([row.duration for row in ROWS], [])


def listed(rows):
    return [list(row.values()) for row in rows]


@pytest.mark.parametrize(
    "shape",
    [
        lambda rows: {name: {str(n): row[name] for n, row in enumerate(rows)} for name in rows[0]},
        lambda rows: {name: [row[name] for row in rows] for name in rows[0]},
        lambda rows: {"columns": list(rows[0]), "index": list(range(len(rows))), "data": listed(rows)},
        lambda rows: {"tables": [{"columns": [{"name": name} for name in rows[0]], "rows": listed(rows)}]},
        lambda rows: {"columns": [{"name": name} for name in rows[0]], "values": listed(rows)},
        lambda rows: {"meta": [{"name": n, "type": ""} for n in rows[0]], "data": listed(rows), "rows": 4},
        lambda rows: {"meta": [{"name": n, "type": ""} for n in rows[0]], "data": rows, "rows": 4},
        lambda rows: {"data": {"data": {"results": [{"rows": [{"data": row} for row in rows]}]}}},
        lambda rows: {"spans": rows},
        lambda rows: {"value": rows, "Count": len(rows)},
    ],
    ids=["pandas", "lists", "split", "azure", "esql", "compact", "clickhouse", "signoz", "spans", "odata"],
)
def test_a_table_is_read_in_each_shape_of_json(shape, saved):
    rows = list(map(plain_row, STEPS))
    assert gaps(saved(x.dumps(shape(rows)))) == (x.GAPS, [])
    halves = saved(x.dumps(shape(rows[:2])), "one"), saved(x.dumps(shape(rows[2:])), "other")
    assert len(spans_of(*halves)[0]) == len(STEPS)


def test_a_json_table_of_something_else_is_named_by_its_columns(saved):
    with pytest.raises(InputError, match="its columns are day, visits"):
        spans_of(saved(x.dumps({"columns": ["day", "visits"], "rows": [[1, 2]]})))


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize("quotes", [{"doublequote": False, "escapechar": "\\"}, {}])
def test_a_quote_in_a_cell_is_escaped_or_doubled(quotes, chunk_bytes, saved, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", chunk_bytes)
    tags = json.dumps({"body": '{"a": 1}', "http.route": '/"a",\\'})
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, **quotes).writerow(["t", "s", "", MOMENT + 1, 5, tags])
    (span,), warnings = spans_of(saved(table(header="start,duration_ms,tags") + text.getvalue().encode()))
    assert (span["route"], warnings) == ('/"a",\\', [])


def test_exports_that_name_a_field_differently_are_read_apart(saved, tmp_path):
    for number, step in enumerate(STEPS):
        row = plain_row(step)
        if number % 2:
            del row["end"]
            row = renamed(row, parent_id="parent_span_id") | {"duration_ms": step.end_ms - step.start_ms}
        saved(x.dumps([row]), f"{number}.json")
    assert gaps(tmp_path) == (x.GAPS, [])
