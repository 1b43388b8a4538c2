"""Starts the databases, and each application as it would be deployed, under `otel-gap run`."""

import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psycopg

from benchmarks.applications import environment
from benchmarks.applications.peer import peers
from tests.servers import free_port, listening, running
from tests.servers.postgres import postgres
from tests.servers.redis import Redis

_GUNICORN = "gunicorn --bind 127.0.0.1:{port} --timeout 120 --graceful-timeout 5"
_COMMANDS = {
    "django": f"{_GUNICORN} --threads 8 django.core.wsgi:get_wsgi_application()",
    "flask": f"{_GUNICORN} --worker-class gevent flask_app:app",
    "fastapi": "uvicorn --host 127.0.0.1 --port {port} --no-access-log fastapi_app:app",
    "celery": "celery --app celery_app worker --concurrency 4 --without-mingle --without-gossip",
}
_CELERY_GATEWAY = f"{_GUNICORN} --threads 8 celery_gateway:app"
_VARIABLES = {
    "django": {"DJANGO_SETTINGS_MODULE": "django_settings"},
    "flask": {"OTEL_PYTHON_AUTO_INSTRUMENTATION_EXPERIMENTAL_GEVENT_PATCH": "patch_all"},
}
TABLES = """
    CREATE TABLE shop_customer (id int PRIMARY KEY, name text);
    CREATE TABLE shop_order (id int PRIMARY KEY, customer_id int, total numeric(9, 2));
    INSERT INTO shop_customer SELECT n, 'Customer ' || n FROM generate_series(1, 100) n;
    INSERT INTO shop_order SELECT n, n % 100 + 1, 9.5 FROM generate_series(1, 250000) n;
    ANALYZE;
"""
_EXPORT_DELAY_MS = 500


@contextmanager
def backing_services(folder):
    """Runs PostgreSQL, Redis and the peers, and gives the environment variables of an application."""
    variables = environment.variables() | {"HOME": str(folder)}
    with postgres() as server, Redis() as redis, peers(folder) as addresses:
        url = server.create_database().replace("+psycopg", "")
        with psycopg.connect(url) as connection:
            connection.execute(TABLES)
        for _ in range(25):
            redis.client.rpush("events", *[b"viewed"] * 10_000)
        yield variables | addresses | {"DATABASE_URL": url, "REDIS_URL": redis.url}


@contextmanager
def deployed(name, variables, export):
    """Gives the application's port. After the block, `export` has its spans, and a log is beside it."""
    port, log = free_port(), export.with_suffix(".log")
    log.unlink(missing_ok=True)
    variables = variables | _VARIABLES.get(name, {})
    variables |= {
        "OTEL_SERVICE_NAME": name,
        "OTEL_BSP_SCHEDULE_DELAY": str(_EXPORT_DELAY_MS),
        "OTEL_BSP_MAX_QUEUE_SIZE": "20000",
    }
    start = partial(running, log=log, env=variables, cwd=variables["HOME"])
    launcher = [Path(sys.executable).with_name("otel-gap"), "run", "-o", export, "--"]
    with ExitStack() as stack:
        if name == "celery":
            stack.enter_context(start(_CELERY_GATEWAY.format(port=port).split(), ready=lambda: True))
        command = [*launcher, *_COMMANDS[name].format(port=port).split()]
        process = stack.enter_context(start(command, ready=partial(listening, port)))
        yield port
        time.sleep(2 * _EXPORT_DELAY_MS / 1000)  # Celery's processes end without a flush
        process.terminate()
        process.wait(120)
