"""Requests to any backend: retries, redirects, proxies and secrets."""

import socket
import time

import pytest
import urllib3

from otel_gap.errors import InputError
from otel_gap.sources import limits
from otel_gap.sources.backends import http
from tests.backends.support import Reply, in_turn, queries
from tests.servers import free_port
from tests.sources import exports as x
from tests.sources.exports import spans_of


def redirect(url):
    return Reply(302, "", {"Location": url})


def test_secrets_reach_neither_another_host_nor_a_message(backend):
    other, seen_by_other = backend({"/t.json": x.otlp()})
    url, seen = backend({"/a.json": redirect("/b.json"), "/b.json": redirect(f"{other}/t.json")})
    url, secret = url.replace("//", "//me:hunter2@"), {"X-Key": "swordfish"}
    assert len(spans_of(f"{url}/a.json", headers=secret)[0]) == 4
    assert {"X-Key", "Authorization"} <= set(seen[1].headers)
    assert not {"X-Key", "Authorization"} & set(seen_by_other[0].headers)
    for headers in (secret, {"X-Key": "swordfish\nx"}):
        with pytest.raises(InputError, match=r"absent\.json") as error:
            spans_of(f"{url}/absent.json", headers=headers)
        assert not any(word in str(error.value) for word in ("swordfish", "hunter2", "bWU6"))


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_busy_server_is_asked_again(backend, status):
    url, requests = backend({"/t.json": in_turn(Reply(status), Reply(status), x.otlp())})
    assert (len(spans_of(f"{url}/t.json")[0]), len(requests)) == (4, 3)


@pytest.mark.parametrize(("header", "waits"), [("3", [3]), ("86400", [30]), ("soon", [])])
def test_retry_after_is_obeyed_within_reason(backend, monkeypatch, header, waits):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    url, _ = backend({"/t.json": in_turn(Reply(429, "", {"Retry-After": header}), x.otlp())})
    assert (len(spans_of(f"{url}/t.json")[0]), slept) == (4, waits)


@pytest.mark.parametrize(
    ("reply", "tries", "message"),
    [
        (Reply(429, "too many outstanding requests"), 6, "answered 429: too many outstanding requests"),
        (Reply(422, "trace exceeds max size"), 1, "answered 422: trace exceeds max size"),
        (Reply(400, "bad query", {"Content-Encoding": "gzip"}), 1, "answered 400: bad query"),
        (Reply(403), 1, "--header 'Authorization"),
        (Reply(401, "no org id"), 1, "--header 'X-Scope-OrgID"),
        (redirect("/t.json"), 10, "redirects more than 10 times"),
        (redirect("ftp://127.0.0.1/t.json"), 1, "not HTTP"),
        (Reply(200, "{", {"Content-Length": "900"}), 1, "broke off"),
        (Reply(200, "{", {"Content-Length": str(2**40)}), 1, "larger than the limit"),
    ],
)
def test_a_failure_is_named(backend, reply, tries, message):
    url, requests = backend({"/t.json": reply})
    with pytest.raises(InputError, match=message):
        spans_of(f"{url}/t.json")
    assert len(requests) == tries


def test_a_closed_port_is_named_without_the_query():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"t\.json: cannot reach it: Connection refused$"):
            spans_of(f"http://127.0.0.1:{unheard.getsockname()[1]}/t.json?token=swordfish")


def test_a_compressed_reply_is_read(backend):
    url, _ = backend({"/t.json": Reply(200, x.otlp(), {"Content-Encoding": "gzip"})})
    assert len(spans_of(f"{url}/t.json")[0]) == 4


def test_the_environment_chooses_the_proxy(backend, monkeypatch):
    (url, direct), (proxy, proxied) = (backend({"/t.json": x.otlp()}) for _ in range(2))
    monkeypatch.setenv("http_proxy", proxy.replace("//", "//me:hunter2@"))
    monkeypatch.setenv("no_proxy", "")
    spans_of(f"{url}/t.json")
    assert (direct, proxied[0].headers["Proxy-Authorization"]) == ([], "Basic bWU6aHVudGVyMg==")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    spans_of(f"{url}/t.json")
    assert (len(queries(direct, "/t.json")), len(proxied)) == (1, 1)


def test_a_web_page_is_no_backend(backend):
    page = Reply(200, "<html>Sign in</html>")
    url, _ = backend(dict.fromkeys(("/api/v3/services", "/api/services", "/api/v2/services"), page))
    with pytest.raises(InputError, match="does not answer as Jaeger, Tempo or Zipkin"):
        spans_of(url)


def test_a_dead_proxy_and_a_server_without_tls_are_named(backend, monkeypatch):
    url, _ = backend({})
    with pytest.raises(InputError, match="cannot reach it over TLS"):
        spans_of(f"{url.replace('http', 'https')}/t.json")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(InputError, match="cannot reach it through the proxy"):
        spans_of(f"{url}/t.json")


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(http, "_TIMEOUT", urllib3.Timeout(connect=5, read=0.05))
    monkeypatch.setattr(http, "RETRY", http.RETRY.new(backoff_factor=0, backoff_jitter=0))
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(InputError, match=r"silent for 0\.05 s"),
    ):
        spans_of(f"http://127.0.0.1:{silent.getsockname()[1]}/t.json")


def test_a_reply_of_no_stated_length_is_cut_at_the_limit(backend, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 100)
    url, _ = backend({"/t.json": x.otlp()})
    with pytest.raises(InputError, match="larger than the limit"):
        spans_of(f"{url}/t.json")
