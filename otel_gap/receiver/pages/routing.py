"""The routes of the served pages, each behind the sign-in."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from otel_gap.errors import InputError
from otel_gap.history.queries import History, Unavailable
from otel_gap.receiver.pages import sign_in
from otel_gap.receiver.pages.findings import choices, findings_page
from otel_gap.receiver.pages.traces import examples_page, trace_page
from otel_gap.receiver.settings import ServeSettings
from otel_gap.report.html.page import render_page

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest is in the page, where this cannot be
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_Values = Callable[[History, Request], dict[str, Any]]


def routes(history: History, settings: ServeSettings) -> list[Route]:
    pages = _Pages(history, settings)
    return [
        pages.route("", "served", pages.findings),
        pages.route("trace", "trace", pages.trace),
        pages.route("examples", "examples", pages.examples),
        Route("/sign-out", pages.sign_out, methods=["POST"]),
    ]


class _Pages:
    """The request handlers of the pages."""

    def __init__(self, history: History, settings: ServeSettings) -> None:
        self._history, self._settings = history, settings

    def route(self, path: str, template: str, values: _Values) -> Route:
        """The sign-in form posts to the address that was asked for, so the reader ends up there."""
        # One at a time, and waiting outside the thread pool, which intake needs.
        rendering = asyncio.Lock()

        async def endpoint(request: Request) -> Response:
            if request.method == "POST":
                return await self._sign_in(request, f"./{path}")
            if not sign_in.signed_in(request, self._settings):
                return _sign_in_form(refused=False)
            async with rendering:
                return await run_in_threadpool(self._render, template, values, request)

        return Route(f"/{path}", endpoint, methods=["GET", "POST"] if self._settings.token else ["GET"])

    def findings(self, history: History, request: Request) -> dict[str, Any]:
        values = findings_page(history, request.query_params, self._settings.trace_url)
        return values | {"endpoint": str(request.base_url).rstrip("/")}

    def trace(self, history: History, request: Request) -> dict[str, Any]:
        trace_id, finding = (request.query_params.get(name, "").strip() for name in ("id", "finding"))
        if not trace_id:
            raise InputError("give a trace id to look up")
        min_gap_ms, trace_url = self._settings.min_gap * 1000, self._settings.trace_url
        return trace_page(history, trace_id, finding, min_gap_ms=min_gap_ms, trace_url=trace_url)

    def examples(self, history: History, request: Request) -> dict[str, Any]:
        asked = request.query_params
        wanted = asked.get("finding", ""), asked.getlist("worst"), asked.get("typical")
        return examples_page(history, *wanted, self._settings.trace_url)

    def _render(self, template: str, values: _Values, request: Request) -> Response:
        shared = {"has_token": bool(self._settings.token), "unavailable": None}
        try:
            try:
                return _page(template, 200, shared | values(self._history, request))
            except Unavailable as error:
                latest = values(self._history.latest, request)
                return _page(template, 200, shared | latest | {"unavailable": str(error)})
        except InputError as error:
            return _page("refused", 400, shared | choices(request.query_params, []) | {"answer": str(error)})

    async def _sign_in(self, request: Request, address: str) -> Response:
        token = await sign_in.posted_token(request)
        if sign_in.is_from_elsewhere(request) or not self._settings.admits(f"Bearer {token}"):
            return _sign_in_form(refused=True)
        query = request.scope["query_string"].decode("latin-1")
        response = RedirectResponse(f"{address}?{query}" if query else address, 303, _HEADERS)
        sign_in.set_cookie(response, request, token.strip(), sign_in.SESSION_SECONDS)
        return response

    async def sign_out(self, request: Request) -> Response:
        response = RedirectResponse("./", 303, _HEADERS)
        if self._settings.token and not sign_in.is_from_elsewhere(request):
            sign_in.set_cookie(response, request, self._settings.token, 0)
        return response


def _sign_in_form(*, refused: bool) -> Response:
    response = _page("sign_in", 401, {"answer": "Sign in", "refused": refused})
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _page(template: str, status: int, values: dict[str, Any]) -> Response:
    values = {"warnings": []} | values
    return HTMLResponse(render_page(template, served=True, **values), status, _HEADERS)
