"""The questions that a history answers, and its answers."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa

from otel_gap.analysis.arrays import Floats, Ints
from otel_gap.analysis.columns import Labels, to_numpy
from otel_gap.analysis.gap_table import SHOWN, with_columns
from otel_gap.analysis.result import Result
from otel_gap.durations import parse_time
from otel_gap.errors import InputError

# `finding` depends on the range that was asked for, and `finding_id` does not.
TRACE_GAPS = SHOWN.append(pa.field("finding_id", pa.string()))
_RECORD_LISTS = ("endpoints", "suspects", "pauses", "cliffs", "stalls", "deliveries")


class Service(NamedTuple):
    """A service's name, namespace and environment."""

    service: str
    namespace: str | None
    environment: str | None


@dataclass(frozen=True, kw_only=True)
class Query:
    """A time range and a service to ask a history about.

    Names are matched to the letter. None matches all.
    """

    since_ns: int | None = None
    until_ns: int | None = None
    service: str | None = None
    namespace: str | None = None
    environment: str | None = None

    @classmethod
    def of(cls, parameters: Mapping[str, str]) -> Self:
        """From a URL's parameters, of which an empty one is absent. Raises `InputError`."""
        since, until = (parameters.get(name) or None for name in ("since", "until"))
        since_ns, until_ns = parse_time(since), parse_time(until)
        if since_ns is not None and until_ns is not None and since_ns >= until_ns:
            raise InputError(f"since ({since}) must be earlier than until ({until})")
        names = {name: parameters.get(name) or None for name in Service._fields}
        return cls(since_ns=since_ns, until_ns=until_ns, **names)

    def matches(self, record: Any) -> bool:
        """Whether a finding, an endpoint or the like is of the chosen service."""
        return all(getattr(self, name) in (None, getattr(record, name)) for name in Service._fields)


@dataclass(frozen=True, kw_only=True)
class Overview:
    """The answer to a `Query`."""

    # From a store, `gaps` and `entries` are empty. The counts of spans and traces are those of all services.
    result: Result
    ids: list[str]  # of each finding; the same in every range, run and receiver
    course_edges: Ints  # Unix nanoseconds
    courses: Floats  # a row for each finding, of the milliseconds hidden from each edge to the next
    services: list[Service]  # all that were seen in the range, whichever was chosen
    held: tuple[int, int] | None  # the first and last time that the history has anything of
    is_stored: bool  # otherwise it comes from the latest spans alone

    def narrowed(self, query: Query) -> Self:
        """With only the chosen service's records."""
        result = self.result
        kept = [number for number, finding in enumerate(result.findings) if query.matches(finding)]
        place = np.full(len(result.findings), -1)
        place[kept] = np.arange(len(kept))
        finding = place[to_numpy(result.gaps["finding"])]
        lists: dict[str, Any] = {
            name: list(filter(query.matches, getattr(result, name))) for name in _RECORD_LISTS
        }
        longest = result.longest_childless
        result = replace(
            result,
            **lists,
            findings=[result.findings[number] for number in kept],
            finding_at={site: int(place[at]) for site, at in result.finding_at.items() if place[at] >= 0},
            gaps=with_columns(result.gaps, finding=pa.array(finding)).filter(finding >= 0),
            longest_childless=longest if longest and query.service in (None, longest.service) else None,
        )
        return replace(self, result=result, ids=[self.ids[n] for n in kept], courses=self.courses[kept])


class TraceState(StrEnum):
    """What a history knows of one trace."""

    GAPS = "gaps"
    GAPS_NOT_KEPT = "gaps-not-kept"  # it had gaps, and no more than that is known of it
    NO_GAP = "no-gap"
    INCOMPLETE = "incomplete"  # no gap was found, but a span was missing or came too late to be judged
    WAITING = "waiting"  # its spans are held, and not yet analysed
    NOT_KEPT = "not-kept"  # it never came, or it is forgotten: it may have had gaps


@dataclass(frozen=True, kw_only=True)
class TraceLookup:
    """The answer to a look-up of one trace id."""

    trace_id: str  # as senders spell it
    state: TraceState
    gaps: pa.Table  # `TRACE_GAPS`, longest first, with -1 for `finding`
    spans: pa.Table | None  # as `resolve_spans` gives them; None if they were not kept


class Unavailable(Exception):
    """The store does not answer. The message says why."""


class History(Protocol):
    """The interface of a history, in memory or in a store.

    Any thread may ask. A store raises `Unavailable`; `latest` then still answers.
    """

    @property
    def latest(self) -> "History":
        """The part that is in memory."""

    def overview(self, query: Query) -> Overview: ...

    def trace(self, trace_id: str) -> TraceLookup: ...

    def traces(self, trace_ids: Collection[str], finding_ids: Sequence[str]) -> tuple[pa.Table, pa.Table]:
        """The resolved spans and the gaps of those that are kept, as `build_trace` takes them.

        A gap's `finding` is its place in `finding_ids`, or -1.
        """


def finding_id(site: str) -> str:
    return blake2b(site.encode(), digest_size=8).hexdigest()


def trace_gaps(gaps: pa.Table) -> pa.Table:
    """Rows of `gap_table.SCHEMA` as `TRACE_GAPS`."""
    ids = Labels.of(gaps["site"]).pruned().mapped(finding_id).to_arrow().cast(pa.string())
    return gaps.select(SHOWN.names).append_column("finding_id", ids)


def numbered(gaps: pa.Table, finding_ids: Sequence[str]) -> pa.Table:
    """`TRACE_GAPS`, longest first, with the place of each one's finding."""
    place = {each: number for number, each in enumerate(finding_ids)}
    finding = pa.array([place.get(each, -1) for each in gaps["finding_id"].to_pylist()], pa.int64())
    return with_columns(gaps, finding=finding).sort_by([("duration_ms", "descending")])


def spelled(trace_id: str) -> str:
    """Backends show one id in either case, with or without its leading zeros."""
    return trace_id.strip().lower().zfill(32)
