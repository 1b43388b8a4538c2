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
from benchmarks.applications import traffic
from benchmarks.applications.deployments import backing_services, deployed
from benchmarks.applications.labels import CASES
from benchmarks.applications.scoring import (
    BLAMED,
    CLEAR,
    MISSED,
    RIGHT,
    WRONG,
    answers_of,
    marked_lines,
    verdict,
)

TARGET = 0.92
_STACK_FRAMES = 4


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
                totals[application] += _score(application, requests, export, options.verbose)
    total = sum(totals.values(), Counter())
    print(f"\n{'':8}" + "".join(f"{name:>8}" for name in (RIGHT, WRONG, MISSED, CLEAR, BLAMED)))
    for name, counts in (totals | {"all": total}).items():
        print(f"{name:8}" + "".join(f"{counts[each]:8}" for each in (RIGHT, WRONG, MISSED, CLEAR, BLAMED)))
    waits = total[RIGHT] + total[WRONG] + total[MISSED]
    if waits:
        print(f"\n{total[RIGHT]} of {waits} waits are right: {total[RIGHT] / waits:.1%}")
    return int(total[RIGHT] < TARGET * waits or total[WRONG] > 0 or total[BLAMED] > 0)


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


def _score(application, requests, export, verbose):
    analysis = otel_gap.analyze(export)
    gaps = analysis.gaps.astype(object).where(analysis.gaps.notna(), None)
    traced = set(analysis.spans.trace_id)
    counts = Counter()
    for case, request in requests.items():
        if request.trace_id not in traced:  # a control would pass for nothing
            raise RuntimeError(f"{application} {case.name} has no span in {export}")
        answers = answers_of(gaps[gaps.trace_id == request.trace_id].to_dict("records"))
        result = verdict(application, case, answers)
        counts[result] += 1
        if verbose or result not in (RIGHT, CLEAR):
            _print_case(application, case, request, result, answers)
    return counts


def _print_case(application, case, request, result, answers):
    lines = sorted(marked_lines(application, case)) if case.cause else []
    label = _words(case.cause or "control", case.detail, *(f"{file}:{number}" for file, number in lines))
    print(f"{result:6} {application} {case.name}: {label} ({request.duration_ms:.0f} ms, {request.trace_id})")
    for answer in answers[:3]:
        gap = answer.gaps[0]
        line = gap["code_file"] and f"{Path(gap['code_file']).name}:{gap['code_line']}"
        seen = _words(gap["position"], gap["within"], answer.cause, answer.detail, line)
        print(f"         saw {answer.duration_ms:.0f} ms: {seen}")
        if result not in (RIGHT, CLEAR):
            for frame in (gap["stacktrace"] or "").splitlines()[-_STACK_FRAMES:]:
                print(f"           {frame.strip().rpartition('site-packages/')[2]}")
    if not answers:
        print("         saw no gap")
    sys.stdout.flush()


def _words(*words):
    return " ".join(filter(None, words))


if __name__ == "__main__":
    sys.exit(main())
