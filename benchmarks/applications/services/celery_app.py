"""Celery tasks with SQLAlchemy and Redis, for a prefork worker."""

import fcntl
import os
import smtplib
import subprocess
import time
from urllib.request import urlopen

import redis
import requests
import shop
import sqlalchemy as sa
from celery import Celery
from redis.backoff import ConstantBackoff
from redis.retry import Retry

app = Celery(broker=shop.REDIS_URL, backend=shop.REDIS_URL)
app.conf.worker_prefetch_multiplier = 1
engine = sa.create_engine(shop.DATABASE_URL.replace("postgresql:", "postgresql+psycopg:"))
cache = redis.Redis.from_url(shop.REDIS_URL, socket_timeout=60)


def task(function):
    return app.task(name=function.__name__.replace("_", "-"))(function)


def query(statement):
    with engine.connect() as connection:
        connection.execute(sa.text(statement))


@task
def warm_up():
    query("SELECT pg_sleep(0.3)")  # long enough for each process to get one
    requests.get(shop.PEER)


@task
def fast():
    query("SELECT total FROM shop_order WHERE id = 1")
    return cache.incr("visits")


@task
def settle():
    query("SELECT 1")
    time.sleep(0.5)  # blame: settle
    query("SELECT 2")


@task
def ranking():
    return shop.rank(6_000_000)


@task
def rate_limited_calls():
    with requests.Session() as session:
        for _ in range(12):
            session.get(shop.PEER)
            time.sleep(0.05)  # blame: rate-limited-calls


@task
def rebuild_index():
    with open("index.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        query("SELECT pg_sleep(0.8)")


@task
def file_lock():
    with open("index.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # blame: file-lock
        query("SELECT 1")


@task
def send_mail():
    with smtplib.SMTP("127.0.0.1", shop.MAIL_PORT, local_hostname="shop.test") as mail:
        mail.sendmail("shop@shop.test", "buyer@shop.test", "Your order has shipped.")  # blame: send-mail


@task
def redis_reconnect():
    # Nothing listens on this socket, as during a failover.
    replica = redis.Redis(unix_socket_path="replica.sock", retry=Retry(ConstantBackoff(0.25), 2))
    try:
        return replica.get("user")  # blame: redis-reconnect
    except redis.ConnectionError:
        return cache.get("user")


@task
def large_reply():
    return len(cache.lrange("events", 0, -1))  # blame: large-reply


@task
def dns():
    with urlopen(shop.SLOW_DNS_PEER) as reply:  # blame: dns
        return reply.status


@task
def transcode():
    """Takes every core for a while."""
    command = ["timeout", "1.6", "sh", "-c", "while :; do :; done"]
    for process in [subprocess.Popen(command) for _ in range(5 * len(os.sched_getaffinity(0)))]:
        process.wait()


@task
def no_core():
    return shop.rank(2_000_000)


@task
def slow_query():
    query("SELECT pg_sleep(0.5)")


@task
def slow_peer():
    return requests.get(f"{shop.PEER}/quote?delay=0.5").status_code


@task
def many_slow_queries():
    with engine.connect() as connection:
        for _ in range(15):
            connection.execute(sa.text("SELECT pg_sleep(0.04)"))
