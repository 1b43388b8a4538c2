"""Runs four real applications under the agent, and scores what the analyzer shows against their labels.

python -m benchmarks.applications [APP...] [--only NAME] [--rounds N] [--keep FOLDER] [--verbose]
"""

import argparse
import os
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import otel_gap
from benchmarks.applications import scoring, traffic
from benchmarks.applications.deployments import backing_services, deployed
from benchmarks.applications.environment import SERVICES
from benchmarks.applications.labels import CASES

TARGET = 0.92


def main():
    options = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    if os.getloadavg()[0] > os.cpu_count():
        print("The machine is busy, so requests will also wait for a core, which no label expects.")
    totals = {application: Counter() for application in options.cases}
    with tempfile.TemporaryDirectory() as scratch, backing_services(Path(scratch)) as variables:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(1, options.rounds + 1):
            for application, cases in options.cases.items():
                export = folder / f"{application}-{number}.jsonl"
                with deployed(application, variables, export) as port:
                    requests = traffic.send(port, cases)
                sources = [SERVICES / f"{application}_app.py", SERVICES / "shop.py"]
                analysis = otel_gap.analyze(export)
                totals[application] += scoring.score(
                    application, sources, requests, analysis, options.verbose
                )
    scoring.print_totals(totals)
    return int(not scoring.passes(sum(totals.values(), Counter()), TARGET))


def _parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.applications", description=__doc__)
    parser.add_argument("applications", nargs="*", metavar="APP", help=", ".join(CASES))
    parser.add_argument("--only", action="append", metavar="NAME", help="a case; may be repeated")
    parser.add_argument("--rounds", type=int, default=1, help="each starts the applications anew")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for the exports and the logs")
    parser.add_argument("--verbose", action="store_true", help="also print the cases that are right")
    options = parser.parse_args()
    if unknown := set(options.applications) - set(CASES):
        parser.error(f"no such application: {', '.join(sorted(unknown))}")
    options.cases = {
        application: cases
        for application in options.applications or CASES
        if (cases := [case for case in CASES[application] if case.name in (options.only or [case.name])])
    }
    if unknown := set(options.only or ()) - {case.name for each in options.cases.values() for case in each}:
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    return options


if __name__ == "__main__":
    sys.exit(main())
