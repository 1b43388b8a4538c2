"""Waits as applications write them, each model-labelled with its cause.

A case makes one `request` span with one gap. `# <-` marks the line that the gap should name.
"""

from benchmarks.waits import tasks, threads, web  # noqa: F401  (they fill CASES)
from benchmarks.waits.stage import CASES, Stage

__all__ = ["CASES", "Stage"]
