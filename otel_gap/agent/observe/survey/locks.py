"""Who waits for which lock, and who holds it, with no lock wrapped.

A re-entrant lock knows its owner. A plain one is held by the thread that is inside a `with` block on it.
"""

import _thread
import asyncio
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from types import MethodType
from typing import Any

from otel_gap.agent.observe.bytecode import may_have_sites, sites_of, spell
from otel_gap.agent.observe.objects import attribute, attributes, is_a, local
from otel_gap.agent.observe.open_spans import thread_key
from otel_gap.agent.observe.survey.expressions import HeldByGenerator, evaluate
from otel_gap.agent.observe.survey.live_thread import LiveThread
from otel_gap.waits.model import On, Wait
from otel_gap.waits.modules import standard_module
from otel_gap.waits.python_catalog import C_WAITS, ENTER_CONTEXT

TAKING = tuple(name for name, wait in C_WAITS.items() if wait.on is On.LOCK)
_RLOCK: Any = _thread.RLock
_LOCKS = (_thread.LockType, _RLOCK, asyncio.Lock)
_OWNER = re.compile(r"owner=(\d+) count=[1-9]")


def link_locks(threads: list[LiveThread]) -> None:
    """Gives each thread or task that waits for a lock its wait, with the holder if there is exactly one."""
    wanted = [(live, *found) for live in threads if (found := _awaited(live))]
    plain = {id(lock) for _, lock, _ in wanted if lock is not None and not is_a(lock, _RLOCK)}
    entered, acquired = _holders(threads, plain) if plain else ({}, {})
    for live, lock, name in wanted:
        owner, proven = None, True
        if is_a(lock, _RLOCK):
            match = _OWNER.search(_RLOCK.__repr__(lock))
            owner = thread_key(int(match[1])) if match else None
            if owner in (None, live.thread.id):
                continue  # it is passing through
        elif holders := entered.get(id(lock)) or acquired.get(id(lock)):
            if len(holders) == 1:
                owner, proven = next(iter(holders)), id(lock) in entered
        elif is_a(lock, _thread.LockType) and not lock.locked():
            continue
        live.thread.wait = Wait(On.LOCK, f"the lock {name}" if name else "a lock", owner, proven)
        live.thread.running = False


def _awaited(live: LiveThread) -> tuple[Any, str | None] | None:
    """The lock, if it can be told, and its name in the code."""
    thread = live.thread
    if thread.is_task:
        if not (thread.wait and thread.wait.on is On.LOCK and live.parked_in):
            return None
        return _lock_in(local(live.parked_in, "self")), _name(live)
    if is_entering_context(live):
        lock = _lock_in(local(live.frames[0], "cm"))
        return None if lock is None else (lock, None)
    site = live.site()
    # A condition that has been notified takes its lock back, inside `wait`.
    if not site or site.method not in TAKING or (thread.wait and site.method != "_acquire_restore"):
        return None
    if site.target is None:
        return None if thread.running else (None, None)
    target = evaluate(site.target, live.frames[0], live.is_readable)
    if (lock := _lock_in(target)) is not None:
        return lock, _name(live)
    # Only running a property could tell, so its name must do.
    name = spell(site.target)
    return (None, name) if "lock" in name.lower() and not thread.running else None


def is_entering_context(live: LiveThread) -> bool:
    """Whether an `ExitStack` is entering something that has no frame, as a lock has none."""
    return bool(live.frames) and live.frames[0].f_code.co_qualname == f"_BaseExitStack.{ENTER_CONTEXT}"


def is_in_a_block(live: LiveThread) -> bool:
    """Whether the application has entered or acquired what could be a lock. This reads no variable."""
    places = zip((frame.f_code for frame in live.frames), live.offsets, strict=True)
    return any(
        sites_of(code).entered(offset) or sites_of(code).acquired(offset) or ENTER_CONTEXT in code.co_names
        for code, offset in places
        if may_have_sites(code) and not standard_module(code.co_filename)
    )


def _name(live: LiveThread) -> str | None:
    """What the innermost frame outside the standard library calls the lock."""
    for frame, offset in zip(live.frames, live.offsets, strict=True):
        code = frame.f_code
        module = standard_module(code.co_filename)
        if module not in ("threading", "asyncio.locks"):
            sites = sites_of(code)
            # A task is a few instructions past its `async with`, at the await.
            before = [site for site in sites.all if site.start <= offset and site.method in TAKING]
            site = before[-1] if live.thread.is_task and before else sites.at(offset)
            if not site or not site.target or site.method not in TAKING:
                return None
            name, owner = spell(site.target), code.co_qualname.split(".")[-2:-1]
            return f"{owner[0]}{name[4:]}" if name.startswith("self.") and owner else name
    return None


def _lock_in(value: object) -> Any:
    if is_a(value, threading.Condition, asyncio.Condition):
        value = attribute(value, "_lock")
    return value if is_a(value, *_LOCKS) else None


def _holders(threads: list[LiveThread], wanted: set[int]) -> tuple[dict[int, set[str]], dict[int, set[str]]]:
    """By lock: those that are in a `with` block on it, and those that only seem to hold it."""
    entered: dict[int, set[str]] = defaultdict(set)
    acquired: dict[int, set[str]] = defaultdict(set)
    for live in threads:
        given_up = _given_up(live)
        for value, in_block in _claims(live):
            if (lock := _lock_in(value)) is not None:
                locks, certain = [lock], in_block
            else:  # a wrapper around a lock, perhaps
                locks, certain = [_lock_in(each) for each in list(attributes(value).values())], False
                if is_a(value, threading.Semaphore):  # whose own lock is long since released
                    continue
            for lock in locks:
                if id(lock) in wanted and lock is not given_up:
                    (entered if certain else acquired)[id(lock)].add(live.thread.id)
    return dict(entered), dict(acquired)


def _claims(live: LiveThread) -> Iterator[tuple[Any, bool]]:
    """What it has entered or acquired, and whether it is certain to hold that still."""
    for frame, offset in zip(live.frames, live.offsets, strict=True):
        code = frame.f_code
        if not may_have_sites(code):
            continue
        sites, value_of = sites_of(code), partial(evaluate, frame=frame, reads_locals=live.is_readable)
        for expression in sites.entered(offset):
            yield from _within(value_of(expression))
        if standard_module(code.co_filename) != "threading":  # which uses locks as signals
            yield from ((value_of(expression), False) for expression in sites.acquired(offset))
        for target in (site.target for site in sites.all if site.method == ENTER_CONTEXT and site.target):
            exits = attribute(value_of(target), "_exit_callbacks")
            for _, leave in list(exits) if type(exits) is deque else ():
                if type(leave) is MethodType:
                    yield leave.__self__, True


def _within(manager: object) -> Iterator[tuple[Any, bool]]:
    if type(manager) is not HeldByGenerator:
        yield manager, True
        return
    for each in manager.entered:
        yield from _within(each)
    yield from ((each, False) for each in manager.acquired)


def _given_up(live: LiveThread) -> Any:
    """The lock that `Condition.wait` has released, though its caller is still in the `with` block."""
    for frame in live.frames[:3]:
        if frame.f_code.co_qualname == "Condition.wait":
            return _lock_in(local(frame, "self"))
    return None
