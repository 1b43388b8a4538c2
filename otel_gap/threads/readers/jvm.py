"""The JVM's text formats, alone or inside a log.

jstack, jcmd, `kill -3`, `ThreadMXBean`, VisualVM, Spring Boot and Dropwizard each have their own line for
a thread's name. They word the frames and locks beneath it so alike that one reader takes them all.
"""

import re
from collections.abc import Iterable

from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.deadlock_report import DeadlockReport
from otel_gap.threads.readers.java_dump import JavaDump, JavaThread, Lock, lock_at, lock_named, parse_frame
from otel_gap.threads.readers.jvm_waits import resolve
from otel_gap.waits.model import Frame

_STATES = "NEW|RUNNABLE|BLOCKED|TIMED_WAITING|WAITING|TERMINATED"
# A log may put anything before a line, so these are not anchored at its start.
_HOTSPOT = re.compile(
    r'"(?P<name>.*)" +(?P<details>(?:#\d+ )?(?:\[\d+\] )?(?:daemon )?'
    r'(?:os_)?prio=-?\d+ (?!Id=)[^"]*|tid=0x[^"]*)'
)
_MX_BEAN = re.compile(
    rf'"(?P<name>.*?)" (?:daemon )?(?:prio=\d+ )?[Ii]d=(?P<id>\d+)\b[^"]{{0,80}}?\b(?P<state>{_STATES})\b'
    r"(?: on (?:lock=)?(?P<lock>\S+@\w+))?"
)
_VISUAL_VM = re.compile(r'"(?P<name>.*)" - Thread t@(?P<id>\d+)')
_DUMP_TO_FILE = re.compile(rf'#(?P<id>\d+) "(?P<name>.*)"(?: virtual)?(?: (?P<state>{_STATES}) \S+)?$')
_NUMBERS = re.compile(r"\b(tid|nid|cpu|elapsed)=(0x[0-9a-fA-F]+|\d+(?:[.,]\d+)?)")
_LOCK = re.compile(
    r"- +(?P<verb>[Ll]ocked|waiting to lock|waiting on|blocked on|parking to wait for"
    r"|waiting to re-lock in wait\(\)|) *(?:<(?P<address>(?:0x)?[0-9a-fA-F]+|no object reference available)>"
    r"(?: \(a ([^)]*)\))?|<?(?P<object>[\w.$\[;/]+@[0-9a-f]+)\b)"
)
_OWNER = re.compile(r'owned by "?(?P<name>.*?)"? (?:[Ii]d=|t@)(?P<id>\d+)|>, owner #(?P<number>\d+)')
_STATE = re.compile(r"java\.lang\.Thread\.State: (\w+)")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(?:\.\d+Z)?\s*$")
_CLASS_INIT = "- waiting on the Class initialization monitor for "
_EXCEPTION = re.compile(r"\w(Exception|Error)(:|$)")
_FIXTURES = ("VM Thread", "Reference Handler")  # live as long as the process


def read_jvm(lines: Iterable[str]) -> list[Snapshot]:
    texts = [text := _DumpText()]
    frames: dict[str, Frame | None] = {}  # most lines of a large dump repeat
    previous = ""
    for line in lines:
        if (frame := frames.get(line)) and text.stack is not None:
            text.stack.append(frame)
            continue
        if (start := _frame_start(line, bare=text.has_bare_frames)) >= 0:
            if text.stack is not None:
                rest = line[start:]
                if rest not in frames:
                    frames[rest] = parse_frame(rest)
                if frame := frames[rest]:
                    frames[line] = frame
                    text.stack.append(frame)
                continue
            if '"' not in line:
                continue
        if '"' in line and (header := _header(line)):
            thread = _thread(header)
            # A repeated id starts the next dump, which has no title or was cut of it.
            if text.report or (thread.id in text.dump.threads and thread.id != thread.name):
                texts.append(text := _DumpText())
            text.add(thread, header, line)
        elif "Full thread dump" in line:
            time = _TIME.search(previous)
            texts.append(text := _DumpText(time[1] if time else None, titled=True))
        else:
            text.read(line)
        previous = line if line.strip() else previous
    dumps = (each.finish() for each in texts)
    # A log's line can look like a header, but then has nothing beneath it.
    return [
        resolve(dump) for dump in dumps if any(each.frames or each.awaits for each in dump.threads.values())
    ]


