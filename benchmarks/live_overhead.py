"""What `--gap_detect all` costs, against the plain SDK in the same run.

    python -m benchmarks.live_overhead [spans] [flask] [flask-dropping] [idle]

The two sides take turns in short rounds, so that a change in the machine's speed meets both alike.
Spans go through the SDK's batch processor. In `flask` they are then encoded as OTLP; elsewhere they are
dropped, which flatters the plain SDK.
"""

import argparse
import os
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import cycle, islice, permutations
from pathlib import Path
from statistics import median

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.trace import SpanKind

from benchmarks.sdk import DroppingExporter, EncodingExporter, instrumented, new_provider
from otel_gap import GapInstrumentor
from tests.servers import free_port, listening, running


def agent(provider, meters=None):
    return instrumented(GapInstrumentor(), tracer_provider=provider, meter_provider=meters, detect="all")


def summary(ratios):
    """The median, and the range that holds the true one with 95% confidence."""
    ordered, middle, reach = sorted(ratios), len(ratios) // 2, round(len(ratios) ** 0.5)
    return f"{median(ratios):.3f} ({ordered[middle - reach]:.3f} to {ordered[middle + reach]:.3f})"


def spans(rounds=150, requests=100):
    provider = new_provider()
    tracer = provider.get_tracer("benchmark")
    meters = MeterProvider([InMemoryMetricReader()])

    def cpu_per_request(side):
        with side:
            started = time.process_time()
            for _ in range(requests):
                with tracer.start_as_current_span("request", kind=SpanKind.SERVER):
                    for _ in range(9):
                        with tracer.start_as_current_span("step"):
                            pass
            provider.force_flush()
            return (time.process_time() - started) / requests

    times = [
        [cpu_per_request(side) for side in (nullcontext(), agent(provider), agent(provider, meters))]
        for _ in range(rounds)
    ]
    print(f"ten empty spans, plain SDK: {median(each[0] for each in times) * 1e6:.0f} us of CPU")
    print("  agent:", summary([each[1] / each[0] for each in times]))
    print("  agent with metrics:", summary([each[2] / each[0] for each in times]))


def flask_app(encodes):
    """Three spans, and next to nothing else. `/off`, `/on` and `/metrics` switch the agent."""
    from flask import Flask
    from opentelemetry.instrumentation.flask import FlaskInstrumentor

    app, stack = Flask(__name__), ExitStack()
    provider = new_provider(EncodingExporter if encodes else DroppingExporter)
    meters = MeterProvider([InMemoryMetricReader()])
    FlaskInstrumentor().instrument_app(app, tracer_provider=provider, meter_provider=meters)
    tracer = provider.get_tracer("shop")

    @app.get("/orders/<int:number>")
    def order(number):
        with tracer.start_as_current_span("load"):
            lines = [{"item": item, "price": item * 1.5} for item in range(20)]
        with tracer.start_as_current_span("price"):
            return {"order": number, "lines": lines, "total": sum(line["price"] for line in lines)}

    @app.get("/<any(off, on, metrics):state>")
    def switch(state):
        stack.close()
        if state != "off":
            stack.enter_context(agent(provider, meters if state == "metrics" else None))
        return state

    return app


def flask(encodes, rounds=360, seconds=0.2):
    port = free_port()

    def get(path):
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            assert b" 200 " in connection.makefile("rb").read()[:20]

    def throughput(state):
        get(f"/{state}")
        for _ in range(10):  # past the cost of switching
            get("/orders/7")
        done, started = [], time.perf_counter()

        def client():
            while time.perf_counter() < started + seconds:
                done.append(get("/orders/7"))

        clients = [threading.Thread(target=client) for _ in range(3)]
        for each in clients:
            each.start()
        for each in clients:
            each.join()
        return len(done) / (time.perf_counter() - started)

    # One process serves both sides: two of the same program differ by more than the agent costs.
    app = f"{__spec__.name}:flask_app({encodes})"
    command = [sys.executable, "-m", "gunicorn", "-b", f"127.0.0.1:{port}", app]
    with (
        tempfile.TemporaryDirectory() as folder,
        running(command, Path(folder, "log"), lambda: listening(port)),
    ):
        throughput("on")
        orders = islice(cycle(permutations(("off", "on", "metrics"))), rounds)
        rates = [{state: throughput(state) for state in order} for order in orders]
    print(f"Flask under gunicorn, with its spans {'encoded as OTLP' if encodes else 'dropped'}")
    print(f"  plain SDK: {median(each['off'] for each in rates):.0f} requests a second")
    print("  agent:", summary([each["on"] / each["off"] for each in rates]))
    print("  agent with metrics:", summary([each["metrics"] / each["off"] for each in rates]))


def idle(seconds=20):
    stop = threading.Event()
    for _ in range(20):
        threading.Thread(target=stop.wait).start()
    with agent(new_provider()):
        started = time.process_time()
        time.sleep(seconds)
        print(f"idle, with 20 threads: {(time.process_time() - started) / seconds:.2%} of a core")
    stop.set()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {
        "spans": spans,
        "flask": partial(flask, True),
        "flask-dropping": partial(flask, False),
        "idle": idle,
    }
    parser.add_argument("parts", nargs="*", default=list(parts))
    print(f"Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    for part in parser.parse_args().parts:
        parts[part]()
