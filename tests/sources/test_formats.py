import codecs
import csv
import gzip
import re

import pytest

import otel_gap
from otel_gap.errors import InputError
from tests.sources import exports as x
from tests.sources.exports import STEPS, Step, dumps, spans_of
from tests.support import corpus

METRICS = b'{"resourceMetrics":[{"scopeMetrics":[]}]}'
FORMS = {
    "otlp": lambda: dumps(x.otlp(), indent=2),
    "lines among metrics": lambda: METRICS + b"\n" + x.lines(),
    "snake case": lambda: re.sub(rb"(?<=[a-z])[A-Z]", lambda m: b"_" + m[0].lower(), x.lines()),
    "upper-case ids": lambda: dumps(x.otlp(spell=str.upper)),
    "tempo": lambda: dumps(x.tempo()),
    "tempo v2": lambda: dumps({"trace": x.otlp(spell=x.as_base64)}),
    "bom and crlf": lambda: codecs.BOM_UTF8 + dumps(x.otlp(), indent=2).replace(b"\n", b"\r\n"),
    "utf-16": lambda: x.lines().decode().encode("utf-16"),
    "gzip": lambda: gzip.compress(x.lines()),
    "zstd frames": lambda: b"".join(x.zstd(x.lines([step])) for step in STEPS),
    "protobuf": x.protobuf,
    "framed protobuf": lambda: x.framed(x.protobuf([step]) for step in STEPS),
    "framed zstd protobuf": lambda: x.framed(x.zstd(x.protobuf([step])) for step in STEPS),
    "framed zstd json": lambda: x.framed(map(x.zstd, [METRICS, dumps(x.otlp())])),
    "jaeger": lambda: dumps(x.jaeger(), indent=1),
    "zipkin": lambda: dumps(x.zipkin(), indent=0),
    "zipkin search": lambda: dumps([x.zipkin()]),
    "skywalking": lambda: dumps(x.skywalking()),
    "console": x.console,
    "console in compose": lambda: b"".join(b"app-1  | " + line for line in x.console().splitlines(True)),
    "csv": x.clickhouse,
    "csv from excel": lambda: (
        codecs.BOM_UTF8
        + b'Traces of {service="shop"}\r\n\r\n'
        + x.clickhouse(delimiter=";").replace(b"\n", b"\r\n")
    ),
    "csv in lower case": lambda: re.sub(rb"^.*", lambda m: m[0].lower(), x.clickhouse(delimiter="\t")),
    "in a code fence": lambda: b"```json\n" + dumps(x.jaeger(), indent=1) + b"\n```\n",
    "trailing commas": lambda: dumps(x.otlp(), indent=1).replace(b"\n ]", b",\n ]"),
    "formats mixed": lambda: x.lines(STEPS[:2]) + dumps(x.jaeger(STEPS[2:]), indent=2),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_trace_has_the_same_gaps_in_every_format(form, saved):
    analysis = otel_gap.analyze(saved(FORMS[form]()))
    assert list(analysis.gaps[["span", "cause", "duration_ms"]].itertuples(index=False)) == x.GAPS
    assert set(analysis.gaps.trace_id) == {x.TRACE}
    assert analysis.warnings == []


def test_every_corpus_file_has_its_counts():
    with corpus("SOURCES.tsv").open() as listing:
        files = [row for row in csv.DictReader(listing, delimiter="\t") if row["traces"] != "-"]
    merged = {"zipkin/netflix.json": 2}
    assert len(files) > 30
    for file in files:
        spans, warnings = spans_of(corpus(file["file"]))
        expected = int(file["span_records"]) - merged.get(file["file"], 0), int(file["traces"]), []
        assert (len(spans), len({span["trace_id"] for span in spans}), warnings) == expected, file["file"]


@pytest.mark.parametrize(
    "write",
    [
        x.lines,
        x.protobuf,
        x.console,
        x.clickhouse,
        lambda s: dumps(x.jaeger(s)),
        lambda s: dumps(x.zipkin(s)),
    ],
)
def test_the_agents_attributes_and_old_messaging_names_survive(write, saved):
    kept = {"otel_gap.cause": "kafka-wait", "code.line.number": "7", "error.type": "Timeout"}
    old = {"messaging.system": "Kafka", "messaging.destination": "t", "net.peer.name": "b1", "other": "x"}
    (span,), _ = spans_of(saved(write([STEPS[0]._replace(kind=1, tags=kept | old)])))
    assert dict(span["details"]) == kept
    assert (span["messaging_system"], span["destination"], span["broker"]) == ("kafka", "t", "b1")


def test_follows_from_is_a_parent_that_does_not_wait(saved):
    spans, _ = spans_of(saved(dumps(x.jaeger(STEPS[:2], "FOLLOWS_FROM"))))
    assert [(span["parent_id"], span["follows_from"]) for span in spans] == [
        (None, False),
        (STEPS[0].id, True),
    ]


def test_zipkin_records_of_one_id_meet_across_files(saved):
    client, server, child = x.zipkin(
        [
            Step("b", "a", "shop", "client", 3, 0, 9, {}),
            Step("b", "a", "stock", "server", 2, 1, 8, {}),
            Step("c", "b", "stock", "child", 3, 2, 3, {}),
        ]
    )
    late = {
        "traceId": x.TRACE,
        "id": "b",
        "duration": client.pop("duration"),
        "localEndpoint": {"serviceName": "shop"},
    }
    spans, _ = spans_of(saved(dumps([child, client]), "1"), saved(dumps([server, late]), "2"))
    names = {span["span_id"]: span["name"] for span in spans}
    assert {s["name"]: (names.get(s["parent_id"]), s["end_ns"] - s["start_ns"]) for s in spans} == {
        "client": (None, 9_000_000),
        "server": ("client", 7_000_000),
        "child": ("server", 1_000_000),
    }


def test_a_short_trace_id_meets_its_padded_form_in_spans_and_links(saved):
    short = x.TRACE[16:]
    padded = x.otlp(STEPS[1:2], trace=short.zfill(32), links=[{"traceId": short.zfill(32), "spanId": "a"}])
    spans, _ = spans_of(saved(dumps(x.otlp(STEPS[:1], trace=short)), "1"), saved(dumps(padded), "2"))
    assert [span["trace_id"] for span in spans] == [short, short]
    assert spans[1]["links"] == [{"trace_id": short, "span_id": "a"}]


@pytest.mark.parametrize(("is_json", "write"), [(True, lambda s: dumps(x.otlp(s))), (False, x.protobuf)])
def test_a_request_decodes_to_a_batch_and_counts_its_bad_spans(is_json, write):
    decoded = x.decode_request(write([*STEPS, STEPS[0]._replace(id="")]), is_json)
    (batch,) = decoded.batches
    assert (batch["span_id"].to_pylist(), decoded.skipped.count) == ([step.id for step in STEPS], 1)
    assert not x.decode_request(write([]), is_json).batches
    with pytest.raises(InputError, match="not an OTLP"):
        x.decode_request(write(STEPS)[:-3], is_json)


@pytest.mark.parametrize("order", [1, -1])
def test_each_child_of_a_shared_zipkin_id_stays_with_the_host_that_it_ran_on(order, saved):
    steps = [
        Step("b", "", "shop", "send", 4, 0, 1, {}),
        Step("b", "a", "stock", "first", 5, 2, 8, {}),
        Step("b", "a", "mail", "second", 5, 3, 9, {}),
        Step("c", "b", "shop", "beside the sender", 3, 0, 1, {}),
        Step("d", "b", "mail", "on the second", 3, 4, 5, {}),
        Step("e", "b", "other", "elsewhere", 3, 4, 5, {}),
    ]
    spans, _ = spans_of(saved(dumps(x.zipkin(steps[::order]))))
    assert {span["name"]: (span["span_id"], span["parent_id"]) for span in spans} == {
        "send": ("b", "a"),
        "first": ("b.1", "b"),
        "second": ("b.2", "b"),
        "beside the sender": ("c", "b"),
        "on the second": ("d", "b.2"),
        "elsewhere": ("e", "b.1"),
    }


def test_a_bad_span_among_many_in_a_log_is_named_by_its_own_line(saved):
    good = x.console().replace(b"Infinity", b"1")
    assert len(spans_of(saved(good * 50))[0]) == 200
    spans, (warning,) = spans_of(saved(good * 20 + good.replace(b"2025-06", b"soon", 1) + good * 20))
    assert (len(spans), f"(line {20 * good.count(10) + 2}: 'soon" in warning) == (163, True)
