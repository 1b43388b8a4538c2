"""Has a signal's handler raise at each line that the agent runs, one line after the other."""

import signal
import sys
from pathlib import Path

import otel_gap

_OURS = str(Path(otel_gap.__file__).parent)


class TimeLimit(TimeoutError, RuntimeError, ValueError, IndexError, KeyError):
    """Of every class that a careless `except` might take for its own."""


def _time_is_up(_number, _frame):
    raise TimeLimit("the job took too long")


def lost_interrupts(job, beneath=None):
    """The lines at which the exception did not come out of `job`, and how many lines were tried.

    With `beneath`, only lines that run beneath a function of that name count.
    """
    tried, lost = set(), []

    def trace(frame, event, _):
        nonlocal fired_at
        if not frame.f_code.co_filename.startswith(_OURS):
            return None
        place = frame.f_code.co_filename, frame.f_lineno
        if event == "line" and place not in tried and (not beneath or _is_beneath(frame, beneath)):
            tried.add(fired_at := place)
            signal.raise_signal(signal.SIGUSR1)
        return trace

    before, other_trace = signal.signal(signal.SIGUSR1, _time_is_up), sys.gettrace()
    try:
        runs_left = 5  # with no new line; which ones a job runs depends on timing
        while runs_left:
            fired_at = None
            sys.settrace(trace)
            try:
                job()
            except TimeLimit:
                continue
            finally:
                sys.settrace(other_trace)
            if fired_at is None:
                runs_left -= 1
            else:
                lost.append(fired_at)
        return lost, len(tried)
    finally:
        signal.signal(signal.SIGUSR1, before)


def _is_beneath(frame, function):
    while frame and frame.f_code.co_name != function:
        frame = frame.f_back
    return frame is not None
