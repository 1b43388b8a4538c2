"""Starts the processes of `sources.workers`. It imports little, so that a command can start them first.

These are plain subprocesses: `multiprocessing` would import the user's main script again.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

WORTHWHILE_BYTES = 48 << 20  # less is read before a worker has started
MAX_WORKERS = 3  # each takes about 80 MB
GC_THRESHOLD = 50_000  # imports and decoders make many objects, and next to no garbage
_START = "import sys; sys.path[:] = sys.argv[1:]; from otel_gap.sources.workers import serve; serve()"


class Child(NamedTuple):
    process: "subprocess.Popen[bytes]"
    channel: socket.socket


_early: list[Child] = []


def start_early(paths: Iterable[str]) -> None:
    """If one of these is a large file, the workers' imports run beside this process's own."""
    if any(os.path.isfile(path) and os.path.getsize(path) > WORTHWHILE_BYTES for path in paths):
        _early[:] = start()


def start() -> list[Child]:
    """One for each further core. Where none can be started, this process does it all."""
    children, _early[:] = _early.copy(), []
    if children or os.name != "posix" or not sys.executable:
        return children
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError):
        while len(children) < min(cores - 1, MAX_WORKERS):
            children.append(start_one())
    return children


def start_one() -> Child:
    ours, theirs = socket.socketpair()
    with theirs:
        for end in (ours, theirs):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent to handle
        )
    return Child(process, ours)
