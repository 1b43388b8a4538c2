#!/usr/bin/env python3
"""Times queries on a week of history in which 1,000 findings each have gaps in every minute.

Ten minutes of traffic are analysed, and their summaries are added up to one row of each level. Those rows are
written again for each period of the week, as the receiver's roll-ups would have left them. A real `serve`
answers the queries, whose counts are checked. Exits with 1 if the median of any is a second or more.
"""

import argparse
import http.client
import json
import random
import sys
import tempfile
import time
from datetime import UTC, datetime
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
from serve_hostile import word
from serve_load import cpu_seconds, serving

from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.selection import Selection
from otel_gap.analysis.stages import Context, run_stages
from otel_gap.history import levels
from otel_gap.history.database import SUMMARIES, HistoryDatabase
from otel_gap.history.measures import Batch, summary_of
from otel_gap.history.summary import Summary
from otel_gap.span_table import SCHEMA, Kind

SERVICES, ENDPOINTS, STEPS = 50, 5, 4  # a finding after each step
CALLS = 40  # of an endpoint in a minute, of which half have one gap


def one_minute(rng):
    """The summary of minute 0."""
    rows = []
    for endpoint in range(SERVICES * ENDPOINTS):
        for call in range(CALLS):
            own = {"trace_id": f"{rng.getrandbits(128):032x}", "follows_from": False, "error": False}
            own |= {"service": f"service-{endpoint % SERVICES}", "instance": f"pod-{call % 3}"}
            began = now = 10**9 + call * 10**9 + rng.randrange(10**9)
            for step in range(STEPS):
                end = now + int(rng.lognormvariate(15, 0.7))
                rows.append(
                    own
                    | {
                        "span_id": str(step + 1),
                        "parent_id": "9",
                        "name": f"step {step}",
                        "kind": Kind.CLIENT,
                    }
                    | {"start_ns": now, "end_ns": end, "peer_system": ("mysql", "redis")[step % 2]}
                )
                now = end + (10**8 + int(rng.lognormvariate(19.5, 0.8))) * (call % (2 * STEPS) == step)
            name = f"GET /{word(endpoint).decode()}"
            rows.append(
                own | {"span_id": "9", "name": name, "kind": Kind.SERVER, "start_ns": began, "end_ns": now}
            )
    spans, context = pa.Table.from_pylist(rows, SCHEMA), Context(Selection())
    part = analyze_partition(spans, context.selection)
    part.totals.notices.clear()  # that the times are in 1970
    return summary_of(Batch(spans, part, context, run_stages([part], context)["final_gaps"]), ())


def moved(summary, minute):
    def table(rows):
        return rows.set_column(0, "minute", pc.add(rows["minute"], pa.scalar(minute, pa.int32())))

    return Summary(table(summary.measures), table(summary.records))


def fill(database, first, now, edges):
    """The size of the summaries. To save time, those that no query from `edges` reads are left empty."""
    rng, size = random.Random(1), 0
    minutes = [one_minute(rng) for _ in range(10)]
    whole, parts = None, [moved(summary, number) for number, summary in enumerate(minutes)]
    for level, (width, course) in list(enumerate(levels.LEVELS))[1:]:
        if level > 2:
            step = levels.LEVELS[level - 1].minutes
            parts = [moved(whole, at) for at in range(0, width, step)]
        whole = Summary.sum_of(parts, width, course) if level > 1 else None
        above = levels.LEVELS[level + 1].minutes if level + 1 < len(levels.LEVELS) else None
        for start in range(first, now - width + 1, width):
            is_read = not above or any(abs(start - edge) <= above for edge in (*edges, first, now))
            if is_read or level == 4 or (level == 3 and start >= now - 1500):
                summary = moved(whole or minutes[start % 10], start)
                (row,) = levels.summary_rows(summary, level, 0)
                row_size = len(row["data"])
            else:
                row = row | {"id": f"{level} {start}", "data": b""}
                row |= {"first_minute": start, "last_minute": start + width - 1}
            size += row_size
            row["written"] = (start + width) * 60 - 1
            row["rolled_up"] = bool(above) and (start // above + 1) * above <= now
            with database.transaction() as connection:
                connection.execute(SUMMARIES.insert(), row)
    return size


def ask(address, path):
    connection, began = http.client.HTTPConnection(address), time.monotonic()
    connection.request("GET", path)
    reply = connection.getresponse()
    body = reply.read()
    assert reply.status == 200, body
    return time.monotonic() - began, body


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--store", help="an empty database; by default a temporary SQLite file")
    arguments = parser.parse_args()
    now, length = int(time.time()) // 60, round(arguments.days * 1440)
    with tempfile.TemporaryDirectory() as folder:
        store = arguments.store or f"{folder}/gaps.db"
        edges = [now - length, now - 1440, now - 60]
        size = fill(HistoryDatabase(store), (now - length) // 1440 * 1440, now, edges)
        result = {"summaries_mb": round(size / 1e6)}
        with serving("--store", store, "--keep", "30d") as (server, address, _):
            for name, minutes, service in [
                ("all days", length, ""),
                ("all days, one service", length, "service-7"),
                ("one day", min(length, 1440), ""),
                ("one hour", 60, ""),
            ]:
                since = datetime.fromtimestamp((now - minutes) * 60, UTC).strftime("%FT%TZ")
                used = cpu_seconds(server.pid)
                answers = [ask(address, f"/api/findings?since={since}&service={service}") for _ in range(5)]
                counts = [finding["count"] for finding in json.loads(answers[0][1])["findings"]]
                assert (
                    counts
                    == [minutes * CALLS // (2 * STEPS)] * (1 if service else SERVICES) * ENDPOINTS * STEPS
                )
                result[name] = round(median(seconds for seconds, _ in answers), 2)
                print(f"{name}: {(cpu_seconds(server.pid) - used) / 5:.2f} s of CPU a query", file=sys.stderr)
    print(json.dumps(result, indent=2))
    sys.exit(max(list(result.values())[1:]) >= 1)


if __name__ == "__main__":
    main()
