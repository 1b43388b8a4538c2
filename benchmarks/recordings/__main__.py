"""How fast a flight recording is read, and what recording with otel-gap.jfc costs a JVM.

python -m benchmarks.recordings speed [--megabytes 100] [--patience 3] [--keep FOLDER]
python -m benchmarks.recordings cost [--rounds 3]
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.recordings.jvm import SETTINGS
from tests.servers.jdks import jdk

PROGRAM = Path(__file__).with_name("Busy.java")
_THREADS, _WAITS = 16, 200
_BYTES_AN_EVENT = 28


def serve(tools, folder, settings, *arguments):
    """Runs the program, and returns the CPU seconds and the elapsed seconds of its requests."""
    recorder = (
        [f"-XX:StartFlightRecording=filename=busy.jfr,maxsize=0,settings={settings}"] if settings else []
    )
    command = [tools / "java", "-XX:+UseSerialGC", *recorder, "Busy", *map(str, arguments)]
    printed = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return [float(word) for word in printed.splitlines()[-1].split()]


def measure(command, folder, max_seconds=float("inf")):
    """Seconds, CPU seconds, peak MB, and whether it finished in time."""
    began, finished = time.monotonic(), True
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        time.sleep(0.02)
        if finished and time.monotonic() - began > max_seconds:
            finished = False
            os.kill(process.pid, 9)
    _, process.returncode, usage = ended
    if finished and process.returncode:
        sys.exit(f"{command} failed")
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, finished


def record_enough(tools, folder, size):
    """Adds runs to `all.jfr` and `all.csv`, as restarts of one service, until the recording has this size."""
    recording, spans = folder / "all.jfr", folder / "all.csv"
    (folder / "every-wait.jfc").write_text(SETTINGS.read_text().replace(">1 ms<", ">0 ms<"))
    recording.touch()
    while (missing := size - recording.stat().st_size) > 0:
        requests = math.ceil(missing / _BYTES_AN_EVENT / _THREADS / _WAITS)
        serve(tools, folder, "./every-wait.jfc", _THREADS, requests, _WAITS, 500, 0)
        rows = (folder / "spans.csv").read_text().splitlines(keepends=True)[spans.exists() :]
        with recording.open("ab") as chunks, spans.open("a") as table:
            chunks.write((folder / "busy.jfr").read_bytes())
            table.writelines(rows)


def speed(tools, folder, arguments):
    record_enough(tools, folder, arguments.megabytes * 1e6)
    print(f"{(folder / 'all.jfr').stat().st_size / 1e6:.0f} MB, all of whose waits lie in gaps")
    print("| | seconds | CPU seconds | peak MB |\n| --- | --- | --- | --- |")
    ours = measure([sys.executable, "-m", "otel_gap", "analyze", "all.csv", "all.jfr"], folder)
    theirs = measure([tools / "jfr", "print", "--json", "all.jfr"], folder, ours[0] * arguments.patience)
    for name, (seconds, cpu, peak, finished) in (("otel-gap analyze", ours), ("jfr print --json", theirs)):
        print(f"| `{name}` | {'' if finished else 'stopped after '}{seconds:.1f} | {cpu:.1f} | {peak:.0f} |")


def cost(tools, folder, arguments):
    threads, requests, waits = 16, 200, 4
    runs = {"none": None, "default": "default", "otel-gap.jfc": SETTINGS}
    cpu_us, sizes = {name: [] for name in runs}, dict.fromkeys(runs, 0)
    for _ in range(arguments.rounds):
        for name, settings in runs.items():
            cpu, _ = serve(tools, folder, settings, threads, requests, waits, 5000, 200_000)
            cpu_us[name].append(cpu * 1e6 / (threads * requests))
            sizes[name] = (folder / "busy.jfr").stat().st_size if settings else 0
    print(f"{threads * requests:,} requests, each with {waits} waits of 5 ms")
    print("| recording | CPU a request, µs (least to most) | against none | MB |\n| --- | --- | --- | --- |")
    for name, each in cpu_us.items():
        median = statistics.median(each)
        more = median / statistics.median(cpu_us["none"]) - 1
        print(
            f"| {name} | {median:.0f} ({min(each):.0f} to {max(each):.0f}) | {more:+.0%} "
            f"| {sizes[name] / 1e6:.1f} |"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=("speed", "cost"))
    parser.add_argument("--jdk", type=int, default=17)
    parser.add_argument("--megabytes", type=float, default=100)
    parser.add_argument("--patience", type=float, default=3, help="stop jfr after so many times our own time")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="keep the recording here, and use it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, tools = arguments.keep or Path(scratch), jdk(arguments.jdk)
        folder.mkdir(exist_ok=True)
        subprocess.run([tools / "javac", "-nowarn", "-d", folder, PROGRAM], check=True)
        {"speed": speed, "cost": cost}[arguments.benchmark](tools, folder, arguments)


if __name__ == "__main__":
    main()
