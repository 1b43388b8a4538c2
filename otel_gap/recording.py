"""What the analysis needs of a JVM's flight recording, as plain data. All times are epoch nanoseconds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from otel_gap.waits.model import Stack


class Event(IntEnum):
    """What a thread was seen to do. The last two are samples, which have no length."""

    PARK = 0
    SLEEP = 1
    MONITOR_ENTER = 2
    MONITOR_WAIT = 3
    SOCKET = 4
    FILE = 5
    ALLOCATION_STALL = 6
    JAVA_SAMPLE = 7
    NATIVE_SAMPLE = 8


EVENTS = np.dtype(
    [
        ("thread", np.int64),  # Java's id, which is a span's `thread.id`
        ("start", np.int64),
        ("end", np.int64),
        ("stack", np.int32),  # an index into `Chunk.stacks`; this and the next two are -1 for none
        ("object", np.int32),  # into `Chunk.names`: the class of the monitor, or of what a thread parked on
        ("holder", np.int32),  # into `Chunk.names`: the thread that had the monitor last
        ("kind", np.int8),
    ]
)


@dataclass(frozen=True)
class Jvm:
    """The process that a recording is of, as far as the recording says."""

    pid: int | None = None
    started_ms: int | None = None
    # From the JVM's environment, so it may be compared but never shown.
    host: str | None = field(default=None, repr=False)


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """One stretch of a recording. A file holds one or more, and each stands alone."""

    source: str
    jvm: Jvm
    start: int
    end: int  # up to which nothing is missing
    events: NDArray[np.void]  # of `EVENTS`
    stacks: list[Callable[[], Stack]]  # decoded on demand, since few fall into a gap
    names: list[str]
    pauses: NDArray[np.int64]  # the start and end of each of the collector's pauses
    has_pauses: bool  # they were being recorded, so that none means none
    has_waits: bool  # no kind of wait was turned off
    threshold: int  # shorter waits are not recorded
    sample_period: int
    has_old_sampler: bool  # that of JDK 24 and earlier, which loses more samples
    platform_threads: frozenset[int] | None  # None if this JVM has no other kind
