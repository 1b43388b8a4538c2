"""The history as JSON."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from otel_gap.errors import InputError
from otel_gap.history.queries import History, Query, TraceState, Unavailable
from otel_gap.receiver.settings import ServeSettings
from otel_gap.report.json import gap_records, report_document
from otel_gap.report.links import trace_link

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def routes(history: History, settings: ServeSettings, admits: Callable[[Request], bool]) -> list[Route]:
    def findings(request: Request) -> Response:
        overview = history.overview(Query.of(request.query_params))
        result = overview.result
        document = report_document(replace(result, gaps=result.gaps.slice(0, 0)))
        del document["gaps"]
        for finding, finding_id in zip(document["findings"], overview.ids, strict=True):
            finding["id"] = finding_id
        first_ns, last_ns = map(str, overview.held) if overview.held else (None, None)
        return _json(document | {"held": {"first_ns": first_ns, "last_ns": last_ns}})

    def trace(request: Request) -> Response:
        found = history.trace(request.path_params["trace_id"])
        document = {
            "trace_id": found.trace_id,
            "state": found.state,
            # An empty list would be an all-clear.
            "gaps": gap_records(found.gaps.drop_columns("finding"))
            if found.state in (TraceState.GAPS, TraceState.NO_GAP)
            else None,
            "spans": None if found.spans is None else len(found.spans),
            "url": settings.trace_url and trace_link(settings.trace_url, found.trace_id),
        }
        return _json(document, 404 if found.state == TraceState.NOT_KEPT else 200)

    def guarded(answer: Callable[[Request], Response]) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            if not admits(request):
                response = _json({"error": "the bearer token is missing or wrong"}, 401)
                response.headers["WWW-Authenticate"] = "Bearer"
                return response
            try:
                return answer(request)
            except InputError as error:
                return _json({"error": str(error)}, 400)
            except Unavailable as error:
                return _json({"error": str(error)}, 503)

        return endpoint

    return [Route("/api/findings", guarded(findings)), Route("/api/traces/{trace_id}", guarded(trace))]


def _json(document: dict[str, Any], status: int = 200) -> Response:
    return Response(msgspec.json.encode(document), status, _HEADERS, "application/json")
