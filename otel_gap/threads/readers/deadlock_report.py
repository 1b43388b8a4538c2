"""The "Found one Java-level deadlock" section that ends a dump, and that people often paste alone.

Its first part says who waits for whom, and its second gives the same threads' stacks. Either may be missing.
"""

import re
from collections import defaultdict, deque

from otel_gap.threads.readers.java_dump import JavaDump, JavaThread, Lock, lock_at

_THREAD = re.compile(r'"(.*)":$')
_WAIT = re.compile(
    r"waiting to lock monitor \w+ \(object (?P<monitor>\w+), an? (?P<class>[^)]*)\)"
    r"|waiting for ownable synchronizer (?P<address>\w+), \(an? (?P<type>[^)]*)\)"
)
_HOLDER = re.compile(r'which is held by "(.*)"')


class DeadlockReport:
    """One or more such sections, while their lines are read."""

    def __init__(self) -> None:
        self._threads: list[JavaThread] = []
        self._holders: dict[str | None, str] = {}  # by the lock's address
        self._without_stack: dict[str, deque[JavaThread]] = defaultdict(deque)  # names can repeat
        self._in_stacks = False

    def start_part(self, *, stacks: bool) -> None:
        self._in_stacks = stacks
        if not stacks:
            self._without_stack.clear()

    def read(self, line: str) -> JavaThread | None:
        """Returns the thread whose stack starts after this line, if one does."""
        if not self._in_stacks and self._threads:
            last = self._threads[-1]
            if match := _WAIT.search(line):
                last.awaits = _lock(match)
                last.state = "BLOCKED" if match["monitor"] else "WAITING"
            if (match := _HOLDER.search(line)) and last.awaits:
                self._holders[last.awaits.address] = match[1]
        if not (match := _THREAD.search(line)):
            return None
        if self._in_stacks and self._without_stack[match[1]]:
            return self._without_stack[match[1]].popleft()
        self._threads.append(thread := JavaThread(f"deadlocked {len(self._threads)} {match[1]}", match[1]))
        if self._in_stacks:
            return thread
        self._without_stack[thread.name].append(thread)
        return None

    def add_to(self, dump: JavaDump) -> None:
        """Adds the holders, and the threads that the rest of the dump lacks."""
        dump.owner_names.update(self._holders)
        listed = {thread.name for thread in dump.threads.values()}
        if not listed and self._threads:
            dump.warnings.append("this is only a dump's deadlock section: other threads may be stuck too")
        missing = {(each.name, each.awaits): each for each in self._threads if each.name not in listed}
        dump.threads.update((thread.id, thread) for thread in missing.values())


def _lock(match: re.Match[str]) -> Lock:
    return lock_at(match["monitor"] or match["address"], match["class"] or match["type"] or "")
