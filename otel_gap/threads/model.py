"""A process's threads at one moment, whether they came from a dump or from the live interpreter."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Frame(NamedTuple):
    function: str
    file: str
    line: int | None

    def __str__(self) -> str:
        return f"{self.function} ({self.file}{'' if self.line is None else f':{self.line}'})"


Stack = tuple[Frame, ...]  # innermost first


class On(StrEnum):
    """What a thread can wait on."""

    LOCK = "lock"
    SEMAPHORE = "semaphore"
    FUTURE = "future"
    LATCH = "latch"
    CONDITION = "condition"
    QUEUE = "queue"
    THREAD = "thread"
    KAFKA = "kafka"
    LOOP = "loop"
    SLEEP = "sleep"
    IO = "io"


@dataclass(frozen=True, slots=True)
class Wait:
    on: On
    what: str  # completes "waits for ..."
    owner: str | None = None  # the id of the thread that can end the wait
    proven: bool = True  # that it is this owner
    timed: bool = False
    queued_on: str | None = None  # the pool in whose queue the awaited work lies
    semaphore: str | None = None  # the same for all that wait on one semaphore


@dataclass(slots=True)
class Thread:
    """A thread, or an asyncio task."""

    id: str  # the same in every snapshot of one process
    name: str
    stack: Stack
    wait: Wait | None = None
    running: bool = False  # known to be computing
    idle: bool = False  # waiting for work
    pool: str | None = None  # a key of `Snapshot.pools`
    is_task: bool = False
    cpu_ms: float | None = None
    age_s: float | None = None


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    workers: tuple[str, ...]  # thread ids
    free: int
    queued: int | None = None  # a dump cannot tell


@dataclass(slots=True)
class Snapshot:
    threads: dict[str, Thread]
    pools: dict[str, Pool] = field(default_factory=dict)
    process: str | None = None  # equal in dumps of one process, where the format tells
    taken: str | None = None  # a time that sorts as text
    warnings: list[str] = field(default_factory=list)
