"""The standard library's locks that a Python thread takes and holds, by the names of its functions alone.

A dump is often of another version of Python, so the library's source would not help.
"""

from itertools import pairwise

from otel_gap.threads.readers.python_source import LockName
from otel_gap.waits.model import Stack
from otel_gap.waits.python import standard_call

HANDLER = LockName("logging", "Handler", "a logging handler's lock", reentrant=True)
LOGGING = LockName("logging", "", "the logging module's lock", reentrant=True)
_IMPORT = LockName("importlib", "_ModuleLock", "a module's import lock", reentrant=True)
_QUEUE = LockName("queue", "Queue", "a queue's lock")
_EVENT = LockName("threading", "Condition", "the lock of an event, semaphore or condition")
_EXECUTOR = LockName("concurrent.futures", "Executor", "a thread pool's lock")


def _calls(module: str, functions: str) -> list[str]:
    return [f"{module}.{function}" for function in functions.split()]


# Functions that take a lock, and hold it while they call on.
_LOCKED = {
    **dict.fromkeys(_calls("queue", "put get task_done join qsize empty full"), _QUEUE),
    **dict.fromkeys(_calls("threading", "set clear wait acquire release"), _EVENT),
    **dict.fromkeys(_calls("concurrent.futures.thread", "submit"), _EXECUTOR),
    **dict.fromkeys(_calls("logging.config", "configure fileConfig"), LOGGING),
    **dict.fromkeys(
        _calls("logging", "getLogger isEnabledFor addHandler removeHandler basicConfig _clear_cache"), LOGGING
    ),
    **dict.fromkeys(_calls("logging", "_addHandlerRef _removeHandlerRef"), LOGGING),
}
# Innermost frames that do nothing but take a lock.
_TAKING = {
    "logging.acquire": HANDLER,
    "logging._acquireLock": LOGGING,
    "importlib._bootstrap.acquire": _IMPORT,
}
_BEFORE_THE_LOCK = ("logging._acquireLock", "logging.getLogger", "threading.__enter__")


def stdlib_locks(stack: Stack) -> tuple[LockName | None, set[LockName]]:
    """The lock that the innermost frame may be waiting for, and those that the outer frames hold."""
    calls = [(standard_call(frame) or "").replace(".__init__.", ".") for frame in stack]
    holds = set()
    for depth, (callee, caller) in enumerate(pairwise(calls), 1):
        if caller == "logging.handle" and stack[depth - 1].function.rpartition(".")[2] == "emit":
            holds.add(HANDLER)
        elif caller == "importlib._bootstrap._load_unlocked":
            holds.add(_IMPORT)
        elif (lock := _LOCKED.get(caller)) and callee not in _BEFORE_THE_LOCK:
            # A queue or event gives its lock up to wait, so it stays held only if other code broke in.
            is_interrupted = not all(call.startswith(("queue.", "threading.")) for call in calls[:depth])
            if lock is LOGGING or (is_interrupted and (lock is _EXECUTOR or _takes(calls) is lock)):
                holds.add(lock)
    return _takes(calls), holds


def _takes(calls: list[str]) -> LockName | None:
    innermost, caller = [*calls, "", ""][:2]
    if innermost == "threading.__enter__":
        return _LOCKED.get(caller)
    if innermost == "logging.handle" and caller == "logging.callHandlers":  # since Python 3.13
        return HANDLER
    return _TAKING.get(innermost) or (None if innermost.startswith("threading.") else _LOCKED.get(innermost))
