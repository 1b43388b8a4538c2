"""The cure for each shape of stall, the most particular first."""

import re

from otel_gap.conventions import Detail
from otel_gap.threads.connections import ConnectionHolders
from otel_gap.threads.graph import BlockedGroup
from otel_gap.threads.model import Thread, ThreadPool
from otel_gap.waits.advice import advice_for
from otel_gap.waits.clients import peer_called, peer_of_pool
from otel_gap.waits.model import CARRIED, On
from otel_gap.waits.modules import library_module
from otel_gap.waits.python import in_loop_callback

_BULK_PROCESSOR = re.compile(r"\.action\.bulk\.(BulkProcessor|BulkRequestHandler)[.$]")
_LOGS = re.compile(r"logging(\.|$)|org\.apache\.(logging\.)?log4j|ch\.qos\.logback|java\.util\.logging")
_IN_C = "Find what the C call at this line waits for, such as a socket or a lock, and give it a timeout."
_NOT_WAITING = "Look for a loop that does not end, or a call without a timeout."


def advise(group: BlockedGroup, starved: ThreadPool | None, holders: ConnectionHolders | None) -> str:
    root = group.root
    on = root.wait.on if root.wait else None
    if on in (On.SEMAPHORE, On.LATCH) and any(_BULK_PROCESSOR.search(each.function) for each in root.stack):
        return (
            "Elasticsearch's (or OpenSearch's) BulkProcessor waits for a bulk request to finish. Before 7.6 "
            "its flush timer and its retries share one scheduler thread, so a retry never runs while the "
            "timer waits. Use a client with separate flush and retry schedulers (7.6 or later), or no "
            "retries (BackoffPolicy.noBackoff()) with failures sent elsewhere. If you have either, check "
            "that the cluster answers."
        )
    if group.cycle:
        return _for_cycle(group.cycle)
    if holders is not None:
        return _for_empty_pool(group, holders)
    if root.wait is CARRIED or any("parkOnCarrierThread" in frame.function for frame in root.stack[:3]):
        return (
            "Virtual threads that wait inside synchronized or native code are pinned to their carriers, and "
            "with every carrier taken no other can run. Use a ReentrantLock there, or JDK 24 or later."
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
    waits = {thread.wait.on for thread in group.behind if thread.wait}
    if On.LOOP in waits or in_loop_callback(root.stack):
        return (
            f"This call blocks the event loop of {root.name}, and so every task on it. Await an asynchronous "
            "version, or move the call to a thread with asyncio.to_thread()."
        )
    if root.idle:
        return f"{root.name} went back to idle without releasing the lock. Release it in a finally block."
    advice = advice_for(root.wait) if root.wait else _IN_C if root.blocked_in_c else _NOT_WAITING
    if on not in (None, On.LOCK, On.SLEEP) and (peer := peer_called(root.stack)):
        advice = (
            f"Check the other end, which is {peer.name}, and set {peer.timeout}."
            if root.wait and root.wait.detail is not Detail.DNS
            else advice
        )
    if On.KAFKA in waits:
        return f"A Kafka producer's callback holds up all its sends: move that work elsewhere. {advice}"
    if On.LOCK in waits:
        return f"{root.name} holds a lock meanwhile: move the slow call out of the locked block. {advice}"
    return advice


def _for_empty_pool(group: BlockedGroup, holders: ConnectionHolders) -> str:
    if holders.asking_again:
        return (
            "Work that holds a connection asks for a second, so enough of it at once empties the pool for "
            "good. Pass the first connection on, or give it back before the second is taken (look for a "
            "nested session or REQUIRES_NEW). A larger pool only puts the stall off."
        )
    assert group.root.wait
    if group.behind:
        return (
            f"{advice_for(group.root.wait)} Take the connection before the lock: those that wait for the "
            "lock may be holding the connections."
        )
    peer = peer_of_pool(group.root.stack)
    if not holders.using or peer is None:
        return advice_for(group.root.wait)
    if any(peer_called(thread.stack) is not peer for thread in holders.using):
        return (
            "Connections are held through other slow work. Move that work out of the transaction, and set a "
            "timeout for taking a connection."
        )
    return (
        f"Every connection is in a call. Find out why the calls to {peer.name} are slow, and set "
        f"{peer.timeout}. A larger pool helps only if that server has room for more."
    )


def _for_cycle(cycle: list[Thread]) -> str:
    waits = [thread.wait for thread in cycle if thread.wait]
    kinds = {wait.on for wait in waits}
    if On.KAFKA in kinds:
        return (
            "A Kafka producer runs callbacks on the one thread that sends its records. Never call get(), "
            "flush() or close() in a callback, nor wait there for a thread that does. Hand that work to "
            "another thread."
        )
    if any(wait.what.startswith("the initialisation of") for wait in waits):
        return (
            "A class's static initialiser is part of the cycle. Keep locks, subclasses and waits for other "
            "threads out of it, or load the class on one thread at start-up."
        )
    if kinds != {On.LOCK}:
        return "Each of these waits for the next. Do not wait for other work while holding what it needs."
    if len(cycle) == 1:
        return (
            f"{cycle[0].name} takes a lock that it already holds. Use a re-entrant lock, or call a helper "
            "that expects the lock to be held. A finalizer or a signal handler can run at any line, so there "
            "take no lock: set a plain flag, or put to a queue.SimpleQueue."
        )
    if any(_LOGS.match(library_module(frame) or frame.function) for each in cycle for frame in each.stack):
        return (
            "Logging's locks are part of the cycle. Take no lock and ask for no logger in a handler or in "
            "what it formats, or let one thread do the writing (QueueHandler, AsyncAppender)."
        )
    return (
        "These take the same locks in different orders. Take them in one order everywhere, or use one lock."
    )
