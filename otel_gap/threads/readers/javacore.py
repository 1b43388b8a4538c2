"""The javacore file of OpenJ9 and of IBM's JVMs. Each line starts with a tag that says what it holds."""

import re
from collections.abc import Iterable

from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.java_dump import JavaDump, JavaThread, Lock, lock_at
from otel_gap.threads.readers.jvm_waits import in_object_wait, resolve
from otel_gap.waits.model import Frame

_TAGGED = re.compile(r"(?:^|\s)(\d(?:TI|CI|LK|XM|XE)[A-Z]+\d?)\s+(.*)")
_THREAD = re.compile(r'"(?P<name>.*)" \(?(?:J9VMThread:|TID:)(?P<id>0x\w+)(?:, sys_thread_t:(?P<old>0x\w+))?')
_STATE = re.compile(r"\bstate:(\w+)")
_STATES = {"R": "RUNNABLE", "B": "BLOCKED", "MW": "BLOCKED", "CW": "WAITING", "P": "WAITING"}
_FRAME = re.compile(r"at ([^\s(]+)\((?:Bytecode PC:\d+|([^():]*)(?::(\d{1,9}))?)")
_OBJECT = re.compile(r"(?<![^\s])([^\s@]+)@(\w+)")
_REFERENCE = re.compile(r'"(?P<name>.*)" \((?:J9VMThread:)?(?P<id>0x\w+)')
_IDENT = re.compile(r"ident (0x\w+)")


def read_javacore(lines: Iterable[str]) -> list[Snapshot]:
    cores = [_Javacore()]
    for line in lines:
        if match := _TAGGED.search(line):
            if match[1] == "1TIDATETIME":
                cores.append(_Javacore(match[2]))
            else:
                cores[-1].read(match[1], match[2])
    return [resolve(dump) for core in cores if (dump := core.finish()).threads]


class _Javacore:
    """One javacore, while its lines are read."""

    def __init__(self, taken: str | None = None) -> None:
        self._dump = JavaDump(taken=taken, lists_synchronizers=True, shows_class_waits=True)
        self._thread: JavaThread | None = None
        # Older JVMs say who waits for what only in the LOCKS section, which comes before the threads.
        self._monitor: Lock | None = None
        self._awaited: dict[str, Lock] = {}
        self._idents: dict[str, str] = {}
        self._deadlocked: dict[str, JavaThread] = {}

    def read(self, tag: str, text: str) -> None:
        if tag == "3XMTHREADINFO":
            self._start_thread(text)
        elif tag == "1CIPROCESSID":
            self._dump.process = text
        elif tag[1:].startswith("LKDEADLOCK"):
            self._read_deadlock(tag, text)
        elif tag[1:].startswith("LK"):
            self._read_monitor(tag, text)
        elif self._thread:
            self._read_detail(tag, text, self._thread)

    def finish(self) -> JavaDump:
        dump = self._dump
        dump.threads = dump.threads or self._deadlocked
        dump.owner_ids = {address: self._idents.get(key, key) for address, key in dump.owner_ids.items()}
        for thread in dump.threads.values():
            if not thread.awaits and (lock := self._awaited.get(thread.id)):
                thread.awaits = lock
                thread.state = thread.state if in_object_wait(thread) else "BLOCKED"
        return dump

    def _start_thread(self, text: str) -> None:
        self._thread = None
        if match := _THREAD.match(text):
            state = _STATE.search(text, match.end())
            thread = JavaThread(
                match["old"] or match["id"], match["name"], _STATES.get(state[1], "") if state else ""
            )
            # The thread that wrote the file is listed twice.
            self._thread = self._dump.threads[thread.id] = thread

    def _read_detail(self, tag: str, text: str, thread: JavaThread) -> None:
        if tag == "4XESTACKTRACE" and (match := _FRAME.match(text)):
            line = int(match[3]) if match[3] else None
            thread.frames.append(Frame(match[1].replace("/", "."), match[2] or "Unknown Source", line))
        elif tag == "5XESTACKTRACE" and (lock := _lock(text)):
            thread.holds.append(lock)
        elif tag == "3XMTHREADBLOCK" and (lock := _lock(text)):
            if lock.type.endswith("ClassInitializationLock"):
                thread.awaits_class = ""
            thread.awaits = lock
            self._read_owner(lock, text)

    def _read_monitor(self, tag: str, text: str) -> None:
        reference = _REFERENCE.search(text)
        if tag in ("3LKMONOBJECT", "2LKREGMON"):
            self._monitor = _lock(text) if tag == "3LKMONOBJECT" else None
            if self._monitor:
                self._read_owner(self._monitor, text)
        elif tag in ("3LKWAITER", "3LKWAITNOTIFY") and reference and self._monitor:
            self._awaited[reference["id"]] = self._monitor
        elif tag == "2LKFLATMON" and reference and (ident := _IDENT.match(text)):
            self._idents[ident[1]] = reference["id"]

    def _read_deadlock(self, tag: str, text: str) -> None:
        """Each thread is followed by the object that it waits for, and then by that object's owner."""
        if tag == "1LKDEADLOCK":
            self._thread = self._monitor = None
        elif tag == "2LKDEADLOCKTHR" and (reference := _REFERENCE.search(text)):
            if self._monitor:
                self._read_owner(self._monitor, text)
            thread = JavaThread(reference["id"], reference["name"], "BLOCKED")
            self._thread, self._monitor = self._deadlocked.setdefault(thread.id, thread), None
        elif tag == "4LKDEADLOCKOBJ" and self._thread:
            self._thread.awaits = self._monitor = _lock(text)

    def _read_owner(self, lock: Lock, text: str) -> None:
        if reference := _REFERENCE.search(text):
            self._dump.owner_ids[lock.address] = reference["id"]
            self._dump.owner_names[lock.address] = reference["name"]
        elif ident := _IDENT.search(text):
            self._dump.owner_ids[lock.address] = ident[1]


def _lock(text: str) -> Lock | None:
    match = _OBJECT.search(text)
    return lock_at(match[2], match[1].replace("/", ".")) if match else None
