"""Stacks and waits as plain data. They hold no frame object, and so none of the application's values."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from otel_gap.conventions import Cause, Detail, Phase


class Frame(NamedTuple):
    """One call on a Python or Java stack."""

    function: str
    file: str
    line: int | None
    module: str | None = None  # only a live Python process tells it
    passes_on: bool = False  # it is in a call that only forwards its own arguments, as a middleware's does

    def __str__(self) -> str:
        return f"{self.function} ({self.file}{'' if self.line is None else f':{self.line}'})"

    @property
    def qualified_name(self) -> str:
        return f"{self.module}.{self.function}" if self.module else self.function


Stack = tuple[Frame, ...]  # innermost first


class On(StrEnum):
    """What a thread can wait on."""

    LOCK = "lock"
    SEMAPHORE = "semaphore"  # or anything else that is handed out up to a count, such as connections
    FUTURE = "future"
    LATCH = "latch"
    CONDITION = "condition"
    QUEUE = "queue"
    THREAD = "thread"
    KAFKA = "kafka"
    LOOP = "loop"
    SLEEP = "sleep"
    IO = "io"


# Waits that are no way to wait for work. Whoever holds a lock through any other may just be
# the one worker whose turn it is to listen.
NOT_FOR_WORK = (On.LOCK, On.SEMAPHORE, On.FUTURE, On.LATCH, On.KAFKA, On.THREAD, On.SLEEP)

_CAUSES = {
    On.LOCK: Cause.LOCK,
    On.SEMAPHORE: Cause.LOCK,
    On.KAFKA: Cause.KAFKA_WAIT,
    On.LOOP: Cause.EVENT_LOOP,
    On.SLEEP: Cause.SLEEP,
    On.IO: Cause.IO,
}


@dataclass(frozen=True, slots=True)
class Wait:
    """What a thread or task waits for, and who can end that."""

    on: On
    what: str  # completes "waits for ..."
    owner: str | None = None  # the id of the thread that can end the wait
    proven: bool = True  # that it is this owner
    timed: bool = False
    queued_on: str | None = None  # the pool in whose queue the awaited work lies
    semaphore: str | None = None  # the same for all that wait on one semaphore, or on one lock with no owner
    detail: Detail | None = None
    phase: Phase | None = None  # of a Kafka send

    @property
    def cause(self) -> Cause:
        """The cause of a gap that is spent in this wait."""
        return _CAUSES.get(self.on, Cause.FUTURE)


class WaitingCall(NamedTuple):
    """A wait, and where on the stack it is."""

    wait: Wait
    depth: int  # of the frame of the call that waits: `Semaphore.acquire`, not the `Condition.wait` in it


LOCK = Wait(On.LOCK, "a lock")
SEMAPHORE = Wait(On.SEMAPHORE, "a semaphore")
CONNECTION = Wait(On.SEMAPHORE, "a pool's connection", detail=Detail.CONNECTION_POOL)
FUTURE = Wait(On.FUTURE, "a future")
EVENT = Wait(On.LATCH, "an event")
BARRIER = Wait(On.LATCH, "a barrier")
CONDITION = Wait(On.CONDITION, "a condition")
QUEUE_ITEM = Wait(On.QUEUE, "an item from a queue")
QUEUE_ROOM = Wait(On.QUEUE, "room in a queue")
QUEUE_END = Wait(On.QUEUE, "a queue to be worked off")
THREAD = Wait(On.THREAD, "a thread to end")
KAFKA_METADATA = Wait(On.KAFKA, "a Kafka topic's metadata", phase=Phase.METADATA)
KAFKA_BUFFER = Wait(On.KAFKA, "room in the Kafka producer's buffer", phase=Phase.BUFFER)
CARRIED = Wait(On.CONDITION, "the virtual thread that is mounted on it")
SLEEP = Wait(On.SLEEP, "a sleep to end")
FILE = Wait(On.IO, "a file or pipe")
SOCKET = Wait(On.IO, "a socket")
DNS = Wait(On.IO, "DNS", detail=Detail.DNS)
CONNECTING = Wait(On.IO, "a connection to open", detail=Detail.CONNECT)
HANDSHAKE = Wait(On.IO, "a TLS handshake", detail=Detail.TLS)
SUBPROCESS = Wait(On.IO, "a subprocess")
