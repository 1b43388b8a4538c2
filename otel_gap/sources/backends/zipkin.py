"""Zipkin's API, version 2."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from otel_gap.sources.backends.backend import Backend, parsed

SEARCH = "/api/v2/traces"


class Zipkin(Backend):
    """A Zipkin server's searches and traces."""

    NAME = "zipkin"
    OWN_LIMIT = 10

    def services(self) -> list[str] | None:
        services: list[str] | None = self._probe("/api/v2/services", list[str])
        return services

    def patterns(self) -> Sequence[str]:
        return [pattern.lower() for pattern in self._options.services]  # as it stores every name

    def search(self, service: str | None) -> Iterator[bytes]:
        query: dict[str, object] = {"serviceName": service, "limit": self._options.limit}
        if window := self._window():
            end_ms = window.until_ns // 10**6 + 1
            query |= {"endTs": end_ms, "lookback": end_ms - window.since_ns // 10**6}
        return self._search_once(SEARCH, query, self._options.limit)

    def _search_once(self, path: str, query: Mapping[str, object], limit: int) -> Iterator[bytes]:
        body = self._get(path, query)
        if (traces := parsed(body, list[msgspec.Raw])) is None:
            raise self._strange()
        self._note_if_cut(len(traces), limit)
        if traces:
            yield body

    def trace(self, trace_id: str) -> bytes | None:
        return self._get_unless([404], f"/api/v2/trace/{trace_id}")
