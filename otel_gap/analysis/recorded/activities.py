"""What a recorded event means, by its kind and its stack."""

import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from otel_gap.analysis.arrays import Ints
from otel_gap.conventions import Basis, Cause, Detail, Phase
from otel_gap.recording import Event
from otel_gap.waits.jvm import read_stack, wait_on_object
from otel_gap.waits.jvm_libraries import JDK, application_frame, is_library, library_calls, library_detail
from otel_gap.waits.model import CONNECTING, DNS, HANDSHAKE, SLEEP, SOCKET, Frame, On, Stack, Wait


class Activity(NamedTuple):
    """The cause, detail and line that a recorded event stands for."""

    cause: Cause
    basis: Basis = Basis.MEASURED
    detail: Detail | None = None
    phase: Phase | None = None
    waits_for: str | None = None
    code: Frame | None = None  # the application's
    in_library: bool = False  # the application did not call the JDK for this itself
    function: str | None = None  # the one that ran, for a profile
    idle: bool = False  # a worker that waits for its next task


PAUSE = Activity(Cause.GC)


class Activities:
    """The distinct activities of a process, by number. Partitions add to them from several threads."""

    def __init__(self) -> None:
        self._all: list[Activity] = []
        self._numbers: dict[Activity, int] = {}
        self._lock = threading.Lock()

    def __getitem__(self, number: int) -> Activity:
        return self._all[number]

    def number(self, activity: Activity) -> int:
        with self._lock:
            if activity not in self._numbers:
                self._numbers[activity] = len(self._all)
                self._all.append(activity)
            return self._numbers[activity]

    def each(self, numbers: Ints, ask: Callable[[Activity], int], kind: type = bool) -> NDArray[Any]:
        """What `ask` says of each of these. It is asked once for each activity."""
        distinct, places = np.unique(numbers, return_inverse=True)
        return np.array([ask(self._all[number]) for number in distinct.tolist()], kind)[places]


_LOCK = re.compile(r"(ReentrantLock|ReentrantReadWriteLock|StampedLock)\b")
_HANDSHAKE = re.compile(r"SSLSocketImpl\.(startHandshake|ensureNegotiated)")
_COMPRESSES = re.compile(r"java\.util\.zip\.(De|In)flater\.")
# Waits in native code for which the JVM has no event, so that only samples show them.
_NATIVE_WAITS = (
    (re.compile(r"AddressImpl\.(lookupAllHostAddr|getHostByAddr)"), DNS),
    (re.compile(r"(Socket|SocketChannelImpl)\.(connect|blockingConnect)\b"), CONNECTING),
    (re.compile(r"SelectorImpl\.select\b"), SOCKET),
)


def activity_of(kind: Event, stack: Stack, object_class: str | None) -> Activity:
    """`object_class` is that of the monitor, or of what the thread parked on."""
    if kind == Event.ALLOCATION_STALL:
        return PAUSE
    caller = next((frame.function for frame in stack if not frame.function.startswith(JDK)), "")
    seen = Activity(
        Cause.CPU,
        Basis.SAMPLED if kind >= Event.JAVA_SAMPLE else Basis.MEASURED,
        library_detail(stack),
        code=application_frame(stack),
        in_library=is_library(caller),
    )
    if kind == Event.JAVA_SAMPLE or (stack and _COMPRESSES.match(stack[0].function)):
        return seen._replace(function=_profiled(stack))
    if kind in (Event.PARK, Event.MONITOR_WAIT, Event.NATIVE_SAMPLE) and read_stack(stack).idle:
        return Activity(Cause.UNKNOWN, idle=True)
    if not (wait := _wait(kind, stack, object_class)):
        return Activity(Cause.UNKNOWN, seen.basis)
    return seen._replace(
        cause=wait.cause, detail=wait.detail or seen.detail, phase=wait.phase, waits_for=wait.what
    )


def _wait(kind: Event, stack: Stack, object_class: str | None) -> Wait | None:
    calls = " ".join(library_calls(stack))
    match kind:
        case Event.SLEEP:
            return SLEEP
        case Event.MONITOR_ENTER:
            return Wait(On.LOCK, f"the monitor of {object_class}" if object_class else "a monitor")
        case Event.SOCKET:
            return HANDSHAKE if _HANDSHAKE.search(calls) else SOCKET
        case Event.FILE:
            return Wait(On.IO, "a file or pipe")
        case Event.NATIVE_SAMPLE:
            return next((wait for pattern, wait in _NATIVE_WAITS if pattern.search(calls)), None)
    by_stack = read_stack(stack).wait
    if kind == Event.MONITOR_WAIT or (by_stack and (by_stack.detail or by_stack.on in (On.KAFKA, On.IO))):
        return by_stack
    if object_class is None:  # nothing is there to wake it
        return SLEEP if "LockSupport.parkNanos" in calls else by_stack
    if lock := _LOCK.search(object_class):
        return Wait(On.LOCK, f"a {lock[1]}")
    return wait_on_object(object_class) or by_stack


def _profiled(stack: Stack) -> str | None:
    """The innermost method, without its package."""
    return ".".join(stack[0].function.split(".")[-2:]) if stack else None
