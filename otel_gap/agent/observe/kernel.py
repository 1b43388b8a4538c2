"""What Linux says about a thread of this process. Elsewhere, or where it is not allowed, all is None."""

import os
import platform
import sys
import time
from _thread import get_native_id
from contextlib import suppress
from enum import Enum, auto

from otel_gap.agent.guard import raise_if_interrupt

HAS_THREAD_CLOCKS = sys.platform == "linux"
CGROUP_FILES = ("/sys/fs/cgroup/cpu.stat", "/sys/fs/cgroup/cpu/cpu.stat")  # versions 2 and 1, in a container


class ThreadState(Enum):
    """What a thread is doing, by its system call."""

    RUNNING = auto()  # in C code that has let go of the interpreter
    WANTS_INTERPRETER = auto()
    SLEEPING = auto()
    IO = auto()
    FILE_LOCK = auto()
    PARKED = auto()  # on a futex: any kind of lock, condition or queue

    @property
    def is_blocked(self) -> bool:
        return self not in (ThreadState.RUNNING, ThreadState.WANTS_INTERPRETER)


# System calls by number. I/O is to read, write, poll, connect, open, sync, or reap a child.
_CALLS = {
    "x86_64": {
        ThreadState.PARKED: "202",
        ThreadState.SLEEPING: "35 230",
        ThreadState.FILE_LOCK: "72 73",
        ThreadState.IO: "0 1 2 4 7 17 18 19 20 23 40 42 43 44 45 46 47 61 74 75 162 217 232 247 257 262 270"
        " 271 281 288 326 332 441",
    },
    "aarch64": {
        ThreadState.PARKED: "98",
        ThreadState.SLEEPING: "101 115",
        ThreadState.FILE_LOCK: "25 32",
        ThreadState.IO: "22 56 61 63 64 65 66 67 68 71 72 73 79 81 82 83 95 202 203 206 207 211 212 242 260"
        " 285 291 441",
    },
}
_STATES = {
    number.encode(): state
    for state, numbers in _CALLS.get(platform.machine(), {}).items()
    for number in numbers.split()
} | {b"running": ThreadState.RUNNING}
# The interpreter lock lies this far into `_PyRuntime` at most. No lock of the application's does.
_RUNTIME_BYTES = 160 * 1024

_libc = None
_runtime = range(0)
if sys.platform == "linux":
    import resource

    with suppress(ImportError, OSError, ValueError):
        import ctypes

        _start = ctypes.addressof(ctypes.c_char.in_dll(ctypes.pythonapi, "_PyRuntime"))
        _runtime = range(_start, _start + _RUNTIME_BYTES)
        # Unlike `open()`, these calls keep the interpreter lock, so the answer fits the stacks just read.
        _libc = ctypes.PyDLL(None)


def cpu_ns(native_id: int) -> int | None:
    if sys.platform != "linux":
        return None
    try:
        # Linux's id for a thread's clock. `pthread_getcpuclockid` can crash on a thread that has ended.
        return time.clock_gettime_ns(~native_id << 3 | 6)
    except OSError:
        raise_if_interrupt()
        return None


def state_of(native_id: int) -> ThreadState | None:
    call, *arguments = _read(native_id, "syscall").split() or [b""]
    state = _STATES.get(call)
    if state is ThreadState.PARKED and int(arguments[0], 16) in _runtime:
        return ThreadState.WANTS_INTERPRETER
    return state


def shows_system_calls() -> bool:
    return bool(_read(get_native_id(), "syscall"))


def wakes_of(native_id: int) -> int | None:
    """How often the thread has gone to sleep. One that waits for the interpreter does so every 5 ms."""
    _, found, rest = _read(native_id, "status").partition(b"\nvoluntary_ctxt_switches:")
    return int(rest.split()[0]) if found else None


def run_delay_ns(native_id: int) -> int | None:
    """How long the thread has waited for a core, while it could have run."""
    fields = _read(native_id, "schedstat").split()
    return int(fields[1]) if len(fields) > 1 else None


def throttled_periods() -> int | None:
    """How often the container's CPU quota has stopped it; None without a quota's counters."""
    for path in CGROUP_FILES:
        _, found, rest = _read_file(path).partition(b"nr_throttled ")
        if found:
            return int(rest.split()[0])
    return None


def own_wakes() -> int | None:
    if sys.platform != "linux":
        return None
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _read(native_id: int, name: str) -> bytes:
    return _read_file(f"/proc/self/task/{native_id}/{name}")


def _read_file(path: str) -> bytes:
    if _libc is None:
        return b""
    file = _libc.open(path.encode(), os.O_RDONLY | os.O_CLOEXEC)
    if file < 0:
        return b""
    buffer = ctypes.create_string_buffer(4096)
    try:
        _libc.read(file, buffer, ctypes.c_size_t(len(buffer) - 1))
    finally:
        _libc.close(file)
    return buffer.value
