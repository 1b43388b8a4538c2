"""A JVM's threads as a dump words them. Each JVM format fills these in, and `jvm_waits` resolves them."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_gap.waits.model import Frame

_FRAME = re.compile(r"([^\s(]+)\(([^()]*)\)")
_LAMBDA_ADDRESS = re.compile(r"/(0x[0-9a-f]+|\d+)(?=\.)")


class Lock(NamedTuple):
    """A monitor or synchronizer."""

    address: str | None  # or its identity hash
    type: str


@dataclass(slots=True)
class JavaThread:
    """A thread, with the locks that the dump lists for it."""

    id: str
    name: str
    state: str = ""  # of `Thread.State`, where the format tells it
    cpu_ms: float | None = None
    age_s: float | None = None
    wait_count: int | None = None
    frames: list[Frame] = field(default_factory=list)
    awaits: Lock | None = None
    awaits_class: str | None = None  # empty where the dump shows such a wait, but not the class
    holds: list[Lock] = field(default_factory=list)


@dataclass
class JavaDump:
    """One dump's threads, and what its format can show."""

    threads: dict[str, JavaThread] = field(default_factory=dict)
    process: str | None = None
    taken: str | None = None
    # Owners that only a waiter names, by the lock's address.
    owner_ids: dict[str | None, str] = field(default_factory=dict)
    owner_names: dict[str | None, str] = field(default_factory=dict)
    lists_synchronizers: bool = False  # it names the holders of `java.util.concurrent` locks
    lists_virtual_threads: bool = False
    shows_class_waits: bool = False
    is_partial: bool = False
    warnings: list[str] = field(default_factory=list)


def lock_at(address: str, class_name: str) -> Lock:
    """One dump may write an address both with and without `0x` and leading zeros."""
    return Lock(address.lower().removeprefix("0x").lstrip("0") or "0", class_name)


def lock_named(text: str) -> Lock:
    """From `java.lang.Object@3f5d6a73`."""
    class_name, _, address = text.rpartition("@")
    return lock_at(address, class_name)


def parse_frame(text: str) -> Frame | None:
    """From `java.base/java.lang.Thread.run(Thread.java:840)`. The module may be in either half."""
    match = _FRAME.match(text)
    if not match:
        return None
    file, _, line = match[2].rpartition("/")[2].partition(":")
    function = _LAMBDA_ADDRESS.sub("", match[1]).rpartition("/")[2]
    return Frame(function, file, int(line) if line.isdecimal() and len(line) < 10 else None)
