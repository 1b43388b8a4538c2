"""The callback endpoint, served for real as WSGI and as ASGI."""

import asyncio
import socket
import threading
from contextlib import contextmanager

import pytest
import requests
import uvicorn

from otel_gap.errors import InputError
from otel_gap.outbox import asgi_app, wsgi_app
from otel_gap.outbox.sql_store import SqlStore
from tests.outbox.support import SECRET, TOPIC, rows, serving
from tests.support import eventually

AUTHORIZED = {"Authorization": f"Bearer {SECRET}"}


@contextmanager
def serving_asgi(app):
    server = uvicorn.Server(uvicorn.Config(app, lifespan="on", loop="asyncio", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        eventually(lambda: server.started, "uvicorn", interval=0.01)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(params=["wsgi", "asgi"])
def serve(request):
    if request.param == "wsgi":
        return lambda outbox: serving(wsgi_app(outbox, secret=SECRET))
    return lambda outbox: serving_asgi(asgi_app(outbox, secret=SECRET + "\n"))


def test_a_confirmation_deletes_its_messages_whether_or_not_it_is_chunked(serve, make_outbox, sqlite_url):
    outbox = make_outbox()
    plain, chunked, kept = (outbox.send(TOPIC, b"value") for _ in range(3))
    with serve(outbox) as url:
        answer = requests.post(url, json={"ids": [plain, "f" * 32, "'; --"]}, headers=AUTHORIZED)
        assert (answer.status_code, answer.json()) == (200, {"redis": 0, "sql": 1, "unknown": 2})
        parts = iter([b'{"ids": ["', chunked.encode(), b'"]}'])
        assert requests.post(url, data=parts, headers=AUTHORIZED).json()["sql"] == 1
    assert list(rows(SqlStore(sqlite_url))) == [kept]


def test_bad_requests_are_refused_and_delete_nothing(serve, make_outbox, sqlite_url):
    outbox = make_outbox()
    ids = [outbox.send(TOPIC, b"value")]
    with serve(outbox) as url:
        for authorization in (
            "",
            "Bearer",
            "Bearer wrong",
            f"Bearer {SECRET}x",
            f"Basic {SECRET}",
            "Bearer é",
        ):
            answer = requests.post(url, json={"ids": ids}, headers={"Authorization": authorization})
            assert answer.status_code == 401
        assert requests.get(url, headers=AUTHORIZED).status_code == 405
        for body in (
            b"",
            b"[]",
            b'{"ids": "a"}',
            b'{"ids": [1]}',
            b'{"ids": ["\xff"]}',
            b'{"a":' + b"[" * 50_000,
        ):
            assert requests.post(url, data=body, headers=AUTHORIZED).status_code == 400
        for oversized in (ids * 1001, [*ids, "x" * 66_000]):
            assert requests.post(url, json={"ids": oversized}, headers=AUTHORIZED).status_code == 413
    assert list(rows(SqlStore(sqlite_url))) == ids


def test_a_store_that_is_down_is_a_503_that_names_no_host(serve, make_outbox, nowhere):
    with serve(make_outbox(sql=f"mariadb+pymysql://user:hunter2@{nowhere}/db")) as url:
        answer = requests.post(url, json={"ids": ["f" * 32]}, headers=AUTHORIZED)
    assert (answer.status_code, answer.json()) == (
        503,
        {"error": "a store is unavailable: send these ids again"},
    )


@pytest.mark.parametrize("app", [wsgi_app, asgi_app])
@pytest.mark.parametrize("secret", [None, "", " \n", "two words"])
def test_there_is_no_endpoint_without_a_secret(make_outbox, app, secret):
    with pytest.raises(InputError, match="needs a secret"):
        app(make_outbox(), secret=secret)


def test_a_websocket_is_closed(make_outbox):
    sent = []

    async def send(event):
        sent.append(event)

    asyncio.run(asgi_app(make_outbox(), secret=SECRET)({"type": "websocket"}, None, send))
    assert sent == [{"type": "websocket.close"}]
