"""Runs a Spring Boot service with a flight recording, and scores what the analyzer shows against its labels.

python -m benchmarks.java_shop [--jdk N] [--only NAME] [--settings JFC] [--keep FOLDER [--score-only]]
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.applications import environment, scoring
from benchmarks.java_shop import runs
from benchmarks.java_shop.deployment import backing_services
from benchmarks.java_shop.labels import CASES

TARGET = 0.9


def main():
    options = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    cases = [case for case in CASES if case.name in (options.only or [case.name])]
    with tempfile.TemporaryDirectory() as scratch:
        kept = (options.keep or Path(scratch)).resolve()
        folders = {release: kept / f"jdk{release}" for release in options.jdk or (17, 25)}
        if not options.score_only:
            with backing_services(Path(scratch)) as variables:
                variables |= {"LD_PRELOAD": str(environment.resolver())}
                for release, folder in folders.items():
                    runs.record(folder, release, variables, cases, settings=options.settings)
        totals = {folder.name: runs.score(folder, cases, options.verbose) for folder in folders.values()}
    scoring.print_totals(totals)
    return int(not all(scoring.passes(counts, TARGET) for counts in totals.values()))


def _parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.java_shop", description=__doc__)
    parser.add_argument("--jdk", type=int, action="append", help="17 and 25 by default; may be repeated")
    names = [case.name for case in CASES]
    parser.add_argument("--only", action="append", choices=names, metavar="NAME", help="may be repeated")
    parser.add_argument("--settings", default="default", help="the recording's: the full path of a .jfc file")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the traces, recordings and logs")
    parser.add_argument("--score-only", action="store_true", help="score the kept run again")
    parser.add_argument("--verbose", action="store_true", help="also print the cases that are right")
    options = parser.parse_args()
    if options.score_only and not options.keep:
        parser.error("--score-only needs --keep")
    return options


if __name__ == "__main__":
    sys.exit(main())
