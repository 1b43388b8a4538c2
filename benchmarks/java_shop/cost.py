"""Measures what a flight recording costs the service in throughput, with the JVM's defaults and with ours.

python -m benchmarks.java_shop.cost [--jdk N] [--rounds N] [--seconds N]
"""

import argparse
import random
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import psutil

from benchmarks.java_shop.deployment import backing_services, deployed
from tests.support import ROOT

CLIENTS = 16  # more than the pool has connections, so that threads also wait
_WARM_UP_SECONDS = 60


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.java_shop.cost", description=__doc__)
    parser.add_argument("--jdk", type=int, default=25)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=4, help="of load, for each setting in each round")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    (ours,) = ROOT.glob("otel_gap/**/*.jfc")
    settings = {"no recording": None, "default": "default", ours.name: ours}
    results = {name: [] for name in settings}
    order = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch, backing_services(Path(scratch)) as variables:
        # Every request is traced, but writing the spans out as JSON would be most of the work.
        variables |= {"OTEL_TRACES_EXPORTER": "none"}
        with deployed(options.jdk, variables, Path(scratch, "shop.log")) as service:
            recording = Path(scratch, "shop.jfr")
            _measure(service, ours, recording, _WARM_UP_SECONDS)
            for _ in range(options.rounds):
                for name in order.sample(list(settings), len(settings)):
                    results[name].append(_measure(service, settings[name], recording, options.seconds))
    _print(results)


def _measure(service, settings, recording, seconds):
    """Requests a second, the JVM's CPU for each in microseconds, and the recording's megabytes."""
    if settings:
        service.tool("jcmd", "JFR.start", "name=cost", f"settings={settings}")
    _load(service.port, 2)  # starting or stopping a recording makes the JVM compile some code again
    jvm = psutil.Process(service.pid)
    cpu = sum(jvm.cpu_times()[:2])
    requests = _load(service.port, seconds)
    cpu = sum(jvm.cpu_times()[:2]) - cpu
    if settings:
        service.tool("jcmd", "JFR.stop", "name=cost", f"filename={recording}")
    return requests / seconds, cpu / requests * 1e6, recording.stat().st_size / 1e6 if settings else 0


def _load(port, seconds):
    end = time.monotonic() + seconds

    def client(_):
        requests = 0
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
            while time.monotonic() < end:
                connection.request("GET", "/prompt-ack")
                reply = connection.getresponse()
                reply.read()
                if reply.status != 200:
                    raise RuntimeError(f"the service answered {reply.status}")
                requests += 1
        return requests

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(client, range(CLIENTS)))


def _print(results):
    print(f"{'':14}{'requests/s':>11}{'CPU us':>8}{'MB':>6}  throughput against no recording (quartiles)")
    for name, rounds in results.items():
        rate, cpu, size = map(statistics.median, zip(*rounds, strict=True))
        ratios = [each[0] / plain[0] for each, plain in zip(rounds, results["no recording"], strict=True)]
        low, middle, high = statistics.quantiles(ratios)
        print(f"{name:14}{rate:11.0f}{cpu:8.0f}{size:6.1f}  {middle:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
