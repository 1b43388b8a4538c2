"""A store with a clock that the test moves, and the traffic of a small shop."""

import random
from contextlib import contextmanager

from otel_gap.history import levels
from otel_gap.history.queries import Query
from tests.analysis.builders import EPOCH_NS, client, evidence, send, server, span, table, trace
from tests.receiver.running import pipeline_of

MINUTE_MS = 60_000
START_MS = -(EPOCH_NS // 10**6) % (360 * MINUTE_MS)  # the first whole six hours after the epoch


class Store:
    def __init__(self, location, keep):
        self.pipeline = pipeline_of(store=str(location), keep=keep)
        self.history, self.keep = self.pipeline.store, keep
        self.now = self.written = (EPOCH_NS // 10**6 + START_MS) / 1000
        self.history.writer._clock = lambda: self.now

    def receive(self, *traces):
        self.pipeline._holding.add(table(*traces).combine_chunks().to_batches()[0], now=0)
        self.pipeline.sweep()
        return self.history.writer.flush(60)

    def wait(self, seconds):
        """And does what the writer would have done meanwhile."""
        self.now += seconds
        for step in (levels.expire, levels.roll_up):
            while step(self.history._database, self.keep, self.now):
                pass

    def overview(self, first_minute=None, stop_minute=None, **names):
        since, until = (None if m is None else EPOCH_NS + at(m) * 10**6 for m in (first_minute, stop_minute))
        return self.history.overview(Query(since_ns=since, until_ns=until, **names))

    def counts(self, *minutes, **names):
        return [finding.count for finding in self.overview(*minutes, **names).result.findings]


@contextmanager
def opened(location, keep=7 * 86400):
    store = Store(location, keep)
    store.history.open()
    try:
        yield store
    finally:
        store.history.close(10)


def at(minute):
    return START_MS + minute * MINUTE_MS


def shop_traffic(minute, seed, requests=40):
    """A Kafka wait on one instance, a lock that the agent saw, and a slow way to a callee."""
    rng, traces = random.Random(seed), []
    for number in range(requests):
        when, own = at(minute) + number * 1300, {"instance": f"pod-{number % 2}", "environment": "prod"}
        wait = rng.uniform(300, 1000) if number % 8 == 1 else rng.uniform(1, 9)
        traces.append(trace(server("POST /orders", 0, 10 + wait, send(9, 10), **own), at=when))
        held = rng.uniform(150, 250) if number % 5 == 0 else 2
        code = {"code.file.path": "cart.py", "code.line.number": "7", "otel_gap.thread.gc_ms": "1.5"}
        lock = [evidence("lock", 5, 5 + held, code)] * (held > 2)
        steps = span("load", 0, 5), *lock, span("save", 5 + held, 9 + held)
        traces.append(trace(server("GET /cart", 0, 9 + held, *steps, **own), at=when + 1020))
        way = rng.uniform(200, 400) if number % 4 == 0 else 1
        callee = server("GET /stock", way, way + 20, service="stock")
        call = client("GET", 0, way + 21, callee)
        traces.append(trace(server("GET /item", 0, way + 21, call, service="front"), at=when))
    return traces


def stall(minute, seconds, blocked):
    details = {"otel_gap.stall.kind": "deadlock", "otel_gap.stall.id": "s1", "otel_gap.stall.root": "main"}
    details["otel_gap.stall.blocked"] = str(blocked)
    return trace(span("stall", 0, seconds * 1000, scope="otel_gap", details=details), at=at(minute))
