"""Times the whole `otel-gap analyze` command on each kind of export, against a yardstick from the same run.

    reader_speed.py [jaeger] [tables] [console] [names] [--scale 1] [--rounds 3] [--folder DIR]

jaeger   4,000 and 100,000 files of one small trace each (2 GB), against a bare `json.load` of each
tables   a million spans as CSV and as Zipkin, against the same spans as OTLP JSON
console  200,000 spans of the Python SDK's console output, against `json.loads` of each
names    a million spans with a million names, against the same spans with their usual names

`analyze_speed.py` compares OTLP JSON with the pandas script.
"""

import argparse
import csv
import json
import os
import random
import statistics
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from analyze_speed import export_of, measure, ours
from make_traces import Trace

KINDS = ["", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
LOAD_EACH_FILE = """
import json, os, sys
for entry in os.scandir(sys.argv[1]):
    with open(entry.path) as file:
        json.load(file)
print("{}")
"""
LOAD_EACH_SPAN = """
import json, sys
with open(sys.argv[1]) as file:
    for text in file.read().split("\\n}\\n")[:-1]:
        json.loads(text + "}")
print("{}")
"""


def tags_of(span):
    return {pair["key"]: next(iter(pair["value"].values())) for pair in span["attributes"]}


def times_of(span, unit_ns=1):
    """Its start and its duration."""
    start, end = (int(span[key]) // unit_ns for key in ("startTimeUnixNano", "endTimeUnixNano"))
    return start, end - start


def iso(nanos):
    return f"{datetime.fromtimestamp(int(nanos) // 10**9, UTC):%Y-%m-%dT%H:%M:%S}.{int(nanos) % 10**9:09}"


def requests_of(export):
    """Each request, with its service and its spans."""
    with export.open("rb") as lines:
        for request in map(msgspec.json.decode, lines):
            (resource,) = request["resourceSpans"]
            yield request, tags_of(resource["resource"])["service.name"], resource["scopeSpans"][0]["spans"]


def spans_of(export):
    return ((service, span) for _, service, spans in requests_of(export) for span in spans)


def write_csv(export, path):
    """As ClickHouse writes its `otel_traces` table."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        header = "Timestamp Duration TraceId SpanId ParentSpanId SpanName SpanKind ServiceName SpanAttributes"
        writer.writerow(header.split())
        for service, span in spans_of(export):
            start, duration = times_of(span)
            texts = (span[key] for key in ("traceId", "spanId", "parentSpanId", "name"))
            kind = KINDS[span["kind"]].title()
            writer.writerow([iso(start).replace("T", " "), duration, *texts, kind, service, tags_of(span)])


def zipkin_record(service, span):
    return {
        "traceId": span["traceId"],
        "parentId": span["parentSpanId"] or None,
        "id": span["spanId"],
        "kind": KINDS[span["kind"]],
        "name": span["name"],
        **dict(zip(("timestamp", "duration"), times_of(span, 1000), strict=True)),
        "localEndpoint": {"serviceName": service},
        "tags": tags_of(span),
    }


def write_zipkin(export, path):
    """One list on one line, as its API gives them."""
    with path.open("wb") as file:
        for number, each in enumerate(spans_of(export)):
            file.write((b"," if number else b"[") + msgspec.json.encode(zipkin_record(*each)))
        file.write(b"]")


def write_names(export, path):
    with path.open("wb") as file:
        for line, (request, _, spans) in enumerate(requests_of(export)):
            for number, span in enumerate(spans, line * 1000):
                span["name"] += f"/{number}"
            file.write(msgspec.json.encode(request) + b"\n")


def write_console(export, path):
    with path.open("wb") as file:
        for service, span in spans_of(export):
            ids = {"trace_id": f"0x{span['traceId']}", "span_id": f"0x{span['spanId']}", "trace_state": "[]"}
            sdk = {"language": "python", "name": "opentelemetry", "version": "1.45.1"}
            resource = {f"telemetry.sdk.{key}": value for key, value in sdk.items()} | {
                "service.name": service
            }
            printed = {
                "name": span["name"],
                "context": ids,
                "kind": f"SpanKind.{KINDS[span['kind']]}",
                "parent_id": f"0x{span['parentSpanId']}" if span["parentSpanId"] else None,
                "start_time": iso(span["startTimeUnixNano"])[:-3] + "Z",
                "end_time": iso(span["endTimeUnixNano"])[:-3] + "Z",
                "status": {"status_code": "UNSET"},
                "attributes": tags_of(span),
                "events": [],
                "links": [],
                "resource": {"attributes": resource, "schema_url": ""},
            }
            file.write(msgspec.json.format(msgspec.json.encode(printed), indent=4) + b"\n")


def jaeger_reply(trace):
    def tags(values):
        return [{"key": key, "type": "string", "value": value} for key, value in values.items()]

    spans = [
        {
            "traceID": trace.id,
            "spanID": span["spanId"],
            "flags": 1,
            "operationName": span["name"],
            "references": [{"refType": "CHILD_OF", "traceID": trace.id, "spanID": span["parentSpanId"]}]
            * bool(span["parentSpanId"]),
            **dict(zip(("startTime", "duration"), times_of(span, 1000), strict=True)),
            "tags": tags({"span.kind": KINDS[span["kind"]].lower(), **tags_of(span)}),
            "logs": [],
            "processID": service,
            "warnings": None,
        }
        for service, span in trace.spans
    ]
    processes = {
        service: {"serviceName": service, "tags": tags({"hostname": service, "jaeger.version": "Go-2.30.0"})}
        for service, _ in trace.spans
    }
    data = [{"traceID": trace.id, "spans": spans, "processes": processes, "warnings": None}]
    return {"data": data, "total": 0, "limit": 0, "offset": 0, "errors": None}


class SmallTrace(Trace):
    """Of about 13 spans in three services, which is 20 KB as Jaeger's UI downloads it."""

    def call(self, depth, parent, start):
        return super().call(depth, parent, start) if len(self.spans) < 8 and depth < 2 else start


def write_jaeger(count, folder):
    folder.mkdir()
    rng, written = random.Random(1), 0
    while written < count:
        trace = SmallTrace(rng, 1_790_000_000_000_000_000 + written * 5_000_000)
        if 9 <= len(trace.spans) <= 17:
            written += 1
            text = msgspec.json.format(msgspec.json.encode(jaeger_reply(trace)), indent=4)
            (folder / f"{trace.id}.json").write_bytes(text)


def made(path, write, source):
    if not path.exists():
        write(source, path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    return path


def in_turns(rounds, **commands):
    """Each command's median seconds, peak megabytes and report."""
    runs = [{name: command() for name, command in commands.items()} for _ in range(rounds)]
    return {name: (statistics.median(run[name][0] for run in runs), *runs[0][name][1:]) for name in commands}


def same_gaps(one, other):
    return (one["spans"], len(one["gaps"])) == (other["spans"], len(other["gaps"]))


def jaeger(options, folder):
    few, many = (round(count * options.scale) for count in (4000, 100_000))
    small, large = (made(folder / f"jaeger-{count}", write_jaeger, count) for count in (few, many))
    runs = in_turns(
        options.rounds, load=lambda: measure("-c", LOAD_EACH_FILE, small), ours=lambda: ours(small)
    )
    seconds, megabytes, _ = ours(large)
    return {
        "files": few,
        "json_load_s": runs["load"][0],
        "ours_s": runs["ours"][0],
        "times_json_load": runs["ours"][0] / runs["load"][0],
        "many_files": many,
        "many_s": seconds,
        "many_mb": megabytes,
        "many_times_json_load": seconds / measure("-c", LOAD_EACH_FILE, large)[0],
        "times_as_long_for_25_times_the_files": seconds / runs["ours"][0],
    }


def against_otlp(options, folder, **writers):
    export = export_of(round(1_000_000 * options.scale), folder)
    paths = {name: made(folder / f"{name}-{export.stem}", write, export) for name, write in writers.items()}
    commands = {name: lambda path=path: ours(path) for name, path in {"otlp": export, **paths}.items()}
    runs = in_turns(options.rounds, **commands)
    figures = {"otlp_s": runs["otlp"][0]}
    for name in paths:
        seconds, megabytes, report = runs[name]
        figures[f"{name}_s"], figures[f"{name}_mb"] = seconds, megabytes
        figures[f"{name}_times_otlp"] = seconds / runs["otlp"][0]
        figures[f"{name}_same_gaps"] = same_gaps(report, runs["otlp"][2])
    return figures


def tables(options, folder):
    return against_otlp(options, folder, csv=write_csv, zipkin=write_zipkin)


def names(options, folder):
    return against_otlp(options, folder, names=write_names)


def console(options, folder):
    export = export_of(round(200_000 * options.scale), folder)
    path = made(folder / f"console-{export.stem}", write_console, export)
    runs = in_turns(options.rounds, load=lambda: measure("-c", LOAD_EACH_SPAN, path), ours=lambda: ours(path))
    return {
        "json_loads_s": runs["load"][0],
        "ours_s": runs["ours"][0],
        "times_json_loads": runs["ours"][0] / runs["load"][0],
        "same_gaps": same_gaps(runs["ours"][2], ours(export)[2]),
    }


def main():
    parts = {part.__name__: part for part in (jaeger, tables, console, names)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="all of them, if none is named")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the generated exports here, and use them again")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part {min(unknown)}: use {', '.join(parts)}")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or a clone is compiled anew in each run
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.parts or parts:
            figures = parts[name](options, folder)
            rounded = {k: round(v, 2) if isinstance(v, float) else v for k, v in figures.items()}
            print(json.dumps({name: rounded}, indent=2), flush=True)


if __name__ == "__main__":
    main()
