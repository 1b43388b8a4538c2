#!/usr/bin/env python3
"""Write a seeded, synthetic OTLP JSON Lines export: the input of the speed benchmarks.

Shaped like a Collector file export: one request a line, spans grouped by service,
a trace spread over several lines, children before their parents. One Kafka send in
eighty is followed by a hidden wait of 0.2 to 4 s.

    make_traces.py SPANS OUT [--seed N]
"""

import argparse
import json
import random
from collections import defaultdict
from typing import Any

MS = 1_000_000
SERVER, CLIENT, PRODUCER = 2, 3, 4
SERVICES = ["gateway", "coupons", "orders", "pricing", "stock", "risk"]
SPANS_PER_LINE = 512

Span = dict[str, Any]


def attributes(values: dict[str, str | int]) -> list[dict[str, Any]]:
    return [
        {"key": k, "value": {"intValue": str(v)} if isinstance(v, int) else {"stringValue": v}}
        for k, v in values.items()
    ]


class Trace:
    """One random request tree; `spans` holds (service, span) in the order they end."""

    def __init__(self, rng: random.Random, start: int) -> None:
        self.rng = rng
        self.id = f"{rng.getrandbits(128):032x}"
        self.spans: list[tuple[str, Span]] = []
        self.serve(0, "", start)

    def new_id(self) -> str:
        return f"{self.rng.getrandbits(64):016x}"

    def add(
        self,
        depth: int,
        span_id: str,
        parent: str,
        name: str,
        kind: int,
        start: int,
        end: int,
        values: dict[str, str | int],
    ) -> int:
        self.spans.append(
            (
                SERVICES[depth],
                {
                    "traceId": self.id,
                    "spanId": span_id,
                    "parentSpanId": parent,
                    "flags": 256,
                    "name": name,
                    "kind": kind,
                    "startTimeUnixNano": str(start),
                    "endTimeUnixNano": str(end),
                    "attributes": attributes(values),
                    "status": {},
                },
            )
        )
        return end

    def serve(self, depth: int, parent: str, start: int) -> int:
        rng, span_id, now = self.rng, self.new_id(), start
        for _ in range(rng.randint(2, 6)):
            now += rng.randint(10_000, 400_000)
            roll = rng.random()
            if roll < 0.25 and depth + 1 < len(SERVICES):
                now = max([self.call(depth, span_id, now + i * 50_000) for i in range(rng.randint(1, 2))])
            elif roll < 0.45:
                now = self.send(depth, span_id, now)
            else:
                now = self.query(depth, span_id, now)
        route = f"/{SERVICES[depth]}/v{rng.randint(1, 4)}"
        return self.add(
            depth,
            span_id,
            parent,
            f"POST {route}",
            SERVER,
            start,
            now + rng.randint(10_000, 400_000),
            {
                "http.request.method": "POST",
                "http.route": route,
                "http.response.status_code": 200,
                "thread.id": rng.randint(1, 64),
            },
        )

    def call(self, depth: int, parent: str, start: int) -> int:
        span_id = self.new_id()
        end = self.serve(depth + 1, span_id, start + self.rng.randint(100_000, 900_000))
        return self.add(
            depth,
            span_id,
            parent,
            "POST",
            CLIENT,
            start,
            end + self.rng.randint(100_000, 900_000),
            {"http.request.method": "POST", "server.address": SERVICES[depth + 1], "server.port": 8080},
        )

    def send(self, depth: int, parent: str, start: int) -> int:
        topic = f"{SERVICES[depth]}-events"
        end = self.add(
            depth,
            self.new_id(),
            parent,
            f"{topic} send",
            PRODUCER,
            start,
            start + self.rng.randint(100_000, MS),
            {"messaging.system": "kafka", "messaging.destination.name": topic},
        )
        hidden = self.rng.randint(200, 4000) * MS if self.rng.random() < 0.0125 else 0
        return end + hidden

    def query(self, depth: int, parent: str, start: int) -> int:
        table = self.rng.choice(["coupon", "account", "blacklist", "ledger"])
        return self.add(
            depth,
            self.new_id(),
            parent,
            f"SELECT {table}",
            CLIENT,
            start,
            start + self.rng.randint(MS, 9 * MS),
            {
                "db.system.name": "mysql",
                "server.address": "db",
                "db.query.text": f"SELECT * FROM {table} WHERE id = ?",
            },
        )


def request_line(service: str, spans: list[Span]) -> str:
    return (
        json.dumps(
            {
                "resourceSpans": [
                    {
                        "resource": {
                            "attributes": attributes({"service.name": service, "host.name": f"{service}-0"})
                        },
                        "scopeSpans": [{"scope": {"name": "synthetic"}, "spans": spans}],
                    }
                ]
            },
            separators=(",", ":"),
        )
        + "\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("spans", type=int, help="write whole traces until there are this many spans")
    parser.add_argument("out")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    rng = random.Random(args.seed)
    pending: dict[str, list[Span]] = defaultdict(list)
    written = traces = 0
    with open(args.out, "w", encoding="utf-8") as out:
        while written < args.spans:
            trace = Trace(rng, 1_790_000_000_000_000_000 + traces * 5 * MS)
            traces += 1
            written += len(trace.spans)
            for service, span in trace.spans:
                pending[service].append(span)
                if len(pending[service]) == SPANS_PER_LINE:
                    out.write(request_line(service, pending.pop(service)))
        out.writelines(request_line(service, spans) for service, spans in pending.items())
    print(f"{written} spans, {traces} traces")


if __name__ == "__main__":
    main()
