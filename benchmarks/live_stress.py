"""Tries to crash or hang a process under the agent: a low GC threshold, thread churn, finalizers and forks.

python -m benchmarks.live_stress [--seconds 600]
"""

import argparse
import asyncio
import faulthandler
import gc
import logging
import os
import random
import resource
import signal
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.trace import SpanKind

from otel_gap import GapInstrumentor
from otel_gap.agent import guard

PATIENCE = 60
THRESHOLD = (5, 2, 2)
counts = Counter()
provider = TracerProvider()
tracer = provider.get_tracer("stress")
lock = threading.Lock()


class Counting(SpanProcessor):
    def on_end(self, span):
        counts[span.name.split()[0]] += 1


class Garbage:
    """A cycle whose finalizer lets go of the GIL, and ends a span."""

    def __init__(self):
        self.me = self
        self.local = threading.local()
        self.span = tracer.start_span("finalized", kind=SpanKind.SERVER)

    def __del__(self):
        time.sleep(0)
        self.span.end()


def request():
    return tracer.start_as_current_span("request", kind=SpanKind.SERVER)


def nested(depth):
    Garbage()
    if depth:
        yield from nested(depth - 1)
    yield time.sleep(random.random() / 500)


def handle():
    with request():
        list(nested(random.randrange(12)))
        with tracer.start_as_current_span("step"), lock:
            sum(len([each]) for each in range(2000))
        time.sleep(random.choice([0.3] + [0.01] * 50))


def churn():
    threads = [threading.Thread(target=handle) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    counts["threads"] += len(threads)


def pool():
    with ThreadPoolExecutor(2) as executor, request():
        for future in [executor.submit(handle) for _ in range(4)]:
            future.result()


def loop():
    async def task():
        with request():
            await asyncio.wait_for(asyncio.sleep(random.random() / 50), 30)
            time.sleep(0.002)

    async def several():
        await asyncio.gather(*(task() for _ in range(10)))

    asyncio.run(several())


def fork():
    if not (child := os.fork()):
        signal.alarm(PATIENCE)
        gaps = counts["gap"]
        with request():
            time.sleep(0.03)
        provider.force_flush()
        is_watched = counts["gap"] > gaps and not guard._failures
        GapInstrumentor().uninstrument()
        os._exit(0 if is_watched and gc.get_threshold() == THRESHOLD else 1)
    status = os.waitpid(child, 0)[1]
    assert status == 0, f"a child ended with status {status}"
    counts["forks"] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    end = time.monotonic() + parser.parse_args().seconds
    warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
    logging.getLogger("otel_gap").addFilter(lambda record: record.exc_info)
    provider.add_span_processor(Counting())
    meters = MeterProvider([InMemoryMetricReader()])
    GapInstrumentor().instrument(
        tracer_provider=provider, meter_provider=meters, detect="all", min_gap="10ms", stall_after="200ms"
    )
    gc.freeze()  # or the old objects would make full collections rare
    gc.set_threshold(*THRESHOLD)
    beats = {}

    def repeat(work):
        while time.monotonic() < end:
            beats[work] = time.monotonic()
            work()

    with ThreadPoolExecutor() as executor:
        runs = [executor.submit(repeat, work) for work in (churn, pool, loop)]
        while time.monotonic() < end:
            fork()
            time.sleep(0.1)
            if time.monotonic() - min(beats.values()) > PATIENCE:
                faulthandler.dump_traceback()
                os._exit(1)
            signal.alarm(PATIENCE)  # needs no GIL, so it ends a deadlocked interpreter too
        for run in runs:
            run.result()
    GapInstrumentor().uninstrument()
    assert gc.get_threshold() == THRESHOLD and gc.isenabled() and not guard._failures
    assert counts["gap"] and counts["forks"] and counts["finalized"]
    print(dict(counts), f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    faulthandler.enable()
    main()
