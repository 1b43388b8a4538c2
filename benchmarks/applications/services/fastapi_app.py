"""FastAPI with asyncpg, httpx, aiohttp and Redis, for uvicorn."""

import asyncio
import gc
import ssl
import time
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import anyio.to_thread
import asyncpg
import httpx
import redis.asyncio as redis
import requests
import shop
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

WORKER_THREADS = 2
clients = SimpleNamespace()
token_lock = asyncio.Lock()


@asynccontextmanager
async def lifespan(app):
    anyio.to_thread.current_default_thread_limiter().total_tokens = WORKER_THREADS
    tls = ssl.create_default_context(cafile=shop.CERTIFICATE)
    one_redis = redis.BlockingConnectionPool.from_url(shop.REDIS_URL, max_connections=1)
    async with AsyncExitStack() as stack:
        for name, client in {
            "database": asyncpg.create_pool(shop.DATABASE_URL, min_size=4, max_size=4),
            "reports": asyncpg.create_pool(shop.DATABASE_URL, min_size=1, max_size=1),
            "cache": redis.Redis.from_url(shop.REDIS_URL, socket_timeout=60),
            "jobs": redis.Redis(connection_pool=one_redis),
            "partner": httpx.AsyncClient(verify=tls, timeout=60),
            "search": httpx.AsyncClient(verify=tls, timeout=60, limits=httpx.Limits(max_connections=1)),
            "images": aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=1)),
        }.items():
            setattr(clients, name, await stack.enter_async_context(client))
        yield


app = FastAPI(lifespan=lifespan)


@app.middleware("http")
async def add_request_id(request, call_next):
    response = await call_next(request)
    response.headers["X-Request-Id"] = uuid.uuid4().hex
    return response


def view(function):
    return app.get("/" + function.__name__.replace("_", "-"))(function)


@view
async def warm_up():
    await clients.partner.get(shop.PEER)
    await clients.search.get(shop.PEER)
    await anyio.to_thread.run_sync(requests.get, shop.PEER)


@view
async def fast():
    total = await clients.database.fetchval("SELECT total FROM shop_order WHERE id = 1")
    return {"total": total, "visits": await clients.cache.incr("visits")}


@view
async def slow_report():
    await clients.reports.execute("SELECT pg_sleep(0.8)")


@view
async def asyncpg_pool():
    async with clients.reports.acquire() as connection:  # blame: asyncpg-pool
        return await connection.fetchval("SELECT 1")


@view
async def wait_for_job():
    await clients.jobs.blpop("finished", 0.8)


@view
async def redis_pool():
    return await clients.jobs.llen("pending")  # blame: redis-pool


@view
async def slow_search():
    await clients.search.get(f"{shop.PEER}/search?delay=0.8")


@view
async def httpx_pool():
    await clients.search.get(f"{shop.PEER}/search")  # blame: httpx-pool


@view
async def slow_image():
    async with clients.images.get(f"{shop.PEER}/image?delay=0.8") as reply:
        await reply.read()


@view
async def aiohttp_pool():
    async with clients.images.get(f"{shop.PEER}/image") as reply:  # blame: aiohttp-pool
        await reply.read()


@view
async def refresh_token():
    async with token_lock:
        await clients.partner.get(f"{shop.PEER}/token?delay=0.8")


@view
async def async_lock():
    async with token_lock:  # blame: async-lock
        await clients.partner.get(shop.PEER)


@view
async def retry_backoff():
    url = shop.flaky_url()
    for attempt in range(5):
        if (await clients.partner.get(url)).is_success:
            break
        await asyncio.sleep(0.2 * 2**attempt)  # blame: retry-backoff


@view
async def ranking_per_item():
    for number in range(30):
        await clients.cache.get(f"item:{number}")
        shop.rank(300_000)


@view
async def blocking_sleep():
    await clients.cache.get("user")
    time.sleep(0.8)  # blame: blocking-sleep


@view
async def blocking_client():
    requests.get(f"{shop.PEER}/quote?delay=0.8")  # blame: blocking-client


@view
async def long_ranking():
    return shop.rank(13_000_000)


@view
async def loop_blocked_by_sleep():
    await clients.partner.get(f"{shop.PEER}/quote?delay=0.25")


@view
async def loop_blocked_by_client():
    await clients.cache.blpop("finished", 0.2)


@view
async def loop_blocked_by_python():
    await clients.database.execute("SELECT pg_sleep(0.25)")


@view
async def stream_pause():
    async def tokens():
        for number in range(10):
            yield f"data: {number}\n\n"
            if number == 4:
                await asyncio.sleep(0.6)  # blame: stream-pause

    return StreamingResponse(tokens(), media_type="text/event-stream")


@view
async def stream_lock():
    async def tokens():
        yield "data: thinking\n\n"
        async with token_lock:  # blame: stream-lock
            yield "data: done\n\n"

    return StreamingResponse(tokens(), media_type="text/event-stream")


@view
def slow_sync_handler():
    requests.get(f"{shop.PEER}/quote?delay=0.8")


@view
def worker_thread():
    return "ok"


@view
def sync_handler_sleep():
    time.sleep(0.5)  # blame: sync-handler-sleep


@view
async def response_encoding():
    await clients.cache.get("user")
    return shop.rows(25_000)


@view
async def large_reply():
    return len(await clients.cache.lrange("events", 0, -1))  # blame: large-reply


@view
async def dns():
    await clients.partner.get(shop.SLOW_DNS_PEER)  # blame: dns


@view
async def tls():
    await clients.partner.get(shop.SLOW_TLS_PEER)  # blame: tls


@view
async def connect():
    port = (await clients.partner.get(f"{shop.PEER}/overloaded-port")).text
    async with clients.images.get(f"http://127.0.0.1:{port}") as reply:  # blame: connect
        await reply.read()


@view
async def load_catalog():
    shop.load_catalog()


@view
async def collection():
    await clients.cache.get("user")
    gc.collect()  # blame: collection


@view
async def slow_query():
    await clients.database.execute("SELECT pg_sleep(0.5)")


@view
async def slow_peer():
    await clients.partner.get(f"{shop.PEER}/quote?delay=0.5")


@view
async def fan_out():
    await asyncio.gather(*(clients.partner.get(f"{shop.PEER}/quote?delay=0.{n}") for n in (3, 4, 5)))


@view
async def healthy_stream():
    async def tokens():
        async with clients.partner.stream("GET", f"{shop.PEER}/tokens") as reply:
            async for token in reply.aiter_lines():
                yield f"data: {token}\n\n"

    return StreamingResponse(tokens(), media_type="text/event-stream")
