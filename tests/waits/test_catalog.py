"""Stacks as plain data: what they wait for, and whose line it is."""

import pytest

from otel_gap.conventions import Cause
from otel_gap.waits import jvm
from otel_gap.waits.model import CONNECTION, SOCKET, Frame
from otel_gap.waits.own_frame import own_frame
from otel_gap.waits.python import task_wait, thread_wait
from otel_gap.waits.python_catalog import LIBRARY_WAITS

APP = Frame("view", "/srv/shop/views.py", 7)
PARKED = Frame("wait", "/usr/lib/python3.12/threading.py", 1)
READING = Frame("readinto", "/usr/lib/python3.12/socket.py", 1)
LAUNCHER = Frame("<module>", "/venv/bin/gunicorn", 1)


def installed(module, function):
    return Frame(
        function or "anything", f"/venv/lib/python3.12/site-packages/{module.replace('.', '/')}.py", 1
    )


@pytest.mark.parametrize(("module", "function", "wait"), LIBRARY_WAITS, ids=lambda part: str(part)[:40])
def test_each_row_teaches_both_threads_and_tasks(module, function, wait):
    stack = installed(module, function), APP
    assert task_wait(stack).wait == thread_wait((PARKED, *stack)).wait == wait
    assert own_frame((PARKED, *stack)) == APP


@pytest.mark.parametrize(
    ("file", "module", "is_library"),
    [
        ("/venv/lib/python3.12/site-packages/redis/connection.py", None, True),
        (r"C:\venv\Lib\site-packages\redis\connection.py", None, True),
        ("redis/connection.py", None, True),  # as py-spy shortens it
        ("/var/task/redis/connection.py", None, True),
        ("/var/task/redis/connection.py", "redis.connection", True),
        ("/srv/shop/redis/connection.py", "shop.redis.connection", False),
        ("/srv/redis.py", "redis", False),
    ],
)
def test_a_library_is_known_wherever_it_is_installed(file, module, is_library):
    frame = Frame("get_connection", file, 1, module)
    assert (thread_wait((PARKED, frame, APP)).wait == CONNECTION) == is_library
    assert own_frame((PARKED, frame, APP)) == (APP if is_library else frame)


@pytest.mark.parametrize(
    ("module", "function"),
    [
        ("django.core.handlers.wsgi", "LimitedStream.read"),
        ("werkzeug.serving", "DechunkedInput.readinto"),
        ("starlette.routing", "Router.url_path_for"),
    ],
)
def test_a_view_that_calls_its_server_keeps_its_line(module, function):
    server = installed("django.core.handlers.base", "BaseHandler._get_response")
    assert own_frame((READING, installed(module, function), APP, server, LAUNCHER)) == APP


def test_a_framework_is_a_library_outside_site_packages_too():
    rendering = Frame("render", "/var/task/django/template/base.py", 1, "django.template.base")
    own = Frame("start", "/var/task/shop/celery.py", 1, "shop.celery")
    assert own_frame((rendering, own, APP)) == own


def test_a_pool_that_opens_a_connection_or_calls_the_application_back_is_not_empty():
    pool = installed("redis.connection", "get_connection")
    assert thread_wait((READING, pool, APP)).wait == SOCKET
    assert thread_wait((PARKED, APP, pool, APP)).wait.cause is Cause.FUTURE


def test_an_application_that_is_installed_among_its_libraries():
    view, client = installed("shop.views", "view"), installed("tenacity.nap", "sleep")
    stack = PARKED, installed("redis.connection", "get_connection"), client, view, LAUNCHER
    assert own_frame(stack, "shop") == view
    assert own_frame(stack) == client


@pytest.mark.parametrize(("package", "wait"), jvm.LIBRARY_WAITS)
def test_each_row_for_the_jvm(package, wait):
    def stack(innermost):
        return tuple(
            Frame(name, "Native Method", None) for name in (innermost, f"{package}Pool.get", "Shop.view")
        )

    assert jvm.read_stack(stack("jdk.internal.misc.Unsafe.park")).wait == wait
    assert jvm.read_stack(stack("sun.nio.ch.Net.connect0")).wait == SOCKET
