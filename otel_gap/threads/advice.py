"""The cure for each shape of stall, the most particular first."""

import re

from otel_gap.threads.graph import Knot
from otel_gap.threads.model import On, Pool, Thread
from otel_gap.threads.python_stacks import in_loop_callback

_BULK_PROCESSOR = re.compile(r"\.action\.bulk\.(BulkProcessor|BulkRequestHandler)[.$]")
_CONNECTION_POOL = re.compile(
    r"com\.zaxxer\.hikari\.|org\.apache\.commons\.pool2?\.|org\.apache\.(http|hc\.core5)\.pool\."
    r"|sqlalchemy[/\\]pool[/\\]|urllib3[/\\]connectionpool\.py _get_conn"
)

_BY_WAIT = {
    On.LOCK: "No thread is seen to hold this lock. Look for a path that takes it and does not release it, "
    "such as an exception before the release, and for readers of a read-write lock.",
    On.SEMAPHORE: "Find who has the semaphore's permits, release them on every path, "
    "and acquire with a timeout.",
    On.FUTURE: "Find the work that should complete this future, and wait for it with a timeout.",
    On.LATCH: "Find the work that should give this signal, make it do so on failure too, "
    "and wait with a timeout.",
    On.CONDITION: "Find the work that should notify this condition, and wait with a timeout.",
    On.QUEUE: "Check that the other end of the queue is alive, and wait with a timeout.",
    On.THREAD: "Find out why that thread does not end, and join it with a timeout.",
    On.KAFKA: "Check the Kafka brokers and the producer's delivery timeout, and wait with a timeout.",
    On.SLEEP: "Shorten the sleep, or bound the loop that it is in.",
    On.IO: "Check the other end of this call, and give the call a timeout.",
}


def advise(knot: Knot, starved: Pool | None) -> str:
    root = knot.root
    on = root.wait.on if root.wait else None
    if on in (On.SEMAPHORE, On.LATCH) and _passes(root, _BULK_PROCESSOR):
        return (
            "Elasticsearch's (or OpenSearch's) BulkProcessor waits for a bulk request to finish. Before 7.6 "
            "its flush timer and its retries share one scheduler thread, so a retry never runs while the "
            "timer waits. Use a client with separate flush and retry schedulers (7.6 or later), or no "
            "retries (BackoffPolicy.noBackoff()) with failures sent elsewhere. If you have either, check "
            "that the cluster answers."
        )
    if knot.cycle:
        return _for_cycle(knot.cycle)
    if _passes(root, _CONNECTION_POOL) and on not in (None, On.IO):
        return (
            "A connection pool is empty. Look for connections that are not given back and for work that "
            "takes a second while it has one, and set a timeout for taking one."
        )
    if starved and root.pool and root.wait and root.wait.queued_on == root.pool:
        return (
            f"A job of {starved.name} waits for another job of the same pool. Submit the inner job to a "
            "separate pool, or call it directly. More workers only put the stall off."
        )
    if starved:
        return (
            f"If {root.name} waits for work that is queued on {starved.name}, such as a retry, that work can "
            "never run. Give that work a separate pool, or do without it (no retries, with failures sent "
            "elsewhere). More workers only put the stall off."
        )
    waits = {thread.wait.on for thread in knot.behind if thread.wait}
    if On.LOOP in waits or in_loop_callback(root.stack):
        return (
            f"This call blocks the event loop of {root.name}, and so every task on it. Await an asynchronous "
            "version, or move the call to a thread with asyncio.to_thread()."
        )
    if root.idle:
        return f"{root.name} went back to idle without releasing the lock. Release it in a finally block."
    advice = _BY_WAIT[on] if on else "Look for a loop that does not end, or a call without a timeout."
    if On.KAFKA in waits:
        return f"A Kafka producer's callback holds up all its sends: move that work elsewhere. {advice}"
    if On.LOCK in waits:
        return f"{root.name} holds a lock meanwhile: move the slow call out of the locked block. {advice}"
    return advice


def _for_cycle(cycle: list[Thread]) -> str:
    waits = [thread.wait for thread in cycle if thread.wait]
    kinds = {wait.on for wait in waits}
    if On.KAFKA in kinds:
        return (
            "A Kafka producer runs callbacks on the one thread that sends its records. Never call get(), "
            "flush() or close() in a callback, nor wait there for a thread that does. Hand that work to "
            "another thread."
        )
    if kinds != {On.LOCK}:
        return "Each of these waits for the next. Do not wait for other work while holding what it needs."
    if len(cycle) == 1:
        return (
            f"{cycle[0].name} takes a lock that it already holds. Use a re-entrant lock, or call a helper "
            "that expects the lock to be held."
        )
    if any(frame.function.endswith("<clinit>") for thread in cycle for frame in thread.stack):
        return (
            "A class's static initialiser is part of the cycle. Keep locks and other classes out of it, or "
            "load the class on one thread at start-up."
        )
    return (
        "These take the same locks in different orders. Take them in one order everywhere, or use one lock."
    )


def _passes(thread: Thread, pattern: re.Pattern[str]) -> bool:
    return any(
        pattern.search(f"{file} {function.rpartition('.')[2]} {function}")
        for function, file, _ in thread.stack
    )
