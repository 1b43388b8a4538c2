"""Times `otel-gap threads` on a dump of 10,000 threads, against the same command on the incident's 145.

Usage: python benchmarks/thread_dump.py [THREADS]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

INCIDENT = Path(__file__).resolve().parent.parent / "tests/data/incidents/jdk17-bulk-writer-stall.txt"
FRAMES = 40  # under each consumer's own, as a framework adds them
RUNS = 3


def enlarge(threads, paths):
    """The incident with more consumers, which reach the writer by this many different call paths."""
    blocks = INCIDENT.read_text().split("\n\n")
    model = next(block for block in blocks if block.startswith('"mq-consumer-1"'))
    body = model.partition("\n")[2]
    choose = random.Random(1)
    stacks = [
        "".join(
            f"\n\tat com.example.layer{depth}.Handler.handle(Handler.java:{choose.randrange(50)})"
            for depth in range(FRAMES)
        )
        for _ in range(paths)
    ]
    added = [
        f'"extra-{number}" #{number} prio=5 os_prio=0 cpu=0.39ms elapsed=3.27s tid=0x{number:016x} '
        f"nid=0x{number:x} waiting for monitor entry  [0x00007f07bd59e000]\n{body}{stacks[number % paths]}"
        "\n\n   Locked ownable synchronizers:\n\t- None"
        for number in range(threads - 145)
    ]
    at = blocks.index(model)
    return "\n\n".join(blocks[:at] + added + blocks[at:])


def best_time(dump, threads):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        command = [sys.executable, "-m", "otel_gap", "threads", dump, "--format", "json"]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        times.append(time.perf_counter() - start)
    diagnosis = json.loads(output)
    assert (diagnosis["threads"], diagnosis["stalls"][0]["blocked"]) == (threads, threads - 21)
    return min(times)


def main():
    threads = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    floor = best_time(INCIDENT, 145)
    print(f"145 threads: {floor:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "dump.txt")
        for paths in (100, threads):
            size = dump.write_text(enlarge(threads, paths))
            seconds = best_time(dump, threads)
            print(
                f"{threads:,} threads, {paths:,} stacks, {size / 1e6:.0f} MB: "
                f"{seconds:.2f} s ({seconds / floor:.1f}x)"
            )


if __name__ == "__main__":
    main()