class _DumpText:
    """One dump, while its lines are read."""

    def __init__(self, taken: str | None = None, *, titled: bool = False) -> None:
        self.dump = JavaDump(taken=taken)
        self.stack: list[Frame] | None = None  # takes the frames that follow
        self.report: DeadlockReport | None = None
        self._thread: JavaThread | None = None
        self._format: re.Pattern[str] | None = None
        self.has_bare_frames = False  # JDK 21's `Thread.dump_to_file` writes no `at`
        self._titled, self._ended, self._has_cut_stacks = titled, False, False

    def add(self, thread: JavaThread, header: re.Match[str], line: str) -> None:
        while thread.id in self.dump.threads:
            thread.id += f"+{len(self.dump.threads)}"
        self.dump.threads[thread.id] = thread
        self._format = header.re
        self.has_bare_frames = header.re is _DUMP_TO_FILE and not thread.state
        self._start(thread)
        if header.re is _MX_BEAN:
            self._read_owner(line[header.end() :], thread)

    def read(self, line: str) -> None:
        """Takes in a line that is neither a frame nor a thread's header."""
        if not line:
            return
        if "JNI global ref" in line:
            self._ended = True
            self._start(None)
        elif "Java-level deadlock" in line or "Java stack information for" in line:
            self._ended = True
            self.report = self.report or DeadlockReport()
            self.report.start_part(stacks="stack" in line)
            self._start(None)
        elif self.report and (thread := self.report.read(line)):
            self._start(thread)
        elif self._thread:
            self._read_detail(line, self._thread)

    def finish(self) -> JavaDump:
        dump = self.dump
        if self._format is _HOTSPOT:
            dump.shows_class_waits = True
            fixtures = {each.name: each.id for each in dump.threads.values() if each.name in _FIXTURES}
            dump.process = next((fixtures[name] for name in _FIXTURES if name in fixtures), None)
            if self._titled and not self._ended:
                dump.warnings.append(
                    "the dump is cut short, so threads and the locks that they hold may be missing"
                )
        dump.lists_virtual_threads = self._format is _DUMP_TO_FILE
        dump.lists_synchronizers |= self._format in (_MX_BEAN, _VISUAL_VM)
        is_excerpt = not any(thread.name in _FIXTURES for thread in dump.threads.values())
        is_cut = not self._ended if self._format is _HOTSPOT else is_excerpt
        dump.is_partial = is_cut or self._has_cut_stacks
        if self._has_cut_stacks:
            dump.warnings.append(
                "ThreadInfo.toString() cuts each stack after 8 frames, which can hide your own lines and "
                "what a thread waits for: jcmd PID Thread.print -l gives them whole"
            )
        if self.report:
            self.report.add_to(dump)
        return dump

    def _start(self, thread: JavaThread | None) -> None:
        self._thread, self.stack = thread, thread.frames if thread else None

    def _read_detail(self, line: str, thread: JavaThread) -> None:
        if "- " in line and (match := _LOCK.search(line)):
            _add_lock(thread, match)
            self._read_owner(line, thread)
        elif match := _STATE.search(line):
            thread.state = match[1]
        elif _CLASS_INIT in line:
            thread.awaits_class = line.partition(_CLASS_INIT)[2].strip()
        elif "Locked ownable synchronizers" in line:
            self.stack, self.dump.lists_synchronizers = None, True
        elif "owned by " in line:
            self._read_owner(line, thread)
        elif "Mounted virtual thread" in line:  # its frames follow those of its carrier
            thread.frames.clear()
        elif line.endswith("...") and self._format is _MX_BEAN and len(thread.frames) == 8:
            self._has_cut_stacks = True
        elif _EXCEPTION.search(line):  # the log goes on, and this has frames too
            self.stack = None

    def _read_owner(self, text: str, waiter: JavaThread) -> None:
        if waiter.awaits and "own" in text and (match := _OWNER.search(text)):
            self.dump.owner_ids[waiter.awaits.address] = match["id"] or match["number"]
            if match["name"]:
                self.dump.owner_names[waiter.awaits.address] = match["name"]


def _frame_start(line: str, *, bare: bool) -> int:
    if line.startswith("at "):
        return 3
    if not line.endswith((")", "]")):  # a logger may add the jar
        return -1
    start = line.rfind("at ")
    if start > 0 and line[start - 1].isspace():
        return start + 3
    return line.rfind(" ", 0, line.rfind("(")) + 1 if bare else -1


def _header(line: str) -> re.Match[str] | None:
    if ("prio=" in line or "tid=" in line) and (header := _HOTSPOT.search(line)):
        return header
    if " Id=" in line or " id=" in line:
        header = _MX_BEAN.search(line)
    else:
        header = _VISUAL_VM.search(line) if "Thread t@" in line else None
    return header or (_DUMP_TO_FILE.search(line) if "#" in line else None)


def _thread(header: re.Match[str]) -> JavaThread:
    fields = header.groupdict()
    if header.re is not _HOTSPOT:
        awaits = lock_named(fields["lock"]) if fields.get("lock") else None
        return JavaThread(fields["id"], fields["name"], fields.get("state") or "", awaits=awaits)
    numbers = dict(_NUMBERS.findall(fields["details"]))

    def number(key: str) -> float | None:  # the JVM writes these in the machine's locale
        text = numbers.get(key, "0x")
        return None if text.startswith("0x") else float(text.replace(",", "."))

    identity = f"{numbers['tid']}/{numbers.get('nid', '')}" if "tid" in numbers else fields["name"]
    thread = JavaThread(identity, fields["name"], cpu_ms=number("cpu"), age_s=number("elapsed"))
    if "in Object.wait()" in fields["details"]:
        thread.awaits_class = ""  # unless its frames show a real `wait()`
    return thread


def _add_lock(thread: JavaThread, match: re.Match[str]) -> None:
    if match["object"]:
        lock = lock_named(match["object"])
    elif match["address"].startswith("no "):
        lock = Lock(None, "")
    else:
        lock = lock_at(match["address"], match[3] or "")
    if match["verb"].lower() in ("locked", ""):
        thread.holds.append(lock)
    elif not thread.awaits:
        thread.awaits = lock
        if not thread.state and match["verb"] == "waiting to lock":
            thread.state = "BLOCKED"
