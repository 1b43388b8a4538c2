"""The result of diagnosing thread dumps. The fields are the keys of `otel-gap threads --format json`."""

from dataclasses import dataclass
from enum import StrEnum


class StallKind(StrEnum):
    """The shape of a stall's wait-for graph."""

    DEADLOCK = "deadlock"
    POOL_STARVATION = "pool-starvation"
    BLOCKED = "blocked"


class Proof(StrEnum):
    """Whether the stacks show both a wait and its owner."""

    PROVEN = "proven"
    INFERRED = "inferred"


@dataclass(frozen=True, kw_only=True)
class ChainLink:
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
    """One root, all that it holds up, and the cure."""

    kind: StallKind
    root: str
    blocked: int  # threads that wait on the root, directly or through others
    peers: int  # other threads that are stuck just as the root is
    basis: Proof
    confirmed: bool  # seen to last, or unable to end
    chain: tuple[ChainLink, ...]  # from the farthest waiters to the root
    advice: str
    stack: tuple[str, ...]  # the root's, innermost first


@dataclass(frozen=True, kw_only=True)
class StackGroup:
    """Threads with one stack."""

    count: int
    names: tuple[str, ...]  # the first few
    state: str
    stack: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The stalls in some dumps, and their other threads."""

    threads: int  # in the last dump
    dumps: int
    stalls: tuple[Stall, ...]  # worst first
    busy: tuple[str, ...]  # threads that look like roots in the last dump, but moved since the one before
    groups: tuple[StackGroup, ...]  # the hundred largest, largest first
    warnings: tuple[str, ...]
    undecided: tuple[
        ChainLink, ...
    ] = ()  # waits that these dumps cannot tell from healthy ones, largest first
