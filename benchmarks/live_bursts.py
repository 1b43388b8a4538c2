"""What the agent costs at its worst moments: many gaps that end at once, and a look at many threads.

python -m benchmarks.live_bursts [drain] [look] [--threads 3000]
"""

import argparse
import asyncio
import gc
import logging
import sys
import threading
import time
from contextlib import nullcontext
from statistics import median

from opentelemetry.trace import SpanKind

from benchmarks.live_overhead import agent
from benchmarks.sdk import instrumented, new_provider
from otel_gap import GapInstrumentor


def drain(options, requests=2000, rounds=3):
    """The requests await one event while the service allocates, and so collects, for a few seconds."""
    provider = new_provider()
    tracer = provider.get_tracer("benchmark")

    async def request(event):
        with tracer.start_as_current_span("GET /", kind=SpanKind.SERVER):
            await event.wait()

    async def loops_cpu():
        event = asyncio.Event()
        tasks = [asyncio.create_task(request(event)) for _ in range(requests)]
        for _ in range(600):
            await asyncio.sleep(0.006)
            _ = [[] for _ in range(3000)]
        started = time.thread_time()
        event.set()
        await asyncio.gather(*tasks)
        return time.thread_time() - started

    def measure(side):
        with side:
            return asyncio.run(loops_cpu())

    times = [(measure(nullcontext()), measure(agent(provider))) for _ in range(rounds)]
    plain, ours = map(median, zip(*times, strict=True))
    print(f"ending {requests:,} gaps: {ours * 1e3:.0f} ms of the loop's CPU against {plain * 1e3:.0f} ms")
    print(f"  agent/plain: {ours / plain:.1f}")


def look(options, seconds=6):
    """Each thread is 30 frames deep, in a span, and behind one lock, so it is sampled and is in a stall."""
    provider = new_provider()
    tracer = provider.get_tracer("benchmark")
    lock = threading.Lock()

    def wait(depth):
        if depth:
            return wait(depth - 1)
        with tracer.start_as_current_span("GET /", kind=SpanKind.SERVER), lock:
            return None

    def longest_hold(side):
        """By the wall clock, and by the process's CPU time, which other programs cannot add to."""
        with side, lock:
            threads = [threading.Thread(target=wait, args=(30,)) for _ in range(options.threads)]
            for thread in threads:
                thread.start()
            gc.collect()
            wall = cpu = 0
            end = time.monotonic() + seconds
            while (started := time.monotonic()) < end:
                used = time.process_time()
                time.sleep(0.001)
                cpu = max(cpu, time.process_time() - used)
                wall = max(wall, time.monotonic() - started - 0.001)
        for thread in threads:
            thread.join()
        return f"{wall * 1e3:.1f} ms ({cpu * 1e3:.1f} ms of CPU)"

    stalls = []
    logging.getLogger("otel_gap").addFilter(lambda record: stalls.append(record.getMessage()))
    print(f"the longest hold among {options.threads:,} threads, plain SDK: {longest_hold(nullcontext())}")
    watched = instrumented(GapInstrumentor(), tracer_provider=provider, detect="all", stall_after=3)
    print(f"  agent: {longest_hold(watched)}")
    assert any("no progress" in each for each in stalls), "the stall watch never looked"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {"drain": drain, "look": look}
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--threads", type=int, default=3000)
    options = parser.parse_args()
    logging.getLogger("otel_gap").propagate = False
    logging.getLogger("otel_gap").addHandler(logging.NullHandler())
    print(f"Python {sys.version.split()[0]}")
    for part in options.parts:
        parts[part](options)
