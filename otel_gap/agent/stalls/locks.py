"""Who waits for which lock, and who holds it, with no lock wrapped.

A re-entrant lock knows its owner. A plain one is held by the thread that is inside a `with` block on it.
"""

import _thread
import asyncio
import re
import threading
from collections import defaultdict, deque
from collections.abc import Iterator
from types import MethodType
from typing import Any

from otel_gap.agent.stalls.actors import Actor, thread_key
from otel_gap.agent.stalls.bytecode import STACKING, WITH, may_have_sites, sites_of, spell
from otel_gap.agent.stalls.expressions import Holding, evaluate
from otel_gap.agent.stalls.objects import attribute, attributes, is_a, local
from otel_gap.threads.model import On, Wait
from otel_gap.threads.places import library_module

TAKING = (WITH, "acquire", "__enter__", "_acquire_restore")
_RLOCK: Any = _thread.RLock
_LOCKS = (_thread.LockType, _RLOCK, asyncio.Lock)
_OWNER = re.compile(r"owner=(\d+) count=[1-9]")


def link_locks(actors: list[Actor]) -> None:
    """Gives each actor that waits for a lock its wait, with the holder if there is exactly one."""
    wanted = [(actor, *found) for actor in actors if (found := _awaited(actor))]
    plain = {id(lock) for _, lock, _ in wanted if lock is not None and not is_a(lock, _RLOCK)}
    entered, acquired = _holders(actors, plain) if plain else ({}, {})
    for actor, lock, name in wanted:
        owner, proven = None, True
        if is_a(lock, _RLOCK):
            match = _OWNER.search(_RLOCK.__repr__(lock))
            owner = thread_key(int(match[1])) if match else None
            if owner in (None, actor.thread.id):
                continue  # it is passing through
        elif holders := entered.get(id(lock)) or acquired.get(id(lock)):
            if len(holders) == 1:
                owner, proven = next(iter(holders)), id(lock) in entered
        elif is_a(lock, _thread.LockType) and not lock.locked():
            continue
        actor.thread.wait = Wait(On.LOCK, f"the lock {name}" if name else "a lock", owner, proven)
        actor.thread.running = False


def _awaited(actor: Actor) -> tuple[Any, str | None] | None:
    """The lock, if it can be told, and its name in the code."""
    thread = actor.thread
    if thread.is_task:
        if not (thread.wait and thread.wait.on is On.LOCK and actor.parked_in):
            return None
        return _lock_in(local(actor.parked_in, "self")), _name(actor)
    if is_stacking(actor):
        lock = _lock_in(local(actor.frames[0], "cm"))
        return None if lock is None else (lock, None)
    site = actor.site()
    # A condition that has been notified takes its lock back, inside `wait`.
    if not site or site.method not in TAKING or (thread.wait and site.method != "_acquire_restore"):
        return None
    if site.target is None:
        return None if thread.running else (None, None)
    target = evaluate(site.target, actor.frames[0])
    if (lock := _lock_in(target)) is not None:
        return lock, _name(actor)
    # Only running a property could tell, so its name must do.
    name = spell(site.target)
    return (None, name) if "lock" in name.lower() and not thread.running else None


def is_stacking(actor: Actor) -> bool:
    """Whether an `ExitStack` is entering something that has no frame, as a lock has none."""
    return bool(actor.frames) and actor.frames[0].f_code.co_qualname == f"_BaseExitStack.{STACKING}"


def _name(actor: Actor) -> str | None:
    """What the innermost frame outside the standard library calls the lock."""
    for frame, offset in zip(actor.frames, actor.offsets, strict=True):
        code = frame.f_code
        module = library_module(code.co_filename)
        if module not in ("threading", "asyncio.locks"):
            sites = sites_of(code)
            # A task is a few instructions past its `async with`, at the await.
            before = [site for site in sites.all if site.start <= offset and site.method in TAKING]
            site = before[-1] if actor.thread.is_task and before else sites.at(offset)
            if not site or not site.target or site.method not in TAKING:
                return None
            name, owner = spell(site.target), code.co_qualname.split(".")[-2:-1]
            return f"{owner[0]}{name[4:]}" if name.startswith("self.") and owner else name
    return None


def _lock_in(value: object) -> Any:
    if is_a(value, threading.Condition, asyncio.Condition):
        value = attribute(value, "_lock")
    return value if is_a(value, *_LOCKS) else None


def _holders(actors: list[Actor], wanted: set[int]) -> tuple[dict[int, set[str]], dict[int, set[str]]]:
    """By lock: those that are in a `with` block on it, and those that only seem to hold it."""
    entered: dict[int, set[str]] = defaultdict(set)
    acquired: dict[int, set[str]] = defaultdict(set)
    for actor in actors:
        given_up = _given_up(actor)
        for value, in_block in _claims(actor):
            if (lock := _lock_in(value)) is not None:
                locks, certain = [lock], in_block
            else:  # a wrapper around a lock, perhaps
                locks, certain = [_lock_in(each) for each in list(attributes(value).values())], False
                if is_a(value, threading.Semaphore):  # whose own lock is long since released
                    continue
            for lock in locks:
                if id(lock) in wanted and lock is not given_up:
                    (entered if certain else acquired)[id(lock)].add(actor.thread.id)
    return dict(entered), dict(acquired)


def _claims(actor: Actor) -> Iterator[tuple[Any, bool]]:
    """What it has entered or acquired, and whether it is certain to hold that still."""
    for frame, offset in zip(actor.frames, actor.offsets, strict=True):
        code = frame.f_code
        if not may_have_sites(code):
            continue
        sites = sites_of(code)
        for expression in sites.entered(offset):
            yield from _within(evaluate(expression, frame))
        if library_module(code.co_filename) != "threading":  # which uses locks as signals
            yield from ((evaluate(expression, frame), False) for expression in sites.acquired(offset))
        for target in (site.target for site in sites.all if site.method == STACKING and site.target):
            exits = attribute(evaluate(target, frame), "_exit_callbacks")
            for _, leave in list(exits) if type(exits) is deque else ():
                if type(leave) is MethodType:
                    yield leave.__self__, True


def _within(manager: object) -> Iterator[tuple[Any, bool]]:
    if type(manager) is not Holding:
        yield manager, True
        return
    for each in manager.entered:
        yield from _within(each)
    yield from ((each, False) for each in manager.acquired)


def _given_up(actor: Actor) -> Any:
    """The lock that `Condition.wait` has released, though its caller is still in the `with` block."""
    for frame in actor.frames[:3]:
        if frame.f_code.co_qualname == "Condition.wait":
            return _lock_in(local(frame, "self"))
    return None
