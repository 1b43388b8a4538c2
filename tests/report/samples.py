"""Exports that the tests of several views share."""

import json
import re
from html import unescape

from otel_gap import Analysis, conventions
from otel_gap.sources.spool import Spool
from otel_gap.span_table import SCHEMA
from tests.analysis.builders import (
    client,
    evidence,
    result_of,
    send,
    server,
    span,
    table,
    trace,
    waiting_request,
)
from tests.support import INCIDENTS

STOCK = INCIDENTS / "stock-4s.otlp.jsonl"
STOCK_TRACE = "39bfc7fd75d0acdf0e9b977a527447d0"
HOSTILE = "</script><img src=x onerror=alert(1)>\"'[red]$x$\x1b[2J\u202e"
PHASES = {"otel_gap.kafka.in-flight_ms": "2700", "otel_gap.kafka.queue_ms": "300"}
CODE = {
    conventions.CODE_FILE: "/app/stock.py",
    conventions.CODE_LINE: "41",
    conventions.CODE_FUNCTION: "reserve",
    conventions.CODE_STACKTRACE: 'File "/app/stock.py", line 41, in reserve\n    time.sleep(0.2)',
}
CHAIN = [
    {"thread": "consumer-1", "count": 124, "waits_for": "a lock", "held_by": "timer", "basis": "proven"},
    {"thread": "timer", "count": 1, "waits_for": "a semaphore", "held_by": None, "basis": "proven"},
    {
        "thread": "the queue",
        "count": 0,
        "waits_for": "a free worker",
        "held_by": "timer",
        "basis": "inferred",
    },
]


def analysis_of(*traces, baseline=()):
    spool = Spool(SCHEMA)
    spool.add(table(*traces))
    spool.flush()
    return Analysis(result_of(*traces, baseline=result_of(*baseline) if baseline else None), spool)


def shop():
    """A measured Kafka wait of 3 s, five sleeps of 0.2 to 0.6 s, and a gap that nothing explains."""
    wait = server("POST /orders", 0, 3010, send(9, 10), evidence("kafka-wait", 10, 3010, PHASES))
    sleeps = [
        trace(
            server("GET /stock", 0, ms + 5, span("query", 0, 5), evidence("sleep", 5, ms + 5, CODE)),
            at=ms * 20,
        )
        for ms in (200, 300, 400, 500, 600)
    ]
    return [trace(wait), *sleeps, trace(server("查询订单", 0, 150, service="search"), at=20_000)]


def stall(chain=CHAIN, root="timer", advice="Give retries a pool of their own.", **columns):
    details = {
        conventions.STALL_KIND: "pool-starvation",
        conventions.STALL_ROOT: root,
        conventions.STALL_BLOCKED: "124",
        conventions.STALL_CHAIN: json.dumps(chain),
        conventions.STALL_ADVICE: advice,
    }
    return trace(span("stall", 0, 30_000, scope="otel_gap", details=details, **columns))


def cliff(name="index product"):
    """Twenty calls a second for 30 s, and then one in five seconds, beside a steady health check."""
    moments = [*range(0, 30_000, 50), *range(30_000, 90_000, 5000)]
    return [
        *(trace(server(name, 0, 8), at=at) for at in moments),
        *(trace(server("GET /health", 0, 1), at=at) for at in range(0, 90_000, 1000)),
    ]


def hostile(text=HOSTILE):
    """Other people's text in every place that a view shows."""
    details = dict.fromkeys(CODE, text)
    whose = dict.fromkeys(("service", "namespace", "environment", "instance", "version"), text)
    children = [span(text, 0, 5), evidence("sleep", 5, 900, details | {conventions.DETAIL: text})]
    call = client(text, 0, 400, server(text, 300, 400, service=f"{text}2"), peer_address=text)
    return [
        trace(server(text, 0, 900, *children, **whose), trace_id=text),
        waiting_request(500, name=text, send_columns={"topic": text}),
        trace(server(f"{text}3", 0, 490, call, client(text, 400, 490, peer_address=text))),
        stall([dict.fromkeys([*CHAIN[0], "at", "text"], text)], text, text, **whose),
    ]


def values(chart, *fields):
    """The distinct rows, of any layer, that have these fields."""
    rows = (row for dataset in chart.to_dict()["datasets"].values() for row in dataset)
    return {tuple(row[field] for field in fields) for row in rows if set(fields) <= set(row)}


def words_of(page):
    return " ".join(unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", page, flags=re.S)).split())
