"""Tempo's API: a TraceQL search gives ids, split as Tempo's limits demand, and each trace is then fetched.

A search that passes `max_duration` or `max_result_limit`, or gets a 422, is split by time, newest part first.
With a glob, services are listed for the last 168 hours of the wanted times.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping

import msgspec

from otel_gap.sources.backends.backend import Backend, parsed
from otel_gap.sources.backends.http import Client, Refused
from otel_gap.sources.options import ReadOptions

SEARCH = "/api/search"
_DEFAULT_MAX_SECONDS = 168 * 3600  # of one search
_MAX_SEARCHES = 500  # for one service
_OVER_LIMIT = re.compile(r"exceeds max limit (\d+)")
_OVER_DURATION = re.compile(r"start and end exceeds (?:(\d+)h)?(?:(\d+)m)?(?:(\d+) ?s)?")
_TOO_LARGE = 422


class _Hit(msgspec.Struct):
    """One trace that a search found."""

    trace_id: str = msgspec.field(name="traceID", default="")


class _Jobs(msgspec.Struct, frozen=True, rename="camel"):
    """How much of a search Tempo carried out."""

    completed_jobs: int = 0
    total_jobs: int = 0


class _Search(msgspec.Struct):
    """The reply to a search."""

    traces: list[_Hit] | None = None
    metrics: _Jobs = _Jobs()


class _TypedValue(msgspec.Struct):
    """A tag's value, from the v2 route."""

    value: str = ""


class _TagValues(msgspec.Struct, rename="camel"):
    """The reply that lists a tag's values."""

    tag_values: list[str | _TypedValue] | None = None


class _TraceV2(msgspec.Struct):
    """The v2 route's reply for one trace."""

    trace: dict[str, list[msgspec.Raw] | None] | None = None

    def is_empty(self) -> bool:
        """As it is, under a 200, for an id that Tempo does not know."""
        return self.trace is not None and not any(self.trace.values())


class Tempo(Backend):
    """A Tempo server's searches and traces."""

    NAME = "tempo"
    OWN_LIMIT = 20

    def __init__(self, client: Client, base: str, options: ReadOptions, note: Callable[[str], None]) -> None:
        super().__init__(client, base, options, note)
        # Its limits are configurable, and only its refusals tell them.
        self._max_seconds = _DEFAULT_MAX_SECONDS
        self._max_hits = options.limit
        self._has_v2: bool | None = None
        self._fetched: set[str] = set()

    def services(self) -> list[str] | None:
        # Without times it lists only the services of the last minutes.
        seconds = self._seconds()
        times = (
            [{"start": max(seconds[0], seconds[1] - self._max_seconds), "end": seconds[1]}] if seconds else []
        )
        for path in (
            "/api/v2/search/tag/resource.service.name/values",
            "/api/search/tag/service.name/values",
        ):
            for query in (*times, {}):
                if reply := self._probe(path, _TagValues, query):
                    return [each if isinstance(each, str) else each.value for each in reply.tag_values or ()]
        return None

    def _seconds(self) -> tuple[int, int] | None:
        window = self._window()
        # It takes a start of 0 for none.
        return window and (max(1, window.since_ns // 10**9), window.until_ns // 10**9 + 1)

    def search(self, service: str | None) -> Iterator[bytes]:
        name = json.dumps(service, ensure_ascii=False)
        trace_ids = self._find("{}" if service is None else f"{{resource.service.name={name}}}")
        self._note_if_cut(len(trace_ids), self._options.limit)
        return self._fetch_new(trace_ids)

    def _search_once(self, path: str, query: Mapping[str, object], limit: int) -> Iterator[bytes]:
        trace_ids = self._hits(query, limit)
        self._note_if_cut(len(trace_ids), limit)
        return self._fetch_new(trace_ids)

    def _fetch_new(self, trace_ids: list[str]) -> Iterator[bytes]:
        new = [trace_id for trace_id in trace_ids if trace_id not in self._fetched]
        self._fetched.update(new)
        return self.by_id(new)

    def _find(self, traceql: str) -> list[str]:
        """The ids of up to the limit of traces, from as many searches as that takes, newest times first."""
        found: dict[str, None] = {}
        pending = [self._seconds()]
        for _ in range(_MAX_SEARCHES):
            if not pending or len(found) >= self._options.limit:
                break
            if (times := pending.pop()) and times[1] - times[0] > self._max_seconds:
                pending.append((times[0], times[1] - self._max_seconds))
                times = (times[1] - self._max_seconds, times[1])
            halves = _halves(times)
            query = {"q": traceql, **dict(zip(("start", "end"), times or (), strict=False))}
            try:
                hits = self._hits({**query, "limit": self._max_hits}, self._max_hits)
            except Refused as error:
                if self._learn_limit(error):
                    pending.append(times)
                elif error.status == _TOO_LARGE and halves:
                    pending += halves
                else:
                    raise
                continue
            found.update(dict.fromkeys(hits))
            if self._max_hits <= len(hits) < self._options.limit:
                pending += halves
                if not halves:
                    advice = "raise its max_result_limit" if times else "give --since, to search in parts"
                    self._note(f"Tempo's limit of {self._max_hits:,} traces cut a search: {advice}")
        if pending and len(found) < self._options.limit:
            self._note(f"{_MAX_SEARCHES} searches did not cover the oldest times: narrow the time range")
        return list(found)[: self._options.limit]

    def _learn_limit(self, refusal: Refused) -> bool:
        """Whether the refusal names a limit that is lower than the one that was assumed."""
        before = self._max_hits, self._max_seconds
        if (over := _OVER_LIMIT.search(str(refusal))) and int(over[1]):
            self._max_hits = min(self._max_hits, int(over[1]))
        if over := _OVER_DURATION.search(str(refusal)):
            hours, minutes, seconds = (int(part or 0) for part in over.groups())
            self._max_seconds = min(self._max_seconds, (hours * 60 + minutes) * 60 + seconds or before[1])
        return (self._max_hits, self._max_seconds) != before

    def _hits(self, query: Mapping[str, object], limit: int) -> list[str]:
        if (reply := parsed(self._get(SEARCH, query), _Search)) is None:
            raise self._strange()
        hits = [hit.trace_id for hit in reply.traces or () if hit.trace_id]
        if len(hits) < limit and reply.metrics.completed_jobs < reply.metrics.total_jobs:
            self._note("Tempo stopped its search early, so the result is cut: narrow the time range")
        return hits

    def trace(self, trace_id: str) -> bytes | None:
        """By the v2 route, which gives what fits of a trace over Tempo's size limit, or else by v1."""
        if self._has_v2 is not False and (body := self._get_unless([404, 405], f"/api/v2/traces/{trace_id}")):
            self._has_v2 = True
            reply = parsed(body, _TraceV2)
            return None if reply and reply.is_empty() else body
        if self._has_v2:
            return None
        if body := self._get_unless([404], f"/api/traces/{trace_id}"):
            self._has_v2 = False
        return body


def _halves(times: tuple[int, int] | None) -> list[tuple[int, int] | None]:
    """The older half and the newer one, or nothing if the times cannot be divided."""
    if times is None or times[1] - times[0] < 2:
        return []
    middle = sum(times) // 2
    return [(times[0], middle), (middle, times[1])]
