"""Exporters' logs. The files in data/ were printed by the real programs in programs/."""

import json
import re
from itertools import zip_longest

import pytest

import otel_gap
from otel_gap.errors import InputError
from otel_gap.sources import logs, streams
from tests.sources import exports, vendor_exports
from tests.sources.exports import dumps, spans_of
from tests.sources.vendor_exports import DATA

LOGS = {
    "java-logging-otlp.log": "java",
    "node-console.log": "nodejs",
    "node-1-console.log": "nodejs",
    "go-stdouttrace.log": "go",
    "go-stdouttrace-indented.log": "go",
    "collector-debug.log": "java",
    "collector-debug-json.log": "java",
}
TIME = b"2026-03-01T12:00:03.123456789Z"


def log(name):
    return exports.console() if name == "python" else (DATA / name).read_bytes()


def in_parts(line, size=100):
    """Runtimes cut a line at 16 KiB. Each part comes with whether it is the last."""
    starts = range(0, len(line), size)
    return [(line[start : start + size], start == starts[-1]) for start in starts]


def json_file(line):
    entries = (
        {"log": part, "stream": "stderr", "time": TIME.decode()} for part, _ in in_parts(line.decode())
    )
    return "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries).encode()


def cri(line):
    parts = in_parts(line.rstrip(b"\n") or b" ")
    return b"".join(b"%s stdout %s %s\n" % (TIME, b"F" if last else b"P", part) for part, last in parts)


PREFIXES = {
    "compose": lambda line: b"shop-1     | " + line,
    "compose in colour, with times": lambda line: b"\x1b[36mshop-1  | \x1b[0m%s %s" % (TIME, line),
    "swarm": lambda line: b"shop_web.1.x3kq9@node-2    | " + line,
    "swarm with times": lambda line: TIME + b" shop_web.1.x3kq9@node-2    | " + line,
    "json-file": json_file,
    "kubectl --prefix": lambda line: b"[pod/shop-7d9f8-x2x/app] " + line,
    "kubectl --timestamps": lambda line: TIME + b" " + line,
    "kubectl with both": lambda line: b"[pod/shop-7d9f8-x2x/app] %s %s" % (TIME, line),
    "cri": cri,
    "journalctl": lambda line: b"Mar 01 12:00:03 web-1 shop[812]: " + line,
    "crlf": lambda line: line.replace(b"\n", b"\r\n"),
    "cr": lambda line: line.replace(b"\n", b"\r"),
    "compose with cr": lambda line: b"shop-1     | " + line.replace(b"\n", b"\r"),
}


def by_id(spans):
    return sorted(spans, key=lambda span: (span["trace_id"], span["span_id"]))


@pytest.mark.parametrize("name", LOGS)
def test_a_log_gives_the_spans_that_otlp_does(name, saved):
    expected, _ = spans_of(saved(dumps(vendor_exports.otlp())))
    spans, warnings = spans_of(DATA / name)
    assert by_id(spans) == [span | {"language": LOGS[name], "pid": 7} for span in by_id(expected)]
    assert warnings == []


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("name", [*LOGS, "python", "datadog-lambda.log"])
def test_prefixes_change_nothing(name, prefix, saved):
    prefixed = b"".join(map(PREFIXES[prefix], log(name).splitlines(keepends=True)))
    assert spans_of(saved(prefixed)) == spans_of(saved(log(name), "plain"))


@pytest.mark.parametrize("prefix", [b"%s  | ", b"[pod/%s/app] "])
def test_containers_whose_lines_alternate_are_read_apart(prefix, saved):
    names = ["node-console.log", "collector-debug.log", "go-stdouttrace-indented.log", "python"] * 2
    texts = [log(name).replace(b"a1b2c3d4", b"%08d" % i) for i, name in enumerate(names)]
    lines = [[prefix % (b"c%d" % i) + line for line in text.splitlines(True)] for i, text in enumerate(texts)]
    spans, warnings = spans_of(saved(b"".join(line or b"" for turn in zip_longest(*lines) for line in turn)))
    expected, _ = spans_of(*(saved(text, f"{i}.log") for i, text in enumerate(texts)))
    assert (by_id(spans), warnings) == (by_id(expected), [])


@pytest.mark.parametrize("name", LOGS)
def test_spans_are_found_after_a_long_start_and_across_chunks(name, saved, monkeypatch):
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1000)
    start = b'{"name":"shop","level":30,"trace_id":"4bf92f35","span_id":"a1b2","msg":"warming up"}\n' * 4000
    assert spans_of(saved(start + log(name))) == spans_of(DATA / name)


@pytest.mark.parametrize(
    "ids",
    [
        {"trace_id": "4bf92f35", "span_id": "a1b2", "parent_id": ""},
        {"traceId": "4bf92f35", "id": "a1b2", "name": "db"},
        {"columns": ["sku", "price"], "rows": 3},
    ],
)
def test_a_request_logged_with_its_ids_and_duration_is_no_span(saved, ids):
    line = {"level": "info", "msg": "done", "timestamp": TIME.decode(), "duration_ms": 12}
    text = dumps(line | ids) + b"\n"
    assert spans_of(saved(text + log("node-console.log"))) == spans_of(DATA / "node-console.log")


