"""A process's threads at one moment, whether they came from a dump or from the live interpreter."""

from dataclasses import dataclass, field

from otel_gap.waits.model import Stack, Wait


@dataclass(slots=True)
class Thread:
    """A thread, or an asyncio task."""

    id: str  # the same in every snapshot of one process
    name: str
    stack: Stack
    wait: Wait | None = None
    running: bool = False  # known to be computing
    blocked_in_c: bool = False  # known not to be, though its stack shows no wait
    idle: bool = False  # waiting for work
    pool: str | None = None  # a key of `Snapshot.pools`
    is_task: bool = False
    is_virtual: bool = False
    holds_connection: bool = False  # of a database's pool
    cpu_ms: float | None = None
    age_s: float | None = None
    wait_count: int | None = None  # how often it has blocked or waited


@dataclass(frozen=True, slots=True)
class ThreadPool:
    """A thread pool."""

    name: str
    workers: tuple[str, ...]  # thread ids
    free: int
    queued: int | None = None  # a dump cannot tell


@dataclass(slots=True)
class Snapshot:
    """One dump, or one look at the live process."""

    threads: dict[str, Thread]
    pools: dict[str, ThreadPool] = field(default_factory=dict)
    process: str | None = None  # equal in dumps of one process, where the format tells
    taken: str | None = None  # a time that sorts as text
    warnings: list[str] = field(default_factory=list)
    hides_owners: bool = False  # its format does not say who holds every kind of lock
    is_partial: bool = False  # threads or frames are missing
    package: str = ""  # the application's own, if it is installed among its libraries
