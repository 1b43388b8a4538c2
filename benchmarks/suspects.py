"""Slows one service of a small shop at a time, and counts how often it is the first suspect.

python -m benchmarks.suspects [--faults 40] [--requests 60] [--seed 3] [--keep DIR]

Each export's name says what was done to it. With --keep, exports that the folder
already has are judged again, and not recorded again.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from itertools import permutations
from pathlib import Path

import otel_gap
from benchmarks.faults import FRONT, SERVICES, Fault, Shop

TARGET = 0.9
SIZES_MS = {"cpu": (20, 40, 80), "hog": (5, 10), "network": (25, 60, 150), "lock": (60, 120, 250)}
FAULTS_FOR_A_BASELINE = 5


def choose_faults(count, seed):
    """The kinds take turns. Nothing that is traced calls the front, so no trace could show its network."""
    chance, faults = random.Random(seed), []
    for kind, sizes in SIZES_MS.items():
        services = [service for service in SERVICES if (service, kind) != (FRONT, "network")]
        every = [Fault(service, kind, ms) for service in services for ms in sizes]
        faults.append(chance.sample(every, len(every)))
    return [fault for turn in zip(*faults, strict=False) for fault in turn][:count]


def record(folder, faults, requests):
    """Each fault's export, with the healthy one that was recorded last before it."""
    exports, wanted = [], {}
    for number, fault in enumerate(faults):
        healthy = folder / f"healthy-{number // FAULTS_FOR_A_BASELINE}.pb"
        slowed = folder / f"{fault.service}-{fault.kind}-{fault.ms}ms.pb"
        wanted |= {healthy: None, slowed: fault}
        exports.append((fault, slowed, healthy))
    if missing := {path: fault for path, fault in wanted.items() if not path.exists()}:
        with Shop() as shop:
            for path, fault in missing.items():
                shop.record(path, fault, requests)
    return exports


def suspects(export, baseline=None):
    return json.loads(otel_gap.analyze(export, baseline=baseline).report("json"))["suspects"]


def judge(exports):
    faults, with_baseline, alone = Counter(), Counter(), Counter()
    for fault, slowed, healthy in exports:
        faults[fault.kind] += 1
        for right, baseline in ((with_baseline, healthy), (alone, None)):
            named = [suspect["service"] for suspect in suspects(slowed, baseline)]
            right[fault.kind] += named[:1] == [fault.service]
            if baseline and named[:1] != [fault.service]:
                print(f"{slowed.name}: named {named}", file=sys.stderr)
    print("| fault | made | first suspect, with a baseline | without |\n| --- | --- | --- | --- |")
    for kind in faults:
        print(f"| {kind} | {faults[kind]} | {with_baseline[kind]} | {alone[kind]} |")
    print(f"| all | {faults.total()} | {with_baseline.total()} | {alone.total()} |")

    pairs = list(permutations(sorted({healthy for _, _, healthy in exports}), 2))
    alarms = [(pair, named) for pair in pairs if (named := suspects(*pair))]
    for (export, baseline), named in alarms:
        print(f"{export.name} against {baseline.name}: {named[0]}", file=sys.stderr)
    print(f"\n{len(alarms)} of {len(pairs)} pairs of healthy exports name a suspect")
    return bool(alarms) or with_baseline.total() < TARGET * faults.total()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=40, help="at most 56")
    parser.add_argument("--requests", type=int, default=60, help="in each export")
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        return judge(record(folder, choose_faults(options.faults, options.seed), options.requests))


if __name__ == "__main__":
    sys.exit(main())
