"""What each Java thread waits for, and who owns that."""

import re
from collections import defaultdict
from dataclasses import replace

from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.readers.class_init import link_class_waits
from otel_gap.threads.readers.java_dump import JavaDump, JavaThread
from otel_gap.threads.readers.pools import add_pools, pool_name
from otel_gap.waits.jvm import StackReading, read_stack, wait_on_object
from otel_gap.waits.jvm_libraries import JDK, application_frame
from otel_gap.waits.model import CARRIED, On, Stack, Wait

_WORKER_NAME = re.compile(r"pool-\d+-thread-\d+")
_OWNABLE = re.compile(r"ReentrantLock|ReentrantReadWriteLock|StampedLock")
_LOCK_CALL = re.compile(
    r"java\.util\.concurrent\.locks\.(ReentrantLock|ReentrantReadWriteLock|StampedLock)[.$]"
)
_OBJECT_WAIT = ("Object.wait", "Object.wait0", "Object.waitImpl")
_CARRIER = "jdk.internal.vm.Continuation.run"
_VIRTUAL_HELPERS = (
    "VirtualThread-unparker",
    "VirtualThread-unblocker",
)  # start with the first virtual thread
_SENDER = "org.apache.kafka.clients.producer.internals.Sender.run"
_CALLBACKS = "org.apache.kafka.clients.producer.internals.ProducerBatch.completeFutureAndFireCallbacks"
_CLASSIC = "jcmd PID Thread.print -l"


def resolve(dump: JavaDump) -> Snapshot:
    snapshot = Snapshot({}, process=dump.process, taken=dump.taken, warnings=dump.warnings)
    owners = _owners(dump)
    readings: dict[Stack, tuple[Stack, StackReading]] = {}
    workers, class_waits, initialisers = [], [], {}
    for java in dump.threads.values():
        stack = tuple(java.frames)
        if not (known := readings.get(stack)):
            known = readings[stack] = stack, read_stack(stack)
        stack, reading = known
        thread = snapshot.threads[java.id] = _thread(java, stack, reading, owners)
        if wait := _unlisted_wait(dump, java, thread, reading):
            thread.wait, thread.running = wait, False
        if reading.worker or _WORKER_NAME.fullmatch(java.name):
            workers.append((pool_name(java.name), thread))
        if _awaits_class(java):
            class_waits.append((thread, java.awaits_class or ""))
        initialisers.update(dict.fromkeys(reading.initialises, thread))
    add_pools(snapshot, workers)
    link_class_waits(class_waits, initialisers)
    _link_kafka_waits(snapshot)
    snapshot.hides_owners, snapshot.is_partial = not dump.lists_synchronizers, dump.is_partial
    snapshot.warnings += _blind_spots(dump, snapshot, list(initialisers.values()))
    return snapshot


def in_object_wait(java: JavaThread) -> bool:
    return bool(java.frames) and java.frames[0].function.endswith(_OBJECT_WAIT)


def _thread(java: JavaThread, stack: Stack, reading: StackReading, owners: dict[str | None, str]) -> Thread:
    wait = None if reading.idle else _wait(java, reading, owners)
    is_virtual = bool(stack) and stack[-1].function == "java.lang.VirtualThread.run"
    return Thread(
        java.id,
        java.name or f"{'virtual ' * is_virtual}thread #{java.id}",
        stack,
        wait,
        running=java.state == "RUNNABLE" and not wait and not reading.idle and bool(stack),
        idle=reading.idle,
        is_virtual=is_virtual,
        cpu_ms=java.cpu_ms,
        age_s=java.age_s,
        wait_count=java.wait_count,
    )


def _awaits_class(java: JavaThread) -> bool:
    if java.awaits_class != "":
        return java.awaits_class is not None
    # Before JDK 17, HotSpot shows this wait only as a runnable thread that is "in Object.wait()".
    if java.awaits:
        return java.awaits.type.endswith("ClassInitializationLock")
    return java.state == "RUNNABLE" and bool(java.frames) and not in_object_wait(java)


def _owners(dump: JavaDump) -> dict[str | None, str]:
    """The id of each held lock's holder, by the lock's address."""
    owners: dict[str | None, str] = {}
    by_name = defaultdict(list)
    for java in dump.threads.values():
        owners.update(dict.fromkeys(_held(java), java.id))
        by_name[java.name].append(java)
    owners.update((address, key) for address, key in dump.owner_ids.items() if key in dump.threads)
    for address, name in dump.owner_names.items():
        # Names can repeat. Only a deadlock's report gives no id, and there each holder waits too.
        holders = [
            java
            for java in by_name[name]
            if _awaits_lock(java) and java.awaits and java.awaits.address != address
        ]
        if len(holders) == 1 and address not in dump.owner_ids:
            owners.setdefault(address, holders[0].id)
    return owners


def _held(java: JavaThread) -> list[str]:
    addresses = [lock.address for lock in java.holds if lock.address]
    # `Object.wait` gives its monitor up, yet the dump still lists it as locked.
    released = java.awaits.address if java.awaits else None
    if not released and addresses and in_object_wait(java):
        released = addresses[0]
    return [address for address in addresses if address != released]


def _awaits_lock(java: JavaThread) -> bool:
    return java.state == "BLOCKED" or bool(java.awaits and _OWNABLE.search(java.awaits.type))


