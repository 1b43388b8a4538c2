"""What each Java thread waits for, and who owns that."""

import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.readers.pools import add_pools, pool_name
from otel_gap.waits.jvm import PARKS, StackReading, read_stack, wait_on_object
from otel_gap.waits.model import Frame, On, Stack, Wait


class Lock(NamedTuple):
    address: str | None
    type: str


@dataclass(slots=True)
class JavaThread:
    """A thread as the dump words it."""

    id: str
    name: str
    cpu_ms: float | None
    age_s: float | None
    state: str = ""
    frames: list[Frame] = field(default_factory=list)
    takes_frames: bool = True
    verb: str = ""
    awaits: Lock | None = None
    awaits_class: str | None = None
    holds: list[Lock] = field(default_factory=list)


_WORKER_NAME = re.compile(r"pool-\d+-thread-\d+")
_OWNABLE = re.compile(r"ReentrantLock|ReentrantReadWriteLock|StampedLock")


def resolve(
    threads: list[JavaThread], cycle_owners: dict[str, str], *, lists_synchronizers: bool
) -> Snapshot:
    readings: dict[Stack, tuple[Stack, StackReading]] = {}
    snapshot = Snapshot({})
    owners: dict[str | None, str] = {}
    read = []
    for java in threads:
        stack = tuple(java.frames)
        if not (known := readings.get(stack)):
            known = readings[stack] = stack, read_stack(stack)
        read.append((java, *known))
        owners.update(dict.fromkeys((*_held(java), *known[1].initialises), java.id))
    _add_cycle_owners(owners, threads, cycle_owners)

    workers = []
    hidden_owner = False
    for java, stack, reading in read:
        wait = None if reading.idle else _wait(java, reading, owners)
        thread = snapshot.threads[java.id] = Thread(
            java.id,
            java.name,
            stack,
            wait,
            running=java.state == "RUNNABLE" and not wait and not reading.idle and bool(stack),
            idle=reading.idle,
            cpu_ms=java.cpu_ms,
            age_s=java.age_s,
        )
        if reading.worker or _WORKER_NAME.fullmatch(java.name):
            workers.append((pool_name(java.name), thread))
        hidden_owner |= bool(
            wait and wait.on is On.LOCK and not wait.owner and java.verb.startswith("parking")
        )
    add_pools(snapshot, workers)
    if hidden_owner and not lists_synchronizers:
        snapshot.warnings.append(
            "the dump does not say who holds java.util.concurrent locks: take it with jstack -l "
            "or jcmd PID Thread.print -l"
        )
    return snapshot


def _held(java: JavaThread) -> list[str]:
    addresses = [lock.address for lock in java.holds if lock.address]
    # `Object.wait` gives its monitor up, yet the dump still lists it as locked.
    released = java.awaits.address if java.awaits else None
    if not released and java.frames and java.frames[0].function.endswith(PARKS[1:]) and addresses:
        released = addresses[0]
    return [address for address in addresses if address != released]


def _add_cycle_owners(
    owners: dict[str | None, str], threads: list[JavaThread], named: dict[str, str]
) -> None:
    """Without -l, only the JVM's report of a deadlock names owners, and names can repeat."""
    waiting: dict[str, list[str]] = {name: [] for name in named.values()}
    for java in threads:
        if (
            java.name in waiting
            and java.awaits
            and (java.state == "BLOCKED" or _OWNABLE.search(java.awaits.type))
        ):
            waiting[java.name].append(java.id)
    for address, name in named.items():
        if len(waiting[name]) == 1:
            owners.setdefault(address, waiting[name][0])


def _wait(java: JavaThread, reading: StackReading, owners: dict[str | None, str]) -> Wait | None:
    if java.awaits_class:
        return Wait(On.LOCK, f"the initialisation of {java.awaits_class}", owners.get(java.awaits_class))
    lock, timed = java.awaits, java.state == "TIMED_WAITING"
    # JDK 11 says "waiting to re-lock" of threads that have not been woken, so the state decides.
    if java.state == "BLOCKED" or java.verb == "waiting to lock":
        what = f"the monitor of {lock.type}" if lock and lock.type else "a monitor"
        return Wait(On.LOCK, what, owners.get(lock.address) if lock else None)
    if lock and java.verb.startswith("parking"):
        if (lock.address in owners and "Sync" in lock.type) or _OWNABLE.search(lock.type):
            name = lock.type.rpartition(".")[2].partition("$")[0]
            return Wait(On.LOCK, f"a {name}", owners.get(lock.address), timed=timed)
        # The object says more than the frames when it is a semaphore, latch or future itself.
        if wait := wait_on_object(lock.type):
            wait = reading.wait if reading.wait and reading.wait.detail else wait
            return replace(wait, timed=timed, semaphore=lock.address if wait.on is On.SEMAPHORE else None)
    return replace(reading.wait, timed=True) if reading.wait and timed else reading.wait
