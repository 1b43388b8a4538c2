"""The routes of the HTTP port."""

import asyncio
from collections.abc import Callable

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from otel_gap.history.queries import History
from otel_gap.receiver import api, otlp_http
from otel_gap.receiver.intake import Intake
from otel_gap.receiver.pages import routes as page_routes
from otel_gap.receiver.pages import signed_in
from otel_gap.receiver.settings import ServeSettings


def application(
    intake: Intake, settings: ServeSettings, history: History, *, metrics: Callable[[str], tuple[bytes, str]]
) -> Starlette:
    async def scrape(request: Request) -> Response:
        if not settings.admits(request.headers.get("authorization", "")):
            return PlainTextResponse(
                "the bearer token is missing or wrong\n", 401, {"WWW-Authenticate": "Bearer"}
            )
        # Not on Starlette's threads, which may all be waiting for the store.
        text, media_type = await asyncio.to_thread(metrics, request.headers.get("accept", ""))
        return Response(text, media_type=media_type)

    async def health(request: Request) -> Response:
        return PlainTextResponse("shutting down\n", 503) if intake.closed else PlainTextResponse("ok\n")

    return Starlette(
        routes=[
            *otlp_http.routes(intake, settings),
            Route("/metrics", scrape),
            Route("/healthz", health),
            *api.routes(history, settings, lambda request: signed_in(request, settings)),
            *page_routes(history, settings),
        ]
    )
