"""Starts the worker processes of `sources.workers`. It imports little, since every command imports it."""

import gc
import os
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Executor

WORTHWHILE_BYTES = 32 << 20  # less is read before the workers have started
MAX_WORKERS = 4  # each takes about 80 MB
_GC_THRESHOLD = 200_000  # imports and decoders make many objects, and next to no garbage
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h

_may_fork = False


def prepare_command() -> None:
    """For a process that is all ours, and that reads an export and exits."""
    global _may_fork
    _may_fork = sys.platform == "linux"
    _tune_memory()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def executor(workers: int) -> "Executor":
    if _may_fork and threading.active_count() == 1:  # a fork spares each worker the imports
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        return ProcessPoolExecutor(
            workers, multiprocessing.get_context("fork"), _prepare_worker, (os.getpid(),)
        )
    import loky  # unlike `multiprocessing`, it does not import the user's main script again

    pool: Executor = loky.ProcessPoolExecutor(
        workers, initializer=_prepare_worker, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    return pool


def _prepare_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    gc.freeze()
    _tune_memory()
    if os.name == "posix":
        threading.Thread(target=_end_with, args=(parent,), daemon=True).start()


def _tune_memory() -> None:
    import ctypes

    gc.set_threshold(_GC_THRESHOLD)
    # glibc gives each block's memory back, and faulting it in again takes a sixth of the time.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)


def _end_with(parent: int) -> None:
    """A parent that is killed cannot tell its workers."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)
