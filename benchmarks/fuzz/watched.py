"""Fuzzes one parser for some seconds of CPU, and watches each input's CPU time and memory."""

import resource
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path

from benchmarks.fuzz.trials import Trials

MAX_CPU_SECONDS = 5  # for one input, of under a megabyte
MAX_PEAK_MIB = 1024
_HARD_LIMIT_BYTES = 4 << 30  # so that runaway memory is an exception, and spares the machine


class Hang(BaseException):
    """No parser's `except Exception` catches it."""


def _raise_hang(*_):
    raise Hang(f"more than {MAX_CPU_SECONDS} s of CPU")


def _peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)


def fuzz(name, seed, seconds, folder):
    resource.setrlimit(resource.RLIMIT_DATA, (_HARD_LIMIT_BYTES, _HARD_LIMIT_BYTES))
    signal.signal(signal.SIGPROF, _raise_hang)
    trials, faults = Trials(name, seed, folder / f"{name}.latest"), set()
    began, began_cpu = time.monotonic(), time.process_time()
    while time.process_time() < began_cpu + seconds:
        peak = _peak_mib()
        try:
            signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
            trials.run_one()
            if _peak_mib() > max(peak, MAX_PEAK_MIB):
                raise MemoryError(f"a peak of {_peak_mib()} MiB")
        except (Exception, Hang) as error:
            signal.setitimer(signal.ITIMER_PROF, 0)
            frames = traceback.extract_tb(error.__traceback__)
            ours = [(frame.filename, frame.lineno) for frame in frames if "otel_gap" in frame.filename]
            if (fault := (type(error), *ours[-1:])) not in faults:
                faults.add(fault)
                shutil.copy(trials.path, kept := folder / f"{name}-{seed}-{trials.count}")
                Path(f"{kept}.txt").write_text(traceback.format_exc(), errors="replace")
    signal.setitimer(signal.ITIMER_PROF, 0)
    trials.path.unlink()
    wall, cpu = (time.monotonic() - began) / 60, (time.process_time() - began_cpu) / 60
    cells = (
        f"{wall:.1f} | {cpu:.1f} | {trials.count:,} | {trials.with_spans / trials.count:.0%} | {_peak_mib()}"
    )
    print(f"| {name} | {cells} | {len(faults)} |", flush=True)
    sys.exit(bool(faults))
