"""Wrote the files beside it, with the code of commit 6fbdd3a and real servers. Do not run it again.

PYTHONPATH=A_CHECKOUT_OF_6fbdd3a python write.py
"""

import json
import sqlite3
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import sqlalchemy as sa

from otel_gap.outbox import Inbox, Outbox
from otel_gap.outbox.message import ID_HEADER, shard_of
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.sql_store import Outcome, SqlStore
from tests.outbox.support import refusing_address
from tests.servers.mariadb import mariadb
from tests.servers.postgres import postgres
from tests.servers.redis import Redis

HERE = Path(__file__).parent
TRACEPARENT = b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
MESSAGE = {"key": b"user-\xff", "headers": [("a", b"1"), ("a", b""), ("traceparent", TRACEPARENT)]}


def send(outbox):
    message_id = outbox.send("coupons", b"\x00coupon" * 20, **MESSAGE)
    time.sleep(0.05)  # until it is due
    return message_id


def fill_tables(url, nowhere):
    outbox, sql = Outbox(kafka=nowhere, sql=url, due_after=0.001), SqlStore(url)
    ids = {"dead": send(outbox)}
    sql.settle_claim(sql.claim(60)[0], {ids["dead"]: Outcome(10, None, "no consumer confirmed it")})
    ids["claimed"] = send(outbox)
    sql.claim(60)
    ids["waiting"], ids["handled"] = send(outbox), send(outbox)
    inbox = Inbox(callback=f"http://{nowhere}", secret="s", group="mailer", sql=url)
    inbox.handle(
        SimpleNamespace(topic="coupons", headers=[(ID_HEADER, ids["handled"].encode())]), lambda *_: None
    )
    outbox.confirm([ids["handled"]])
    for each in (outbox, inbox):
        each.close(timeout=0)
    return ids


def fill_redis(server, url, nowhere):
    """As a mover leaves it that dies with two entries in hand, of which one is then confirmed."""
    outbox = Outbox(kafka=nowhere, sql=url, redis=server.url, due_after=0.001, redis_timeout=60)
    ids = {"moving": send(outbox), "confirmed": send(outbox)}
    RedisStore(server.url).claim(shard_of(ids["moving"]), 1)
    outbox.confirm([ids["confirmed"]])
    ids["waiting"] = send(outbox)
    outbox.close(timeout=0)
    time.sleep(1)
    return ids


def dump(program, url, *options):
    command = [program, "--host", url.host, "--port", str(url.port), *options, url.database]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines(True)
    return "".join(line for line in lines if line.strip() and not line.startswith(("--", "\\", "/*", "SE")))


with tempfile.TemporaryDirectory() as folder, refusing_address() as nowhere:
    sqlite_url = f"sqlite:///{folder}/outbox.db"
    ids = {"sqlite": fill_tables(sqlite_url, nowhere)}
    with closing(sqlite3.connect(f"{folder}/outbox.db")) as connection:
        (HERE / "sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
    with mariadb() as server:
        ids["mariadb"] = fill_tables(url := server.create_database(), nowhere)
        options = ("--user=root", "--compact", "--hex-blob")
        (HERE / "mariadb.sql").write_text(dump("mariadb-dump", sa.make_url(url), *options))
    with postgres() as server:
        ids["postgresql"] = fill_tables(url := server.create_database(), nowhere)
        options = ("--username=tests", "--inserts", "--no-owner")
        (HERE / "postgresql.sql").write_text(dump("pg_dump", sa.make_url(url), *options))
    with Redis() as server:
        ids["redis"] = fill_redis(server, sqlite_url, nowhere)
        keys = {key.decode(): server.client.dump(key).hex() for key in sorted(server.client.keys())}
        (HERE / "redis-dump.json").write_text(json.dumps(keys, indent=2) + "\n")
    (HERE / "ids.json").write_text(json.dumps(ids, indent=2) + "\n")
