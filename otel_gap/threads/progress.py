"""Whether a thread has moved between two dumps."""

from otel_gap.threads.model import Thread
from otel_gap.waits.model import On


def has_clock(thread: Thread) -> bool:
    return thread.cpu_ms is not None


def seconds_between(before: Thread, now: Thread) -> float:
    """Zero where the dumps do not tell."""
    return (now.age_s or 0) - (before.age_s or 0)


def stayed_parked(before: Thread, now: Thread) -> bool:
    """At the same line, with no sign of having woken. A few wake-ups are the runtime's own."""
    if before.stack != now.stack or before.wait_count != now.wait_count:
        return False
    if before.cpu_ms is None or now.cpu_ms is None:
        return True
    return now.cpu_ms - before.cpu_ms <= 0.3 + 0.1 * seconds_between(before, now)


def stood_still(before: Thread, now: Thread) -> bool:
    """Parked throughout, or in a loop that may be endless."""
    # Locks are compared by their owners, since a collection changes their addresses.
    if (before.wait and before.wait.owner) != (now.wait and now.wait.owner):
        return False
    if now.running:
        return before.stack == now.stack or _spins(before, now)
    wait = now.wait
    polls = wait is not None and (wait.timed or wait.on is On.SLEEP) and wait.on is not On.LOCK
    return before.stack == now.stack if polls else stayed_parked(before, now)


def _spins(before: Thread, now: Thread) -> bool:
    """An endless loop moves from line to line, but stays in its function."""
    used = (now.cpu_ms or 0) - (before.cpu_ms or 0)
    functions = [[frame.function for frame in thread.stack] for thread in (before, now)]
    return used > 100 * seconds_between(before, now) > 0 and functions[0] == functions[1]
