"""Jaeger's `/api/v3`, which answers in OTLP, and the older API of its UI where that is missing."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

import msgspec

from otel_gap.sources.backends.backend import DAY_NS, NO_SUCH_ROUTE, Backend, Window, parsed, plain
from otel_gap.sources.backends.http import Refused
from otel_gap.sources.spans import BAD_JSON

SEARCH_V1, SEARCH_V3 = "/api/traces", "/api/v3/traces"
DEPTH_PARAMETERS = ("query.searchDepth", "query.search_depth", "query.num_traces")  # newest first
_LOOKBACK_NS = 2 * DAY_NS  # v3 requires times, and this is what v1 takes without them


class _ServicesV3(msgspec.Struct, forbid_unknown_fields=True):
    """The list of services, from `/api/v3`."""

    services: list[str] | None = None  # left out when there is none


class _ServicesV1(msgspec.Struct):
    """The list of services, from the older API."""

    data: list[str] | None


class _SearchV1(msgspec.Struct):
    """A search's traces, from the older API."""

    data: list[msgspec.Raw] | None


class _Span(msgspec.Struct, rename="camel", gc=False):
    """An OTLP span, as far as is needed to count traces."""

    trace_id: str = ""


class _Scope(msgspec.Struct, gc=False):
    """The OTLP spans of one scope."""

    spans: list[_Span] = []


class _Resource(msgspec.Struct, rename="camel", gc=False):
    """The OTLP spans of one resource."""

    scope_spans: list[_Scope] = []
    instrumentation_library_spans: list[_Scope] = []


class _Traces(msgspec.Struct, rename="camel"):
    """The OTLP in one chunk of a reply."""

    resource_spans: list[_Resource] = []


class _ChunkV3(msgspec.Struct):
    """A reply is one of these, or a stream of them in which an error can follow some traces."""

    result: _Traces | None = None
    error: dict[str, msgspec.Raw] | None = None


def _rfc_3339(ns: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=ns // 1000)
    return moment.strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Jaeger(Backend):
    """A Jaeger server's searches and traces."""

    NAME = "jaeger"
    OWN_LIMIT = 100

    @cached_property
    def _services_v3(self) -> list[str] | None:
        """None without v3. A search cannot show that, since its 404 also means that nothing matched."""
        reply = self._probe("/api/v3/services", _ServicesV3)
        return None if reply is None else reply.services or []

    @cached_property
    def _services_v1(self) -> list[str] | None:
        reply = self._probe("/api/services", _ServicesV1)
        return None if reply is None else reply.data or []

    def services(self) -> list[str] | None:
        return self._services_v1 if self._services_v3 is None else self._services_v3

    def patterns(self) -> Sequence[str]:
        return self._options.services or ["*"]  # a search must name a service

    def search(self, service: str | None) -> Iterator[bytes]:
        limit, window = self._options.limit, self._window()
        if self._services_v3 is not None:
            try:
                yield from self._search_once(SEARCH_V3, self._query_v3(service, window), limit)
                return
            except Refused as error:
                if error.status not in NO_SUCH_ROUTE or self._services_v1 is None:
                    raise
        times = {"start": window.since_ns // 1000, "end": window.until_ns // 1000 + 1} if window else {}
        yield from self._search_once(SEARCH_V1, {"service": service, **times, "limit": limit}, limit)

    def _query_v3(self, service: str | None, window: Window | None) -> dict[str, object]:
        since_ns, until_ns = window or (time.time_ns() - _LOOKBACK_NS, time.time_ns())
        since, until = _rfc_3339(since_ns), _rfc_3339(until_ns + 1000)
        # Releases differ in their spelling, and pass over those that they do not know.
        return {
            **dict.fromkeys(("query.serviceName", "query.service_name"), service),
            **dict.fromkeys(("query.startTimeMin", "query.start_time_min"), since),
            **dict.fromkeys(("query.startTimeMax", "query.start_time_max"), until),
            **dict.fromkeys(DEPTH_PARAMETERS, self._options.limit),
        }

    def _search_once(self, path: str, query: Mapping[str, object], limit: int) -> Iterator[bytes]:
        if path == SEARCH_V3:
            body = self._get_unless([404], path, query) or b""
            found = self._count_v3(body)
        else:
            body = self._get(path, query)
            if (reply := parsed(body, _SearchV1)) is None:
                raise self._strange()
            found = len(reply.data or ())
        self._note_if_cut(found, limit)
        if found:
            yield body

    def _count_v3(self, body: bytes) -> int:
        try:
            chunks = msgspec.json.Decoder(_ChunkV3).decode_lines(plain(body))
        except BAD_JSON:
            raise self._strange() from None
        if any(chunk.error for chunk in chunks):
            self._note("Jaeger reported an error within its reply, so traces may be missing")
        resources = [each for chunk in chunks if chunk.result for each in chunk.result.resource_spans]
        scopes = [
            each for one in resources for each in (*one.scope_spans, *one.instrumentation_library_spans)
        ]
        return len({span.trace_id for scope in scopes for span in scope.spans})

    def trace(self, trace_id: str) -> bytes | None:
        if self._services_v3 is not None:
            try:
                return self._get_unless([404], f"{SEARCH_V3}/{trace_id}")
            except Refused as error:  # an early v3 answers 500 for an unknown id
                if error.status not in (*NO_SUCH_ROUTE, 500) or self._services_v1 is None:
                    raise
        return self._get_unless([404], f"{SEARCH_V1}/{trace_id}")
