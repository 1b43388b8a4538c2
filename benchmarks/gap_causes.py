"""Runs every labelled wait under the agent, and prints the confusion table.

python -m benchmarks.gap_causes [--rounds 3] [CASE...]
"""

import argparse
import sys
from collections import Counter

from benchmarks.waits import CASES, Stage

TARGET = 0.95


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    answers, lines = Counter(), Counter()
    for name in options.cases * options.rounds:
        case = CASES[name]
        with Stage() as stage:
            case.run(stage)
            gap = stage.gap()
        answer = gap.attributes["otel_gap.cause"] if gap else "no gap"
        if case.is_named_by(gap, stage):
            answer = case.cause
        is_located = case.is_located_by(gap)
        answers[case.cause, answer] += 1
        lines[is_located] += case.has_line
        if answer != case.cause or not is_located:
            print(f"{name}: labelled {case.cause}, got {gap and dict(gap.attributes)}", file=sys.stderr)

    labels = sorted({label for label, _ in answers})
    columns = [*labels, *sorted({"unknown", *(answer for _, answer in answers)} - set(labels))]
    print(f"| label \\ answer | {' | '.join(columns)} |\n|{' --- |' * (len(columns) + 1)}")
    for label in labels:
        print(f"| {label} | {' | '.join(str(answers[label, column] or '') for column in columns)} |")
    right = sum(answers[label, label] for label in labels)
    print(f"\n{len(options.cases)} waits: {right} of {answers.total()} causes right")
    print(f"{lines[True]} of {lines.total()} lines right")
    return right < TARGET * answers.total() or lines[True] < TARGET * lines.total()


if __name__ == "__main__":
    sys.exit(main())
