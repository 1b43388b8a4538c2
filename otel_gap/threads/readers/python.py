"""`py-spy dump`, as text or JSON, pystack and faulthandler, alone or inside a log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from otel_gap.threads.model import Snapshot, Thread
from otel_gap.threads.readers.python_waits import resolve
from otel_gap.waits.model import Frame

_SPY_PROCESS = re.compile(r"\bProcess (\d+): (.*)")
_SPY_THREAD = re.compile(r'\bThread (0x[0-9A-Fa-f]+|\d+)(?: \((idle|active|gil)[a-z+]*\))?(?:: "(.*)")?$')
_SPY_FRAME = re.compile(r"(?:^|\s)([^\s:]+) \(((?:[^()]|\([^()]*\))+?):(\d{1,9})\)$")
_FAULT_THREAD = re.compile(r"(?:[Tt]hread (0x[0-9a-fA-F]+)(?: \[(.*)\])?|Stack) \(most recent call first\):")
_FAULT_FRAME = re.compile(r'File "(.*)", line (\d{1,9}|\?\?\?),? in (.+)')
_PYSTACK_THREAD = re.compile(
    r"Traceback for thread (\d+) (?:\((.*?)\) )?\[(.*?)\] \(most recent call last\):"
)
_FAULT_LIMIT = 100  # faulthandler stops after this many threads, and after this many frames


@dataclass
class _Dump:
    """One dump, while its lines are read."""

    process: str | None = None
    command: str = ""
    named: bool = True
    threads: dict[str, Thread] = field(default_factory=dict)
    frames: dict[str, list[Frame]] = field(default_factory=dict)

    def add(self, identity: str, name: str | None, *, running: bool | None = None) -> list[Frame]:
        self.threads[identity] = Thread(
            identity, name or f"thread {identity}", (), running=bool(running), blocked_in_c=running is False
        )
        return self.frames.setdefault(identity, [])


def read_py_spy(lines: Iterable[str], folder: Path) -> list[Snapshot]:
    dumps = [_Dump()]
    frames = None
    for line in lines:
        if "Process " in line and (match := _SPY_PROCESS.search(line)) and "Parent Process" not in line:
            dumps.append(_Dump(process=match[1], command=match[2]))
            frames = None
        elif "Thread " in line and (match := _SPY_THREAD.search(line)) and (match[2] or dumps[-1].process):
            if match[1] in dumps[-1].threads:
                dumps.append(_Dump())
            frames = dumps[-1].add(match[1], match[3], running=match[2] != "idle" if match[2] else None)
        elif frames is not None and line.endswith(")") and (match := _SPY_FRAME.search(line)):
            frames += _python_frames(match[1], match[2], int(match[3]))
    return [_snapshot(dump, folder) for dump in dumps if any(dump.frames.values())]


def read_py_spy_json(document: Any, folder: Path) -> list[Snapshot]:
    processes: dict[str, _Dump] = {}
    for thread in document:
        dump = processes.setdefault(str(thread["pid"]), _Dump(process=str(thread["pid"])))
        name = thread["thread_name"]
        identity = str(thread["os_thread_id"] or thread["thread_id"])
        frames = dump.add(identity, name and str(name), running=bool(thread["active"]))
        for frame in thread["frames"]:
            frames += _python_frames(str(frame["name"]), str(frame["filename"]), int(frame["line"]))
    return [_snapshot(dump, folder) for dump in processes.values()]


def _python_frames(function: str, file: str, line: int) -> list[Frame]:
    native = not line or file.endswith((".c", ".h", ".cc", ".cpp", ".rs", ".S"))
    return [] if native else [Frame(function, file, line)]


def read_faulthandler(lines: Iterable[str], folder: Path) -> list[Snapshot]:
    dumps = [_Dump(named=False)]
    frames = None
    for line in lines:
        if "most recent call first" in line and (match := _FAULT_THREAD.search(line)):
            identity = match[1] or "0x0"
            if identity in dumps[-1].threads:
                dumps.append(_Dump(named=False))
            frames = dumps[-1].add(identity, match[2])
        elif "Timeout (" in line or "Fatal Python error" in line:
            dumps.append(_Dump(named=False))
            frames = None
        elif frames is not None and "File " in line and (match := _FAULT_FRAME.search(line)):
            frames.append(_traceback_frame(match))
    snapshots = [_snapshot(dump, folder) for dump in dumps if dump.threads]
    for snapshot in snapshots:
        if len(snapshot.threads) == _FAULT_LIMIT:
            snapshot.is_partial = True
            snapshot.warnings.insert(
                0,
                f"faulthandler lists only the newest {_FAULT_LIMIT} threads, so the root may be missing: "
                "use py-spy dump",
            )
    return snapshots


def read_pystack(lines: Iterable[str], folder: Path) -> list[Snapshot]:
    dumps = [_Dump(named=False)]
    frames = None
    for line in lines:
        if "Traceback for thread" in line and (match := _PYSTACK_THREAD.search(line)):
            if match[1] in dumps[-1].threads:
                dumps.append(_Dump(named=False))
            # The name is the kernel's, which before Python 3.14 is the program's in every thread.
            name = match[2] and f"{match[2]} {match[1]}"
            frames = dumps[-1].add(match[1], name, running="the GIL" in match[3] or None)
        elif frames is not None and "(Python) File" in line and (match := _FAULT_FRAME.search(line)):
            frames.append(_traceback_frame(match))
    for dump in dumps:
        dump.frames = {identity: frames[::-1] for identity, frames in dump.frames.items()}
    return [_snapshot(dump, folder) for dump in dumps if dump.threads]


def _traceback_frame(match: re.Match[str]) -> Frame:
    return Frame(match[3], match[1], int(match[2]) if match[2].isdecimal() else None)


def _snapshot(dump: _Dump, folder: Path) -> Snapshot:
    for identity, thread in dump.threads.items():
        thread.stack = tuple(dump.frames[identity])
    snapshot = Snapshot(dump.threads, process=dump.process and f"pid {dump.process}")
    # py-spy gives paths from the folder on `sys.path`, which for an application is mostly its script's.
    scripts = [Path(word).parent for word in dump.command.split() if word.endswith(".py")]
    resolve(snapshot, [*scripts[:1], folder, Path()], named=dump.named)
    return snapshot
