#!/usr/bin/env python3
"""Sends small requests that are costly to decode, each to a fresh `otel-gap serve --max-memory 32`.

Prints the reply and the peak memory of all its processes, up to the end of the request's analysis and of one
query. Exits with 1 if any passes 600 MB. Needs Linux.
"""

import argparse
import gzip
import http.client
import re
import sys
import tempfile
import time
from pathlib import Path

from serve_load import children, scrape, serving

from otel_gap.receiver.splitting import length_delimited as field

LIMIT_MB = 600
SIZE = (32 << 20) - 4096  # just under the largest request that it takes
TIMES = (
    b"\x39" + (179 * 10**16).to_bytes(8, "little") + b"\x41" + (179 * 10**16 + 10**9).to_bytes(8, "little")
)


def filled(item, size=SIZE):
    return item * (size // len(item))


def span(number=1, trace=1, name=b"a", more=b""):
    ids = field(1, trace.to_bytes(16)) + field(2, number.to_bytes(8))
    return field(2, ids + field(5, name) + TIMES + more)


def request(spans, service=b"shop"):
    resource = field(1, field(1, field(1, b"service.name") + field(2, field(1, service))))
    return field(1, resource + field(2, spans))


def in_json(spans):
    return b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b]}]}]}' % spans


def json_span(more):
    times = b'"startTimeUnixNano":1790000000000000000,"endTimeUnixNano":1790000001000000000'
    return b'{"traceId":"%032x","spanId":"%016x",%b,%b}' % (1, 1, times, more)


def word(number):
    """A name in which the analysis sees no id."""
    return str(number).translate(str.maketrans("0123456789", "ghijklmnop")).encode()


def gap_in(number, name=b"a"):
    child = field(1, number.to_bytes(16)) + field(2, b"c" * 8) + field(4, (1).to_bytes(8)) + TIMES[:9]
    return span(1, number, name, b"\x30\x02") + field(2, child + b"\x41" + TIMES[1:9])


CASES = {
    "4 million empty spans": lambda: request(b"\x12\x00" * 4_000_000),
    "empty resources": lambda: filled(b"\x0a\x00"),
    "one span of empty links": lambda: request(span(more=filled(b"\x6a\x00"))),
    "many spans of empty links": lambda: request(filled(span(more=b"\x6a\x00" * 100_000))),
    "many spans of links": lambda: request(filled(span(more=b"\x6a\x03\x12\x01a" * 40_000))),
    "many spans of empty attributes": lambda: request(filled(span(more=b"\x4a\x00" * 100_000))),
    "130,000 traces with a gap in half": lambda: request(b"".join(map(gap_in, range(1, 65_000)))),
    "one trace of 130,000 spans": lambda: request(
        b"".join(span(n + 1, more=field(4, n.to_bytes(8))) for n in range(130_000))
    ),
    "65,000 findings": lambda: request(b"".join(gap_in(n, word(n)) for n in range(1, 65_000))),
    "7,000 findings": lambda: request(b"".join(gap_in(n, word(n)) for n in range(1, 7000))),
    "a long service with many names": lambda: request(
        b"".join(gap_in(n, word(n)) for n in range(1, 4000)), b"s" * 100_000
    ),
    "JSON: empty spans": lambda: in_json(filled(b"{},", SIZE // 2) + b"{}"),
    "JSON: 500,000 empty spans": lambda: in_json(b"{}," * 500_000 + b"{}"),
    "JSON: 500,000 empty attributes": lambda: in_json(json_span(b'"attributes":[%b{}]' % (b"{}," * 500_000))),
    "JSON: one long name": lambda: in_json(json_span('"name":"😀'.encode() + filled(b"a", SIZE // 2) + b'"')),
    "JSON: one long id": lambda: in_json(
        json_span('"parentSpanId":"😀'.encode() + filled(b"a", SIZE // 2) + b'"')
    ),
    "JSON: one long attribute": lambda: in_json(
        json_span(
            '"attributes":[{"key":"otel_gap.cause","value":{"stringValue":"😀'.encode()
            + filled(b"a", SIZE // 2)
            + b'"}}]'
        )
    ),
}


def peak_mb(pid):
    """The sum of each process's own peak, which is at least the peak of their sum."""
    own = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6
    return own + sum(map(peak_mb, children(pid)))


def attempt(name, folder):
    body = gzip.compress(CASES[name](), 3)
    media_type = "application/json" if name.startswith("JSON") else "application/x-protobuf"
    options = (
        "--max-memory",
        "32",
        "--quiet-after",
        "100ms",
        "--max-wait",
        "1s",
        "--store",
        f"{folder}/gaps.db",
    )
    with serving(*options) as (server, address, _):
        connection = http.client.HTTPConnection(address)
        connection.request(
            "POST", "/v1/traces", body, {"Content-Type": media_type, "Content-Encoding": "gzip"}
        )
        status = connection.getresponse().status
        while True:
            totals = scrape(address)
            spans = {each: totals["serve_spans_total", each] for each in ("analyzed", "repeated", "failed")}
            if sum(spans.values()) >= totals["serve_spans_total", "accepted"]:
                break
            time.sleep(1)
        connection = http.client.HTTPConnection(address)
        connection.request("GET", "/api/findings")
        connection.getresponse().read()
        peak = peak_mb(server.pid)
    print(f"{name:36} {len(body) / 1000:6.0f} kB  status {status}  {peak:5.0f} MB", flush=True)
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="a pattern for the cases' names")
    peaks = []
    for name in filter(re.compile(parser.parse_args().only).search, CASES):
        with tempfile.TemporaryDirectory() as folder:
            peaks.append(attempt(name, folder))
    sys.exit(max(peaks) > LIMIT_MB)


if __name__ == "__main__":
    main()
