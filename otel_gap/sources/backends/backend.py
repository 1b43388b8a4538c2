"""What Jaeger, Tempo and Zipkin have in common: choosing services, fetching by id, and bearing failures.

A backend is taken to be down once enough traces or searches have failed, and they are more than half so far.
"""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

import msgspec

from otel_gap.sources import limits, streams
from otel_gap.sources.backends.http import CONNECTIONS, Client, Refused, Unauthorized
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BAD_JSON

DAY_NS = 86_400 * 10**9
NO_SUCH_ROUTE = (400, 404, 405, 410, 501)
# With this many failures and fewer successes, the backend is down, and trying the rest only costs time.
_MAX_FAILED_TRACES = 2 * CONNECTIONS
_MAX_FAILED_SEARCHES = 3


class Window(NamedTuple):
    """The times that one search covers."""

    since_ns: int
    until_ns: int


def plain(body: bytes) -> bytes:
    """A reply without its compression."""
    return streams.decompressed(streams.Stream(iter([body]), lambda reason: None)).read(limits.RECORD_BYTES)


def parsed(body: bytes, shape: Any = Any) -> Any:
    """A reply as JSON of this shape, or None if it is something else."""
    try:
        return msgspec.json.decode(plain(body), type=shape, strict=False)
    except BAD_JSON:
        return None


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


class Backend(ABC):
    """One backend's API under the path `base`. Its iterators give reply bodies that hold traces."""

    NAME: ClassVar[str]
    OWN_LIMIT: ClassVar[int]  # of a search that names none

    def __init__(self, client: Client, base: str, options: ReadOptions, note: Callable[[str], None]) -> None:
        self._client, self._base, self._options, self._note = client, base, options, note

    @abstractmethod
    def services(self) -> list[str] | None:
        """The services that it knows, or None if the server is not this backend."""

    @abstractmethod
    def search(self, service: str | None) -> Iterator[bytes]:
        """The traces of one service, or of all, within the options' times and limit."""

    @abstractmethod
    def _search_once(self, path: str, query: Mapping[str, object], limit: int) -> Iterator[bytes]:
        """The traces of one search request, which asks for at most `limit`."""

    @abstractmethod
    def trace(self, trace_id: str) -> bytes | None:
        """One trace, or None if the backend has none of this id."""

    def patterns(self) -> Sequence[str]:
        """The names and globs of the services to search. With none, one search covers all."""
        return self._options.services

    def wanted(self) -> Iterator[bytes]:
        """The traces that the options ask for."""
        if self._options.trace_ids:
            yield from self.by_id(self._options.trace_ids)
            return
        services = self._chosen_services()
        failures: dict[str, Unreadable] = {}
        is_found = False
        for tried, service in enumerate(services, 1):
            try:
                for body in self.search(service):
                    is_found = True
                    yield body
            except Unauthorized:
                raise
            except Unreadable as error:
                failures[str(service)] = error
                if len(failures) == len(services) or _MAX_FAILED_SEARCHES <= len(failures) > tried / 2:
                    raise
        if failures:
            first = next(iter(failures.values()))
            self._note(f"the search failed for {_listed(list(failures))}, so traces are missing: {first}")
        elif services and not is_found:
            self._note_no_match()

    def search_as_given(self, path: str, query: Mapping[str, object], limit: int) -> Iterator[bytes]:
        """The traces of a search request that the user wrote."""
        is_found = False
        for body in self._search_once(path, query, limit):
            is_found = True
            yield body
        if not is_found:
            self._note_no_match()

    def _chosen_services(self) -> Sequence[str | None]:
        if not (patterns := self.patterns()):
            return [None]
        services = [pattern for pattern in patterns if not re.search(r"[*?\[]", pattern)]
        if len(services) < len(patterns):
            known = self.services() or ()
            services += [name for name in known if any(name == p or fnmatchcase(name, p) for p in patterns)]
        if not services:
            self._note(f"it knows no service that matches {', '.join(patterns)}")
        return list(dict.fromkeys(services))

    def by_id(self, trace_ids: Iterable[str]) -> Iterator[bytes]:
        """These traces. Those that are absent or fail are noted, unless most fail."""
        wanted, absent = list(dict.fromkeys(trace_ids)), []
        failures: dict[str, Unreadable] = {}
        with ThreadPoolExecutor(CONNECTIONS) as threads:
            for start in range(0, len(wanted), CONNECTIONS):
                batch = wanted[start : start + CONNECTIONS]
                for trace_id, outcome in zip(batch, threads.map(self._fetch, batch), strict=True):
                    if isinstance(outcome, bytes):
                        yield outcome
                    elif outcome is None:
                        absent.append(trace_id)
                    else:
                        failures[trace_id] = outcome
                if _MAX_FAILED_TRACES <= len(failures) > (tried := start + len(batch)) / 2:
                    first = next(iter(failures.values()))
                    raise Unreadable(f"{len(failures):,} of the first {tried:,} traces failed: {first}")
        if absent:
            self._note(f"it has no trace {_listed(absent)}")
        if failures:
            self._note(
                f"{len(failures):,} of {len(wanted):,} traces could not be fetched "
                f"({_listed(list(failures))}): {next(iter(failures.values()))}"
            )

    def _fetch(self, trace_id: str) -> bytes | Unreadable | None:
        try:
            body = self.trace(quote(trace_id.lower().removeprefix("0x"), safe=""))
            return body if body is None or plain(body).lstrip().startswith((b"{", b"[")) else self._strange()
        except Unauthorized:
            raise
        except Unreadable as error:
            return error

    def _window(self) -> Window | None:
        """The times to search, or None if the backend's own look-back applies."""
        since, until = self._options.since_ns, self._options.until_ns
        if since is None and until is None:
            return None
        until = time.time_ns() if until is None else until
        return Window(max(0, until - DAY_NS if since is None else since), until)

    def _get(self, path: str, query: Mapping[str, object] | None = None) -> bytes:
        return self._client.get(self._base + path, query)

    def _get_unless(
        self, statuses: Sequence[int], path: str, query: Mapping[str, object] | None = None
    ) -> bytes | None:
        """None if the server answers with one of these statuses."""
        try:
            return self._get(path, query)
        except Refused as error:
            if error.status not in statuses:
                raise
            return None

    def _probe(self, path: str, shape: Any, query: Mapping[str, object] | None = None) -> Any:
        """The JSON at a route, or None if the server has no such route or answers in another shape."""
        body = self._get_unless(NO_SUCH_ROUTE, path, query)
        return None if body is None else parsed(body, shape)

    def _strange(self) -> Unreadable:
        return Unreadable(f"its reply is not {self.NAME.title()}'s: it may be a login page")

    def _note_no_match(self) -> None:
        self._note("a search found no trace: check --service, --since and --until")

    def _note_if_cut(self, found: int, limit: int) -> None:
        if found >= limit:
            self._note(
                f"the limit of {limit:,} traces cut the result: raise --limit, or narrow the time range"
            )
