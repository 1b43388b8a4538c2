"""Times the whole `otel-gap analyze` command against the pandas script, on the same file in one run.

    analyze_speed.py [--spans 1000000] [--rounds 3] [--tenfold] [--folder DIR]

`--tenfold` also runs ten times the spans, which needs 4.5 GB of disk at the default size.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
ONE_TRACE = HERE.parent / "tests" / "data" / "incidents" / "stock-4s.otlp.jsonl"


def measure(*arguments):
    """Seconds, peak megabytes and the JSON output of one Python process."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{arguments} failed")
    return seconds, usage.ru_maxrss / 1024, json.loads(output)


def ours(export):
    return measure("-m", "otel_gap", "analyze", export, "--format", "json")


def export_of(spans, folder):
    path = folder / f"{spans}.jsonl"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(
            [sys.executable, HERE / "make_traces.py", str(spans), path], check=True, stdout=sys.stderr
        )
    return path


def median_seconds(runs):
    return statistics.median(seconds for seconds, _, _ in runs)


def run(options, folder):
    export = export_of(options.spans, folder)
    ours(export)  # so that both read from the page cache
    pairs = [(measure(HERE / "pandas_baseline.py", export), ours(export)) for _ in range(options.rounds)]
    pandas_runs, our_runs = zip(*pairs, strict=True)
    expected, report = pandas_runs[0][2], our_runs[0][2]
    # The script knows only the long stretches between children.
    gaps = [
        gap["duration_ms"] for gap in report["gaps"] if gap["position"] in ("leading", "between", "trailing")
    ]
    figures = {
        "spans": report["spans"],
        "gaps": len(gaps),
        "same_gaps": (report["spans"], len(gaps)) == (expected["spans"], expected["gaps"])
        and abs(sum(gaps) - expected["hidden_ms"]) <= 0.005 * len(gaps),
        "pandas_s": median_seconds(pandas_runs),
        "ours_s": median_seconds(our_runs),
        "times_as_fast": median_seconds(pandas_runs) / median_seconds(our_runs),
        "pandas_mb": pandas_runs[0][1],
        "ours_mb": our_runs[0][1],
        "one_trace_s": median_seconds([ours(ONE_TRACE) for _ in range(5)]),
    }
    if options.tenfold:
        runs = [ours(export_of(options.spans * 10, folder)) for _ in range(options.rounds)]
        figures["tenfold_times_as_long"] = median_seconds(runs) / figures["ours_s"]
        figures["tenfold_mb"] = max(megabytes for _, megabytes, _ in runs)
    return {name: round(value, 2) if isinstance(value, float) else value for name, value in figures.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--spans", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the generated exports here, and use them again")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or a clone is compiled anew in each run
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(options, options.folder or Path(scratch)), indent=2))


if __name__ == "__main__":
    main()
