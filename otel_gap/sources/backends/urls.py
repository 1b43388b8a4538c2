"""Tells from a URL which backend it belongs to, and what to ask of it."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

from otel_gap.sources.backends import jaeger, tempo, zipkin
from otel_gap.sources.backends.backend import Backend
from otel_gap.sources.backends.http import Client
from otel_gap.sources.limits import Unreadable
from otel_gap.sources.options import ReadOptions

_BACKENDS: tuple[type[Backend], ...] = (jaeger.Jaeger, zipkin.Zipkin, tempo.Tempo)
_SEARCH_ROUTES: dict[str, type[Backend]] = {
    jaeger.SEARCH_V1: jaeger.Jaeger,
    jaeger.SEARCH_V3: jaeger.Jaeger,
    zipkin.SEARCH: zipkin.Zipkin,
    tempo.SEARCH: tempo.Tempo,
}
_TRACE_PAGE = re.compile(r"(.*)/traces?/([0-9a-fA-F]{8,32})")
_ONE_REPLY = re.compile(r".*(/api/(v\d/)?traces?(/[^/]+)?|\.[a-z]\w{1,7})")


def replies(url: str, options: ReadOptions, note: Callable[[str], None]) -> Iterator[bytes]:
    """The bodies that hold the wanted traces. A URL of the API itself is fetched as it stands."""
    parts = urlsplit(url)
    path, query = parts.path.rstrip("/"), parse_qs(parts.query)
    with closing(Client(url, options.headers)) as client:
        if route := next(filter(path.endswith, _SEARCH_ROUTES), None):
            backend = _SEARCH_ROUTES[route](client, path.removesuffix(route), options, note)
            yield from (
                backend.search_as_given(route, query, _limit(query, backend)) if query else backend.wanted()
            )
        elif _ONE_REPLY.fullmatch(path):
            yield client.get(path, query)
        elif page := _TRACE_PAGE.fullmatch(path):
            yield from _identify(client, page[1], options, note).by_id([page[2]])
        else:
            yield from _identify(client, re.sub(r"/(api(/v\d)?|search)$", "", path), options, note).wanted()


def _limit(query: dict[str, list[str]], backend: Backend) -> int:
    given = [query[name][0] for name in ("limit", *jaeger.DEPTH_PARAMETERS) if name in query]
    return next((int(text) for text in given if re.fullmatch("[1-9][0-9]{0,9}", text)), backend.OWN_LIMIT)


def _identify(client: Client, base: str, options: ReadOptions, note: Callable[[str], None]) -> Backend:
    """The backend that `--input-format` names, or else the one whose list of services the server has."""
    backends = [kind(client, base, options, note) for kind in _BACKENDS]
    named = (backend for backend in backends if options.input_format == backend.NAME)
    answering = (backend for backend in backends if backend.services() is not None)
    if backend := next(named, None) or next(answering, None):
        return backend
    raise Unreadable("it does not answer as Jaeger, Tempo or Zipkin: check the URL, or give --input-format")
