"""The JVM's JSON formats: `jcmd PID Thread.dump_to_file -format=json`, and Spring Boot's actuator."""

from functools import lru_cache
from typing import Any

from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.java_dump import JavaDump, JavaThread, Lock, lock_named, parse_frame
from otel_gap.threads.readers.jvm_waits import resolve
from otel_gap.waits.model import Frame

_frame = lru_cache(maxsize=65536)(parse_frame)  # most frames of a large dump repeat


def read_jcmd_json(document: Any) -> list[Snapshot]:
    head = document["threadDump"]
    dump = JavaDump(
        process=f"pid {head.get('processId')}", taken=str(head.get("time", "")), lists_virtual_threads=True
    )
    for container in head["threadContainers"]:
        for entry in container["threads"]:
            thread = JavaThread(str(entry["tid"]), str(entry["name"]), str(entry.get("state", "")))
            thread.frames = [frame for text in entry["stack"] if (frame := _frame(str(text)))]
            blocker = entry.get("parkBlocker") or {}
            if awaited := entry.get("blockedOn") or entry.get("waitingOn") or blocker.get("object"):
                thread.awaits = lock_named(str(awaited))
                if owner := blocker.get("owner"):  # since JDK 26
                    dump.owner_ids[thread.awaits.address] = str(owner)
            monitors = entry.get("monitorsOwned", ())
            thread.holds = [lock_named(str(lock)) for each in monitors for lock in each["locks"] if lock]
            dump.threads[thread.id] = thread
    return [resolve(dump)]


def read_actuator_json(document: Any) -> list[Snapshot]:
    """A list of `ThreadInfo`, which since Spring Boot 2 is under `threads`."""
    dump = JavaDump(lists_synchronizers=True)
    for entry in document["threads"] if isinstance(document, dict) else document:
        thread = JavaThread(str(entry["threadId"]), str(entry["threadName"]), str(entry["threadState"]))
        thread.frames = [frame for element in entry["stackTrace"] if (frame := _element(element))]
        if "waitedCount" in entry:
            thread.wait_count = int(entry["waitedCount"]) + int(entry.get("blockedCount", 0))
        if name := entry.get("lockName"):
            thread.awaits = lock_named(str(name))
            if entry.get("lockOwnerId", -1) != -1:
                dump.owner_ids[thread.awaits.address] = str(entry["lockOwnerId"])
        held = (*entry.get("lockedMonitors", ()), *entry.get("lockedSynchronizers", ()))
        thread.holds = [Lock(f"{int(lock['identityHashCode']):x}", str(lock["className"])) for lock in held]
        dump.threads[thread.id] = thread
    return [resolve(dump)]


def _element(element: Any) -> Frame | None:
    place = f"{element.get('fileName') or 'Unknown Source'}:{element.get('lineNumber')}"
    place = "Native Method" if element.get("nativeMethod") else place
    return _frame(f"{element['className']}.{element['methodName']}({place})")
