"""jstack, `jcmd Thread.print` and `kill -3`, alone or inside a log."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.jvm_waits import JavaThread, Lock, resolve
from otel_gap.waits.model import Frame

# A log may put anything before a line, so none of these is anchored at the start.
# ThreadMXBean's `Id=` format is not taken for a dump, since its locks would go unread.
_HEADER = re.compile(
    r'"(?P<name>.*)" +(?P<details>(?:#\d+ )?(?:\[\d+\] )?(?:daemon )?'
    r'(?:os_)?prio=-?\d+ (?!Id=)[^"]*|tid=0x[^"]*)'
)
_DETAIL = re.compile(r"\b(tid|nid|cpu|elapsed)=(0x[0-9a-fA-F]+|\d+(?:[.,]\d+)?)")
_FRAME = re.compile(r"at ([^\s(]+)\(([^()]*)\)")
_LOCK = re.compile(
    r"- (locked|waiting to lock|waiting on|parking to wait for|waiting to re-lock in wait\(\)|) *"
    r"<(0x[0-9a-fA-F]+|no object reference available)>(?: \(a ([^)]*)\))?"
)
_STATE = re.compile(r"java\.lang\.Thread\.State: (\w+)")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)\s*$")
_CLASS_INIT = "- waiting on the Class initialization monitor for "
_CYCLE_WAIT = re.compile(r"waiting for ownable synchronizer (0x[0-9a-fA-F]+)")
_CYCLE_OWNER = re.compile(r'which is held by "(.*)"')
_EXCEPTION = re.compile(r"\w(Exception|Error)(:|$)")
_ENDS = ("JNI global ref", "Java-level deadlock", "Java stack information for")
_FIXTURES = ("VM Thread", "Reference Handler")  # live as long as the process


@dataclass
class _Dump:
    taken: str | None = None
    announced: bool = False
    complete: bool = False
    lists_synchronizers: bool = False
    threads: dict[str, JavaThread] = field(default_factory=dict)
    cycle_owners: dict[str, str] = field(default_factory=dict)  # address -> name, from the JVM's own report


def read_jvm(lines: Iterable[str]) -> list[Snapshot]:
    dumps = [_Dump()]
    thread: JavaThread | None = None
    frames: dict[str, Frame | None] = {}  # most lines of a large dump repeat
    previous = contested = ""
    for line in lines:
        if (frame := frames.get(line)) and thread and thread.takes_frames:
            thread.frames.append(frame)
            continue
        dump = dumps[-1]
        if (start := _frame_start(line)) >= 0:
            if thread and thread.takes_frames:
                text = line[start:]
                if text not in frames:
                    frames[text] = _frame(text)
                if frame := frames[text]:
                    frames[line] = frame
                    thread.frames.append(frame)
                continue
            if '"' not in line:
                continue
        if '"' in line and ("prio=" in line or "tid=" in line) and (header := _HEADER.search(line)):
            thread = _thread(header)
            if thread.id in dump.threads and "tid=" in line:  # the next dump, cut of its first line
                dumps.append(dump := _Dump())
            while thread.id in dump.threads:
                thread.id += f"+{len(dump.threads)}"
            dump.threads[thread.id] = thread
        elif "Full thread dump" in line:
            time = _TIME.search(previous)
            dumps.append(_Dump(taken=time[1] if time else None, announced=True))
            thread = None
        elif any(end in line for end in _ENDS):
            dump.complete, thread = True, None
        elif thread:
            dump.lists_synchronizers |= _read_detail(line, thread)
        elif match := _CYCLE_WAIT.search(line):
            contested = match[1]
        elif (match := _CYCLE_OWNER.search(line)) and contested:
            dump.cycle_owners[contested], contested = match[1], ""
        previous = line if line.strip() else previous
    return [_snapshot(dump) for dump in dumps if dump.threads]


def _frame_start(line: str) -> int:
    if line.startswith("at "):
        return 0
    start = line.rfind("at ")
    return start if start > 0 and line[start - 1].isspace() and line.endswith(")") else -1


def _frame(text: str) -> Frame | None:
    match = _FRAME.match(text)
    if not match:
        return None
    file, _, line = match[2].rpartition("/")[2].partition(":")
    # A lambda's class is named after its address, and a module may come before a class.
    function = re.sub(r"/(0x[0-9a-f]+|\d+)(?=\.)", "", match[1]).rpartition("/")[2]
    return Frame(function, file, int(line) if line.isdecimal() and len(line) < 10 else None)


def _thread(header: re.Match[str]) -> JavaThread:
    details = dict(_DETAIL.findall(header["details"]))

    def number(key: str) -> float | None:  # the JVM writes these in the machine's locale
        text = details.get(key, "0x")
        return None if text.startswith("0x") else float(text.replace(",", "."))

    identity = f"{details['tid']}/{details.get('nid', '')}" if "tid" in details else header["name"]
    return JavaThread(identity, header["name"], cpu_ms=number("cpu"), age_s=number("elapsed"))


def _read_detail(line: str, thread: JavaThread) -> bool:
    """Takes in a line below a thread's header. True if it shows that the dump lists synchronizers."""
    if match := _LOCK.search(line):
        lock = Lock(match[2] if match[2].startswith("0x") else None, match[3] or "")
        if match[1] in ("locked", ""):
            thread.holds.append(lock)
        elif not thread.awaits:
            thread.verb, thread.awaits = match[1], lock
    elif match := _STATE.search(line):
        thread.state = match[1]
    elif _CLASS_INIT in line:
        thread.awaits_class = line.partition(_CLASS_INIT)[2].strip()
    elif "Locked ownable synchronizers" in line:
        thread.takes_frames = False
        return True
    elif _EXCEPTION.search(line):  # the log goes on, and this has frames too
        thread.takes_frames = False
    return False


def _snapshot(dump: _Dump) -> Snapshot:
    threads = list(dump.threads.values())
    snapshot = resolve(threads, dump.cycle_owners, lists_synchronizers=dump.lists_synchronizers)
    snapshot.taken = dump.taken
    fixtures = {thread.name: thread.id for thread in threads if thread.name in _FIXTURES}
    snapshot.process = next((fixtures[name] for name in _FIXTURES if name in fixtures), None)
    if dump.announced and not dump.complete:
        snapshot.warnings.append(
            "the dump is cut short, so threads and the locks that they hold may be missing"
        )
    return snapshot