def test_javas_record_is_found_behind_any_logger(saved):
    records = re.findall(rb"INFO: (\{.*)", log("java-logging-otlp.log"))
    agent = b"[otel.javaagent 2026-03-01 12:00:03:120 +0000] [BatchSpanProcessor_WorkerThread-1] INFO x - %s"
    for lines in (
        records,
        [agent % record for record in records],
        [dumps({"@timestamp": "2026-03-01", "message": record.decode()}) for record in records],
        [dumps(json.loads(record), indent=2) for record in records],
    ):
        assert spans_of(saved(b"\n".join(lines))) == spans_of(DATA / "java-logging-otlp.log")


@pytest.mark.parametrize(
    ("name", "cut"),
    [
        ("node-console.log", b"  timestamp: 1772366403"),
        ("collector-debug.log", b"    End time       : 2026-03-01 12:00:03.05"),
        ("go-stdouttrace-indented.log", b'\t"StartTime": "2026-03-01T13:00:03'),
        ("java-logging-otlp.log", b'"name":"orders process"'),
    ],
)
def test_a_span_that_is_cut_off_is_reported_with_its_line(name, cut, saved):
    text = log(name)[: log(name).index(cut)]
    spans, (warning,) = spans_of(saved(text))
    assert len(spans) == 6
    line = int(re.search(r"skipped 1 bad record \(line (\d+): it is cut off", warning)[1])
    assert 0 <= text.count(b"\n") + 1 - line < 25


@pytest.mark.parametrize(
    ("name", "start"), [("node-console.log", b"  traceId:"), ("collector-debug.log", b"    Kind ")]
)
def test_a_log_that_begins_within_a_span_gives_the_others(name, start, saved):
    spans, _ = spans_of(saved(log(name)[log(name).index(start) :]))
    assert len(spans) == 6


def test_node_prints_texts_in_three_kinds_of_quotes_and_in_pieces(saved):
    printed = rb"""`it's "a"\n` +
    "b's \\ \x1B {" +
    'c'"""
    spans, _ = spans_of(saved(log("node-console.log").replace(b"'SELECT orders'", printed)))
    assert spans[1]["name"] == "it's \"a\"\nb's \\ \x1b {c"


def test_the_old_logging_exporter_is_read(saved):
    text = log("collector-debug.log")
    for new, old in {
        b"Resource attributes": b"Resource labels",
        b"ScopeSpans #": b"InstrumentationLibrarySpans #",
        b"InstrumentationScope": b"InstrumentationLibrary",
        b"Str(": b"STRING(",
        b": Server": b": SPAN_KIND_SERVER",
        b": Error": b": STATUS_CODE_ERROR",
    }.items():
        text = text.replace(new, old)
    assert spans_of(saved(text)) == spans_of(DATA / "collector-debug.log")


def test_a_value_of_several_lines_hides_no_attribute(saved):
    text = log("collector-debug.log").replace(b"FROM orders", b'{\n\t{\n\t\t"a": 1\n')
    assert spans_of(saved(text)) == spans_of(DATA / "collector-debug.log")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        (b'2026-03-01T12:00:03.1Z\tinfo\tTraces\t{"resource spans": 2, "spans": 6}', "verbosity: detailed"),
        (b"INFO: 'GET' : %s %s SERVER [tracer: shop:] {}" % (b"a" * 32, b"b" * 16), "=logging-otlp"),
    ],
)
def test_an_exporter_that_prints_no_times_is_named_with_the_cure(line, advice, saved):
    with pytest.raises(InputError, match=advice):
        spans_of(saved(line + b"\n"))
    assert spans_of(saved(line + b"\n" + log("node-console.log"))) == spans_of(DATA / "node-console.log")


def test_an_export_is_not_taken_for_a_log():
    for text in (exports.lines(), dumps(exports.jaeger(), indent=2)):
        assert not logs.is_log(text)


def test_a_java_service_that_waits_for_kafka():
    (gap,) = otel_gap.analyze(DATA / "java-interceptor.log").gaps.itertuples()
    assert (gap.position, gap.cause, round(gap.duration_ms)) == ("trailing", "kafka-wait", 2325)


def test_nodes_times_are_in_microseconds():
    (gap,) = otel_gap.analyze(DATA / "node-prisma.log").gaps.itertuples()
    assert (gap.span, gap.position, round(gap.duration_ms)) == ("prisma:client:operation", "trailing", 501)


@pytest.mark.parametrize("name", LOGS)
@pytest.mark.parametrize(
    "start", [b"| name | version | status | host |\n", b"2026-03-01 12:00:00 | INFO | main | starting\n" * 6]
)
def test_a_log_that_begins_like_a_table_is_still_a_log(name, start, saved):
    assert spans_of(saved(start + log(name))) == spans_of(DATA / name)
