"""Fuzz each parser in a process of its own, and keep the inputs that cause a traceback, hang or great memory.

python -m benchmarks.fuzz [--seconds 600] [--jobs 2] [--seed 0] [PARSER...]
"""

import argparse
import multiprocessing
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.fuzz.targets import TARGETS
from benchmarks.fuzz.watched import fuzz


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parsers", nargs="*", metavar="PARSER", help=f"all, or some of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=10, help="of CPU, for each parser")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if unknown := set(arguments.parsers) - set(TARGETS):
        parser.error(f"unknown parser: {', '.join(sorted(unknown))}")
    folder = Path(tempfile.mkdtemp(prefix="otel-gap-fuzz-"))
    print("| parser | minutes | CPU minutes | inputs | with spans | peak MiB | faults |")
    print("| --- " * 7 + "|", flush=True)

    def run(name):
        process = multiprocessing.get_context("spawn").Process(
            target=fuzz, args=(name, arguments.seed, arguments.seconds, folder)
        )
        process.start()
        process.join()
        if process.exitcode < 0:
            print(f"{name} died of signal {-process.exitcode} on {name}.latest", flush=True)
        return process.exitcode

    with ThreadPoolExecutor(arguments.jobs) as pool:
        if any(list(pool.map(run, arguments.parsers or TARGETS))):
            sys.exit(f"The inputs at fault, and their tracebacks, are in {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
