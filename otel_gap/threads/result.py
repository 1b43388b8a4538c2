"""What the diagnosis says. The fields are the keys of `otel-gap threads --format json`."""

from dataclasses import dataclass
from enum import StrEnum


class Kind(StrEnum):
    DEADLOCK = "deadlock"
    POOL_STARVATION = "pool-starvation"
    BLOCKED = "blocked"


class Proof(StrEnum):
    PROVEN = "proven"
    INFERRED = "inferred"


@dataclass(frozen=True, kw_only=True)
class Link:
    """Threads with one stack, and what they wait for."""

    thread: str  # the first by name
    count: int
    waits_for: str | None
    held_by: str | None
    at: str | None  # the innermost frame outside the runtime's own library
    basis: Proof
    text: str  # the link as a sentence, without `at` and `basis`


@dataclass(frozen=True, kw_only=True)
class Stall:
    kind: Kind
    root: str
    blocked: int  # threads that wait on the root, directly or through others
    peers: int  # other threads that are stuck just as the root is
    basis: Proof
    confirmed: bool  # seen to last, or unable to end
    chain: tuple[Link, ...]  # from the farthest waiters to the root
    advice: str
    stack: tuple[str, ...]  # the root's, innermost first


@dataclass(frozen=True, kw_only=True)
class Group:
    """Threads with one stack."""

    count: int
    names: tuple[str, ...]  # the first few
    state: str
    stack: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    threads: int  # in the last dump
    dumps: int
    stalls: tuple[Stall, ...]  # worst first
    busy: tuple[str, ...]  # threads that look like roots in the last dump, but moved since the one before
    groups: tuple[Group, ...]  # the hundred largest, largest first
    warnings: tuple[str, ...]
    undecided: tuple[Link, ...] = ()  # waits that these dumps cannot tell from healthy ones, largest first
