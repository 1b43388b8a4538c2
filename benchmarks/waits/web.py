"""Waits inside HTTP clients, connection pools and FastAPI."""

import asyncio
import time
import urllib.request

import anyio
import httpx
import requests
import sqlalchemy
import urllib3
from fastapi import FastAPI
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor

from benchmarks.waits.stage import WAIT, case

ONE_CONNECTION = httpx.Limits(max_connections=1)


def client_of(app, stage):
    FastAPIInstrumentor.instrument_app(app, tracer_provider=stage.provider)
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app")


@case("io")
def untraced_http_call(stage):
    url = stage.slow_server()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with stage.request():
        direct.open(f"{url}/head").read()  # <-


@case("io")
def requests_body_after_the_client_span(stage):
    url = stage.slow_server()
    with stage.instrumented(RequestsInstrumentor()), requests.Session() as session, stage.request():
        session.trust_env = False
        response = session.get(f"{url}/body", stream=True)
        assert response.content == b"ok"  # <-


@case("io")
def httpx_body_after_the_client_span(stage):
    url = stage.slow_server()
    with (
        stage.instrumented(HTTPXClientInstrumentor()),
        httpx.Client(trust_env=False) as http,
        stage.request(),
    ):
        http.get(f"{url}/body")  # <-


@case("io", on_uvloop_too=True)
async def async_httpx_body_after_the_client_span(stage):
    url = stage.slow_server()
    with stage.instrumented(HTTPXClientInstrumentor()):
        async with httpx.AsyncClient(trust_env=False) as http:
            await http.get(url)
            with stage.request():
                await http.get(f"{url}/body")  # <-


@case("lock")
def sqlalchemy_pool(stage):
    engine = sqlalchemy.create_engine(f"sqlite:///{stage.folder}/db", pool_size=1, max_overflow=0)
    stage.later(engine.connect().close)
    with stage.request():
        engine.connect().close()  # <-
    engine.dispose()


@case("lock")
def urllib3_pool(stage):
    stage.slow_server()
    with urllib3.HTTPConnectionPool("127.0.0.1", stage.port, maxsize=1, block=True) as pool:
        stage.later(pool.request("GET", "/", preload_content=False).drain_conn)
        with stage.request():
            pool.request("GET", "/")  # <-


@case("lock")
def httpx_pool(stage):
    url = stage.slow_server()
    with httpx.Client(limits=ONE_CONNECTION, trust_env=False) as http:
        stage.later(http.send(http.build_request("GET", url), stream=True).close)
        with stage.request():
            http.get(url)  # <-


@case("lock")
async def async_httpx_pool(stage):
    url = stage.slow_server()
    async with httpx.AsyncClient(limits=ONE_CONNECTION, trust_env=False) as http:
        await http.get(url)
        first = asyncio.create_task(http.get(f"{url}/head"))
        await asyncio.sleep(0.02)
        with stage.request():
            await http.get(url)  # <-
        await first


@case("pool-queue", has_line=False)
async def fastapi_pool_for_sync_handlers(stage):
    anyio.to_thread.current_default_thread_limiter().total_tokens = 1
    app = FastAPI()
    app.get("/slow")(lambda: time.sleep(WAIT))
    app.get("/request")(lambda: "quick")
    async with client_of(app, stage) as http:
        slow = asyncio.create_task(http.get("/slow"))
        await asyncio.sleep(0.05)
        await http.get("/request")
        await slow


@case("sleep")
async def fastapi_sync_handler(stage):
    app = FastAPI()

    @app.get("/request")
    def handler():
        time.sleep(WAIT)  # <-

    async with client_of(app, stage) as http:
        await http.get("/request")


@case("sleep")
async def fastapi_handler_behind_middleware(stage):
    app = FastAPI()

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    @app.get("/request")
    async def handler():
        await asyncio.sleep(WAIT)  # <-

    async with client_of(app, stage) as http:
        await http.get("/request")
