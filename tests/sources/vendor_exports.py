"""The spans of programs/trace.tsv as the vendors' servers store them, written from their documentation."""

import csv
import json
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

DATA = Path(__file__).parent / "data"
START_MS = 1_772_366_400_000


def _row(cells):
    row = SimpleNamespace(**{key: "" if cell == "-" else cell for key, cell in cells.items()})
    row.start, row.duration = START_MS + int(row.start_ms), int(row.end_ms) - int(row.start_ms)
    row.attributes = dict(pair.split("=") for pair in row.attributes.split(","))
    row.links = [tuple(row.link.split("-"))] if row.link else []
    row.error, row.is_entry = row.status == "error", row.kind in ("SERVER", "CONSUMER")
    row.resource = {
        "service.name": row.service,
        "service.version": "1.4.2",
        "deployment.environment.name": "staging",
        "host.name": f"{row.service}-1",
    }
    return row


with (DATA.parent / "programs" / "trace.tsv").open(encoding="utf-8") as file:
    ROWS = list(map(_row, csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)))


def iso(millis):
    return datetime.fromtimestamp(millis / 1000, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def documents(name):
    return [json.loads(line) for line in (DATA / name).read_text("utf-8").splitlines()]


def one_a_line(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


def otlp():
    def pairs(values):
        return [{"key": key, "value": {"stringValue": value}} for key, value in values.items()]

    def request(row):
        span = {
            "traceId": row.trace,
            "spanId": row.span,
            "parentSpanId": row.parent,
            "name": row.name,
            "kind": ["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"].index(row.kind) + 1,
            "startTimeUnixNano": str(row.start * 10**6),
            "endTimeUnixNano": str((row.start + row.duration) * 10**6),
            "attributes": pairs(row.attributes),
            "links": [{"traceId": trace, "spanId": span} for trace, span in row.links],
            "status": {"code": 2 * row.error},
        }
        scope = {"scope": {"name": "shop"}, "spans": [span]}
        return {"resource": {"attributes": pairs(row.resource)}, "scopeSpans": [scope]}

    return {"resourceSpans": list(map(request, ROWS))}


def xray_segments():
    """What the SDK wrote, with the link that only OpenTelemetry's exporter can add."""
    segments = [each for each in documents("xray-daemon.jsonl") if "id" in each]
    ((trace, span),) = ROWS[-1].links
    segments[-1]["links"] = [{"trace_id": f"1-{trace[:8]}-{trace[8:]}", "id": span}]
    return segments


def xray_reply(spell=json.dumps):
    stored = [{"Id": each["id"], "Document": spell(each)} for each in xray_segments()]
    traces = [{"Id": "1-4bf92f35", "Segments": stored[:2]}, {"Id": "1-8a3c60f7", "Segments": stored[2:]}]
    return {"Traces": traces, "UnprocessedTraceIds": []}


def elastic_fields(row):
    event = "transaction" if row.is_entry else "span"
    system = row.attributes.get("messaging.system") or row.attributes.get("db.system")
    category = {"SERVER": "request", "INTERNAL": "app", "CLIENT": "db" if system else "external"}
    fields = {
        "@timestamp": iso(row.start),
        "timestamp.us": row.start * 1000,
        "processor.event": event,
        "trace.id": row.trace,
        "parent.id": row.parent,
        "transaction.id": "0f0f0f0f0f0f0f0f",
        f"{event}.id": row.span,
        f"{event}.name": row.name,
        f"{event}.type": category.get(row.kind, "messaging"),
        f"{event}.duration.us": row.duration * 1000,
        f"{event}.message.queue.name": row.attributes.get("messaging.destination.name"),
        "span.subtype": not row.is_entry and system,
        "span.action": row.kind == "PRODUCER" and "send",
        "span.links": [{"trace": {"id": trace}, "span": {"id": span}} for trace, span in row.links],
        "destination.address": row.attributes.get("server.address"),
        "event.outcome": "failure" if row.error else "success",
        "service.name": row.service,
        "service.environment": "staging",
        "host.hostname": f"{row.service}-1",
        "labels.http_route": row.attributes.get("http.route"),
    }
    return {key: value for key, value in fields.items() if value}


def nested(fields):
    document = {}
    for key, value in fields.items():
        *path, last = key.split(".")
        inner = document
        for part in path:
            inner = inner.setdefault(part, {})
        inner[last] = value
    return document


def kibana_hit(row):
    fields = {key: [value] for key, value in elastic_fields(row).items() if key != "span.links"}
    for trace, span in row.links:
        fields |= {"span.links.trace.id": [trace], "span.links.span.id": [span]}
    return {"_index": "traces-apm-default", "_id": row.span, "fields": fields}


def elastic_otel(row):
    return {
        "@timestamp": f"{row.start}.000000",
        "data_stream": {"type": "traces", "dataset": "generic.otel"},
        "trace_id": row.trace,
        "span_id": row.span,
        "parent_span_id": row.parent or None,
        "name": row.name,
        "kind": row.kind.title(),
        "duration": row.duration * 10**6,
        "attributes": row.attributes,
        "links": [{"trace_id": trace, "span_id": span} for trace, span in row.links],
        "status": {"code": "Error"} if row.error else {},
        "resource": {"attributes": row.resource},
        "scope": {"name": "shop"},
    }


def search_reply(sources, total=None):
    hits = [{"_index": "traces", "_id": str(i), "_source": each} for i, each in enumerate(sources)]
    return {"took": 3, "hits": {"total": {"value": total or len(hits), "relation": "eq"}, "hits": hits}}


def datadog_chunks():
    """What the tracer logged, with the numbers for ids that it sends to its agent."""
    chunks = [line["traces"][0] for line in documents("datadog-lambda.log")]
    ids = ("trace_id", "span_id", "parent_id")
    return [[span | {key: int(span[key], 16) for key in ids} for span in chunk] for chunk in chunks]


def _datadog_spans():
    rows = {row.span: row for row in ROWS}
    for chunk in datadog_chunks():
        for span in chunk:
            meta = span["meta"] | {"_dd.span_links": json.dumps(span.pop("span_links", []))}
            yield rows[f"{span['span_id']:016x}"], span | {"meta": meta}


def datadog_search():
    def result(row, span):
        tags = {key.replace("_dd.base", "base"): value for key, value in span["meta"].items()}
        return {
            "trace_id": row.trace,
            "span_id": str(span["span_id"]),
            "parent_id": str(span["parent_id"]),
            "start_timestamp": iso(row.start),
            "end_timestamp": iso(row.start + row.duration),
            "resource_name": row.name,
            "service": span["service"],
            "status": "error" if row.error else "ok",
            "custom": nested(tags) | {"duration": span["duration"]},
        }

    return {"data": [{"type": "spans", "attributes": result(*each)} for each in _datadog_spans()]}


def datadog_trace_reply():
    spans = [
        {key: span[key] for key in ("name", "resource", "service", "error", "duration", "meta")}
        | {"traceID": span["trace_id"], "traceIDFull": row.trace, "spanID": span["span_id"]}
        | {"parentID": span["parent_id"], "startTime": span["start"]}
        for row, span in _datadog_spans()
    ]
    return {"data": {"type": "trace", "attributes": {"is_truncated": False, "spans": spans}}}


def datadog_download():
    spans = {
        str(span["span_id"]): span
        | {key: str(span[key]) for key in ("trace_id", "span_id", "parent_id")}
        | {"start": row.start / 1000, "duration": row.duration / 1000}
        for row, span in _datadog_spans()
    }
    return {"trace": {"root_id": next(iter(spans)), "spans": spans}, "orphaned": [], "is_truncated": False}


def sentry_events():
    """What the SDK wrote, with the link that its JavaScript SDKs can add to a transaction."""
    events = [each for each in documents("sentry-transactions.envelope") if "spans" in each]
    events[-1]["contexts"]["trace"]["links"] = [{"trace_id": t, "span_id": s} for t, s in ROWS[-1].links]
    return events


def sentry_api_event(event):
    def seconds(owner, key):
        return datetime.fromisoformat(owner[key]).timestamp()

    times = ("start_timestamp", "timestamp")
    spans = [span | {key: seconds(span, key) for key in times} for span in event["spans"]]
    return {
        "title": event["transaction"],
        "projectSlug": event["release"].partition("@")[0],
        "startTimestamp": seconds(event, "start_timestamp"),
        "endTimestamp": seconds(event, "timestamp"),
        "contexts": event["contexts"],
        "release": {"version": "5c1f3e9"},
        "tags": [{"key": key, "value": event[key]} for key in ("environment", "server_name")],
        "entries": [{"type": "breadcrumbs", "data": {"values": []}}, {"type": "spans", "data": spans}],
    }


def grafana_columns():
    def tags(values):
        return [{"key": key, "value": value} for key, value in values.items()]

    cells = {
        "traceID": lambda row: row.trace,
        "spanID": lambda row: row.span,
        "parentSpanID": lambda row: row.parent or None,
        "operationName": lambda row: row.name,
        "serviceName": lambda row: row.service,
        "kind": lambda row: row.kind.lower(),
        "statusCode": lambda row: 2 * row.error,
        "instrumentationLibraryName": lambda row: "shop",
        "serviceTags": lambda row: tags(row.resource),
        "startTime": lambda row: float(row.start),
        "duration": lambda row: row.duration,
        "references": lambda row: [{"traceID": t, "spanID": s, "tags": []} for t, s in row.links] or None,
        "tags": lambda row: tags(row.attributes),
    }
    return {name: list(map(cell, ROWS)) for name, cell in cells.items()}


def grafana_frame(columns):
    return {
        "schema": {"fields": [{"name": name} for name in columns]},
        "data": {"values": [*columns.values()]},
    }


def grafana_reply():
    nodes = grafana_frame({"id": ["a"], "title": ["checkout"]})
    return {"results": {"A": {"status": 200, "frames": [grafana_frame(grafana_columns()), nodes]}}}
