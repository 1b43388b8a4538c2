"""Who initialises the class that a Java thread waits for. No dump says so, but the stacks mostly do."""

from dataclasses import replace

from otel_gap.threads.model import Thread
from otel_gap.waits.model import On, Wait

_AWAITS_OTHER_WORK = (On.FUTURE, On.LATCH, On.THREAD)


def link_class_waits(awaited: list[tuple[Thread, str]], initialisers: dict[str, Thread]) -> None:
    """`awaited` gives each waiter's class, or "". `initialisers` are those in a `<clinit>`, by its class."""
    in_clinit = {thread.id for thread in initialisers.values()}
    # A subclass is claimed before its superclass is initialised, so its owner may have no `<clinit>` yet.
    claimants = [thread for thread, name in awaited if not name or name in initialisers]
    claimants.sort(key=lambda thread: (thread.id not in in_clinit, thread.name))
    likely = [thread for thread in claimants[:2] if thread.id in in_clinit]
    likely += [*list(initialisers.values())[:8], *claimants[:2]] if initialisers else []
    for thread, name in awaited:
        what = f"the initialisation of {name or 'a class'}"
        if owner := initialisers.get(name):
            thread.wait = Wait(On.LOCK, what, owner.id)
        else:
            owner = next((each for each in (claimants[:2] if name else likely) if each is not thread), None)
            thread.wait = Wait(On.LOCK, what, owner.id if owner else None, proven=False)
        thread.running = False
    _close_cycles(awaited, initialisers)


def _close_cycles(awaited: list[tuple[Thread, str]], initialisers: dict[str, Thread]) -> None:
    """A static initialiser that waits for a job, while a thread waits to run a lambda of that very class."""
    for thread, _ in awaited:
        outer = thread.stack[0].function.partition("$$")[0] if thread.stack else ""
        owner = initialisers.get(outer) or initialisers.get(outer.rpartition("$")[0])
        if owner and owner is not thread and owner.wait and owner.wait.on in _AWAITS_OTHER_WORK:
            owner.wait = replace(owner.wait, owner=owner.wait.owner or thread.id, proven=False)