def _wait(java: JavaThread, reading: StackReading, owners: dict[str | None, str]) -> Wait | None:
    lock, timed = java.awaits, java.state == "TIMED_WAITING"
    if in_object_wait(java) and java.holds and not (lock and lock.address):
        lock = java.holds[0]  # compiled code has "no object reference available" for what it waits on
    address = lock.address if lock else None
    # JDK 11 says "waiting to re-lock" of threads that have not been woken, so the state decides.
    if java.state == "BLOCKED":
        what = f"the monitor of {lock.type}" if lock and lock.type else "a monitor"
        return _lock_wait(what, address, owners)
    if lock and not in_object_wait(java):
        if (address in owners and "Sync" in lock.type) or _OWNABLE.search(lock.type):
            name = lock.type.rpartition(".")[2].partition("$")[0]
            return _lock_wait(f"a {name}", address, owners, timed=timed)
        # The object says more than the frames when it is a semaphore, latch or future itself.
        if wait := wait_on_object(lock.type):
            if reading.wait and (reading.wait.detail or reading.wait.on is On.KAFKA):
                wait = reading.wait
            return replace(wait, timed=timed, semaphore=address if wait.on is On.SEMAPHORE else None)
    return replace(reading.wait, timed=True) if reading.wait and timed else reading.wait


def _lock_wait(what: str, address: str | None, owners: dict[str | None, str], *, timed: bool = False) -> Wait:
    owner = owners.get(address)
    return Wait(On.LOCK, what, owner, timed=timed, semaphore=None if owner else address)


def _unlisted_wait(dump: JavaDump, java: JavaThread, thread: Thread, reading: StackReading) -> Wait | None:
    """A wait that this format does not list, where the frames suggest one."""
    if not thread.stack or thread.idle:
        return None
    top = thread.stack[0]
    if top.function == _CARRIER:
        return None if dump.lists_virtual_threads else CARRIED
    is_in_java = not thread.wait and top.line is not None and not top.function.startswith(JDK)
    if dump.lists_virtual_threads and not java.state:  # JDK 21 gives neither states nor locks
        if is_in_java:
            return Wait(On.LOCK, "what may be a monitor", proven=False)
        calls = (_LOCK_CALL.match(frame.function) for frame in thread.stack[:12])
        if thread.wait and (name := next((call[1] for call in calls if call), None)):
            return Wait(On.LOCK, f"a {name}", semaphore=str(application_frame(thread.stack)))
    if is_in_java and reading.initialises and not dump.shows_class_waits:
        return Wait(On.LOCK, "what may be the initialisation of another class", proven=False)
    return None


def _link_kafka_waits(snapshot: Snapshot) -> None:
    """A producer whose sender thread waits inside a callback sends nothing."""
    threads = snapshot.threads.values()
    waiters = [thread for thread in threads if thread.wait and thread.wait.on is On.KAFKA]
    senders = [thread for thread in threads if waiters and _calls(thread.stack[-4:], _SENDER)]
    held_up = {sender.id for sender in senders if sender.wait and _calls(sender.stack, _CALLBACKS)}
    only = senders[0].id if held_up and len(senders) == 1 else None
    for thread in waiters:
        if thread.wait and (owner := thread.id if thread.id in held_up else only):
            thread.wait = replace(thread.wait, owner=owner, proven=False)


def _calls(stack: Stack, function: str) -> bool:
    return any(frame.function == function for frame in stack)


def _blind_spots(dump: JavaDump, snapshot: Snapshot, initialisers: list[Thread]) -> list[str]:
    """A warning for each thing that matters in this dump, and that its format cannot show."""
    warnings = []
    unowned = [
        java
        for java in dump.threads.values()
        if (wait := snapshot.threads[java.id].wait) and wait.on is On.LOCK and not wait.owner
    ]
    parked = [java for java in unowned if java.awaits and java.state != "BLOCKED"]
    owner_matters = len(parked) > 1 or any(application_frame(tuple(java.frames)) for java in parked)
    addresses = {java.awaits.address for java in unowned if java.awaits}
    if absent := sorted({name for address, name in dump.owner_names.items() if address in addresses}):
        warnings.append(f"the dump lacks {', '.join(absent[:3])}, which holds a lock that others wait for")
    if dump.lists_virtual_threads and not any(java.state for java in dump.threads.values()):
        warnings.append(
            "before JDK 25 this format shows no states and no locks, so it cannot show a deadlock: "
            f"{_CLASSIC} does, but only of platform threads"
        )
    elif snapshot.hides_owners and owner_matters and not absent:
        remedy = f"{_CLASSIC} does, but only of platform threads"
        warnings.append(
            "the dump does not say who holds java.util.concurrent locks: "
            + (remedy if dump.lists_virtual_threads else f"take it with jstack -l or {_CLASSIC}")
        )
    if not dump.lists_virtual_threads and any(
        thread.name in _VIRTUAL_HELPERS or thread.wait is CARRIED for thread in snapshot.threads.values()
    ):
        warnings.append(
            "this process has virtual threads, and this kind of dump cannot show them: "
            "take one with jcmd PID Thread.dump_to_file -format=json dump.json"
        )
    if initialisers and not dump.shows_class_waits:
        warnings.append(
            f"{initialisers[0].name} is initialising a class, and this format cannot show who waits for "
            f"that: {_CLASSIC} does"
        )
    return warnings
