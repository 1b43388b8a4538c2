"""Jaeger, Tempo and Zipkin over HTTP: traces by id, or by service and time."""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import msgspec

from otel_gap.sources import limits, streams
from otel_gap.sources.http import Client, Refused
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BAD_JSON

# Each backend's list of services: its path, and its key in the reply. Asking tells them apart.
_SERVICES = {
    "jaeger": ("/api/services", "data"),
    "zipkin": ("/api/v2/services", None),
    "tempo": ("/api/search/tag/service.name/values", "tagValues"),
}
_TRACE_PATHS = {"jaeger": "/api/traces/", "zipkin": "/api/v2/trace/", "tempo": "/api/traces/"}
_SEARCH_PATHS = {"jaeger": "/api/traces", "zipkin": "/api/v2/traces", "tempo": "/api/search"}
_OWN_LIMITS = {"jaeger": 100, "zipkin": 10, "tempo": 20}  # for a search that names none
_TRACE_PAGE = re.compile(r"(.*)/traces?/([0-9a-fA-F]{8,32})")
_ONE_REPLY = re.compile(r".*(/api/(v\d/)?traces?(/[^/]+)?|\.[a-z]\w{1,7})")
_DAY_NS = 86_400 * 10**9
_AT_ONCE = 8


def _parsed(body: bytes, kind: Any = Any) -> Any:
    plain = streams.decompressed(streams.Stream(iter([body]), lambda reason: None)).read(limits.RECORD_BYTES)
    try:
        return msgspec.json.decode(plain, type=kind, strict=False)
    except BAD_JSON:
        return None


def replies(url: str, options: ReadOptions, note: Callable[[str], None]) -> Iterator[bytes]:
    """The bodies that hold the wanted traces. A URL of the API itself is fetched as it stands."""
    parts = urlsplit(url)
    client, path, query = Client(url, options.headers), parts.path.rstrip("/"), parse_qs(parts.query)
    for kind, suffix in _SEARCH_PATHS.items():
        if path.endswith(suffix):
            backend = _Backend(client, path.removesuffix(suffix), options, note)
            if query:
                given = query.get("limit", [""])[0]
                return backend.search(kind, query, int(given) if given.isdecimal() else _OWN_LIMITS[kind])
            return backend.wanted(kind)
    if _ONE_REPLY.fullmatch(path):
        return iter([client.get(path, query)])
    if page := _TRACE_PAGE.fullmatch(path):
        backend = _Backend(client, page[1], options, note)
        return backend.by_id(backend.identify(), [page[2]])
    backend = _Backend(client, re.sub(r"/(api(/v2)?|search)$", "", path), options, note)
    return backend.wanted(backend.identify())


class _Backend:
    def __init__(self, client: Client, base: str, options: ReadOptions, note: Callable[[str], None]) -> None:
        self._client, self._base, self._options, self._note = client, base, options, note

    def _services(self, kind: str) -> list[str] | None:
        path, key = _SERVICES[kind]
        try:
            reply = _parsed(self._client.get(self._base + path))
        except Refused as error:
            if error.status in (400, 404, 405):
                return None
            raise
        if key and isinstance(reply, dict) and (key in reply or kind == "tempo"):
            reply = reply.get(key) or []
        return list(map(str, reply)) if isinstance(reply, list) else None

    def identify(self) -> str:
        if self._options.input_format in _SERVICES:
            return self._options.input_format
        for kind in _SERVICES:
            if self._services(kind) is not None:
                return kind
        raise Unreadable(
            "it does not answer as Jaeger, Tempo or Zipkin: check the URL, or give --input-format"
        )

    def wanted(self, kind: str) -> Iterator[bytes]:
        if self._options.trace_ids:
            yield from self.by_id(kind, self._options.trace_ids)
            return
        patterns = self._options.services or (["*"] if kind == "jaeger" else [])  # Jaeger must have a service
        services = [pattern for pattern in patterns if not re.search(r"[*?\[]", pattern)]
        if len(services) < len(patterns):
            services += [s for s in self._services(kind) or () if any(fnmatchcase(s, p) for p in patterns)]
        if patterns and not services:
            self._note(f"it knows no service that matches {', '.join(patterns)}")
        for service in dict.fromkeys(services) if patterns else [None]:
            yield from self.search(kind, self._query(kind, service), self._options.limit)

    def _query(self, kind: str, service: str | None) -> dict[str, object]:
        options = self._options
        until = options.until_ns or time.time_ns()
        since = until - _DAY_NS if options.since_ns is None else options.since_ns
        window: dict[str, object]
        if kind == "jaeger":
            query, window = {"service": service}, {"start": since // 1000, "end": until // 1000 + 1}
        elif kind == "zipkin":
            end = until // 10**6 + 1
            query, window = {"serviceName": service}, {"endTs": end, "lookback": end - since // 10**6}
        else:
            query = {
                "q": "{}"
                if service is None
                else f"{{resource.service.name={json.dumps(service, ensure_ascii=False)}}}"
            }
            window = {"start": since // 10**9, "end": until // 10**9 + 1}
        is_timed = options.since_ns is not None or options.until_ns is not None
        return {**query, **(window if is_timed else {}), "limit": options.limit}

    def search(self, kind: str, query: Mapping[str, object], limit: int) -> Iterator[bytes]:
        body = self._client.get(self._base + _SEARCH_PATHS[kind], query)
        if kind == "zipkin":
            found = _parsed(body, list[msgspec.Raw])
        else:
            reply = _parsed(body, _SearchReply)
            found = reply and ((reply.traces if kind == "tempo" else reply.data) or [])
        if found is None:
            raise Unreadable(f"its reply to a search is not {kind.title()}'s: it may be a login page")
        if not found:
            self._note("a search found no trace: check --service, --since and --until")
            return
        if len(found) >= limit:
            self._note(
                f"the limit of {limit:,} traces cut the result: raise --limit, or narrow the time range"
            )
        if kind != "tempo":
            yield body
            return
        if len(found) < limit and reply.metrics.completed_jobs < reply.metrics.total_jobs:
            self._note("Tempo stopped its search early, so the result is cut: narrow the time range")
        yield from self.by_id(kind, [hit.trace_id for hit in reply.traces if hit.trace_id])

    def by_id(self, kind: str, trace_ids: Iterable[str]) -> Iterator[bytes]:
        def fetch(trace_id: str) -> bytes | None:
            name = quote(trace_id.lower().removeprefix("0x"), safe="")
            try:
                return self._client.get(self._base + _TRACE_PATHS[kind] + name)
            except Refused as error:
                if error.status != 404:
                    raise
                self._note(f"it has no trace {trace_id}")
                return None

        wanted = list(dict.fromkeys(trace_ids))
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            for start in range(0, len(wanted), _AT_ONCE):
                yield from filter(None, threads.map(fetch, wanted[start : start + _AT_ONCE]))


class _Hit(msgspec.Struct):
    trace_id: str = msgspec.field(name="traceID", default="")


class _Jobs(msgspec.Struct, frozen=True, rename="camel"):
    completed_jobs: int = 0
    total_jobs: int = 0


class _SearchReply(msgspec.Struct):
    data: list[msgspec.Raw] | None = None  # Jaeger's
    traces: list[_Hit] | None = None  # Tempo's
    metrics: _Jobs = _Jobs()
