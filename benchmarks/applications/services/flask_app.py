"""Flask with SQLAlchemy, Redis and requests, for gunicorn's gevent worker."""

import gc
import hashlib
import time

import gevent.event
import gevent.lock
import redis
import requests
import shop
import sqlalchemy as sa
import urllib3
from flask import Flask, jsonify, render_template_string

app = Flask(__name__)
url = shop.DATABASE_URL.replace("postgresql:", "postgresql+psycopg:")
engine = sa.create_engine(url)
reports = sa.create_engine(url, pool_size=1, max_overflow=0)
cache = redis.Redis.from_url(shop.REDIS_URL, socket_timeout=60)
jobs = redis.Redis(connection_pool=redis.BlockingConnectionPool.from_url(shop.REDIS_URL, max_connections=1))
search = urllib3.PoolManager(maxsize=1, block=True)
partner = requests.Session()
export_slots = gevent.lock.BoundedSemaphore(1)


def view(function):
    return app.get("/" + function.__name__.replace("_", "-"))(function)


def query(statement, database=engine):
    with database.connect() as connection:  # blame: sqlalchemy-pool
        connection.execute(sa.text(statement))


@view
def warm_up():
    query("SELECT 1", reports)
    jobs.ping()
    search.request("GET", shop.PEER)
    return partner.get(shop.PEER).text


@view
def fast():
    query("SELECT total FROM shop_order WHERE id = 1")
    return {"visits": cache.incr("visits")}


@view
def slow_report():
    query("SELECT pg_sleep(0.8)", reports)
    return ""


@view
def sqlalchemy_pool():
    query("SELECT 1", reports)
    return ""


@view
def wait_for_job():
    jobs.blpop("finished", 0.8)
    return ""


@view
def redis_pool():
    return {"length": jobs.llen("pending")}  # blame: redis-pool


@view
def slow_search():
    return search.request("GET", f"{shop.PEER}/search?delay=0.8").data


@view
def urllib3_pool():
    return search.request("GET", f"{shop.PEER}/search").data  # blame: urllib3-pool


@view
def slow_export():
    with export_slots:
        return partner.get(f"{shop.PEER}/export?delay=0.8").text


@view
def semaphore():
    cache.get("user")
    with export_slots:  # blame: semaphore
        return ""


@view
def retry_backoff():
    url = shop.flaky_url()
    for attempt in range(5):
        if partner.get(url).ok:
            break
        time.sleep(0.2 * 2**attempt)  # blame: retry-backoff
    return ""


@view
def polling():
    for _ in range(20):
        cache.get("job-status")
        gevent.sleep(0.03)  # blame: polling
    return ""


@view
def batch_result():
    flushed = gevent.event.AsyncResult()
    gevent.spawn_later(0.5, flushed.set, "done")
    return flushed.get()  # blame: batch-result


@view
def ranking():
    cache.get("user")
    return {"score": shop.rank(6_000_000)}


@view
def long_ranking():
    return {"score": shop.rank(13_000_000)}


@view
def derive_key():
    return hashlib.pbkdf2_hmac("sha512", b"correct horse", b"salt", 800_000).hex()  # blame: derive-key


@view
def hub_blocked_by_python():
    return partner.get(f"{shop.PEER}/quote?delay=0.25").text


@view
def hub_blocked_by_c():
    query("SELECT pg_sleep(0.25)")
    return ""


@view
def large_response():
    cache.get("user")
    return jsonify(shop.rows(200_000))  # blame: large-response


@view
def large_reply():
    reply = partner.get(f"{shop.PEER}/catalog")
    return {"count": len(reply.json())}  # blame: large-reply


@view
def dns():
    return requests.get(shop.SLOW_DNS_PEER).text  # blame: dns


@view
def connect():
    port = partner.get(f"{shop.PEER}/overloaded-port").text
    return requests.get(f"http://127.0.0.1:{port}").text  # blame: connect


@view
def load_catalog():
    shop.load_catalog()
    return ""


@view
def collection():
    cache.get("user")
    gc.collect()  # blame: collection
    return ""


@view
def slow_query():
    query("SELECT pg_sleep(0.5)")
    return ""


@view
def slow_peer():
    return partner.get(f"{shop.PEER}/quote?delay=0.5").text


@view
def blocking_pop():
    cache.blpop("finished", 0.5)
    return ""


@view
def traced_template():
    page = "{% for row in rows %}{{ row.name|title }} {{ row.tags|join(', ') }}{% endfor %}"
    return render_template_string(page, rows=shop.rows(30_000))
