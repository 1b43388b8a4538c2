"""Recordings for tests, with times in milliseconds as in `tests.analysis.builders`."""

from functools import partial

import numpy as np

from otel_gap.analysis.partition import analyze_partition
from otel_gap.analysis.recorded.matching import match_recordings
from otel_gap.analysis.result import summarize
from otel_gap.analysis.selection import Selection
from otel_gap.recording import EVENTS, Chunk, Event, Jvm
from otel_gap.waits.model import Frame
from tests.analysis.builders import ns, table

PARK = "jdk.internal.misc.Unsafe.park"


def event(kind, start, end, *calls, thread=1, line=10):
    """The application makes the calls, innermost first, from this line."""
    own = [Frame("shop.Api.get", "Api.java", line)] if line else []
    return kind, start, end, thread, (*(Frame(name, "Library.java", 1) for name in calls), *own)


def sleep(start, end, **options):
    return event(Event.SLEEP, start, end, "java.lang.Thread.sleep", **options)


def park(start, end, *calls, **options):
    return event(Event.PARK, start, end, PARK, *calls, **options)


def idle(start, end, **options):
    return park(start, end, "java.util.concurrent.ThreadPoolExecutor.getTask", line=None, **options)


def samples(times, *calls, kind=Event.JAVA_SAMPLE, **options):
    return [event(kind, time, time, *calls, **options) for time in times]


def chunk(*events, start=-1000, end=10_000, pauses=(), pid=None, host=None, started=None, **fields):
    rows = [(e[3], ns(e[1]), ns(e[2]), place, -1, -1, e[0]) for place, e in enumerate(events)]
    stacks = list(dict.fromkeys(each[4] for each in events))
    array = np.array(rows, EVENTS)
    array["stack"] = [stacks.index(each[4]) for each in events]
    usual = {"source": "shop.jfr", "has_pauses": True, "has_waits": True, "has_old_sampler": False}
    usual |= {"threshold": 20 * 10**6, "platform_threads": None}
    return Chunk(
        jvm=Jvm(pid, started, host),
        start=ns(start),
        end=ns(end),
        events=array,
        stacks=[partial(tuple, stack) for stack in stacks],
        names=[],
        pauses=np.array([(ns(a), ns(b)) for a, b in pauses], np.int64).reshape(-1, 2),
        sample_period=20 * 10**6,
        **(usual | fields),
    )


def analyzed(traces, *chunks):
    """Each trace is a partition of its own. A chunk may come as a pair, after its `--profile` name."""
    partitions = [table(rows) for rows in traces]
    named = [each if isinstance(each, tuple) else (None, each) for each in chunks]
    timelines, warnings = match_recordings(named, partitions)
    parts = [analyze_partition(spans, Selection(), None, timelines) for spans in partitions]
    return summarize(parts, Selection(), warnings=warnings)


def gaps(traces, *chunks, columns=("cause", "code_line")):
    rows = analyzed(traces, *chunks).gaps.sort_by([("start_ns", "ascending"), ("trace_id", "ascending")])
    return [tuple(row[name] for name in columns) for row in rows.to_pylist()]
