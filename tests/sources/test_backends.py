import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

import otel_gap
from otel_gap.errors import InputError
from tests.servers.jaeger import jaeger
from tests.sources import exports as x
from tests.sources.exports import TRACE, dumps, spans_of
from tests.support import eventually

WINDOW = {"since_ns": (x.EPOCH_MS - 1000) * 10**6, "until_ns": (x.EPOCH_MS + 9000) * 10**6}


@pytest.fixture
def backend():
    """Serves replies by path, and records the requests. A reply that is text is a redirect."""
    servers = []

    def start(replies):
        requests = {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                requests[url.path] = dict(parse_qsl(url.query)), self.headers
                reply = replies.get(url.path)
                self.send_response(404 if reply is None else 302 if isinstance(reply, str) else 200)
                if isinstance(reply, str):
                    self.send_header("Location", reply)
                self.end_headers()
                self.wfile.write(dumps(dict(self.headers) if reply is None else reply))

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", requests

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_zipkin_by_id_and_by_service(backend):
    url, requests = backend(
        {"/api/v2/services": ["shop"], "/api/v2/traces": [x.zipkin()], f"/api/v2/trace/{TRACE}": x.zipkin()}
    )
    spans, warnings = spans_of(url, services=["sh*"], limit=1, **WINDOW)
    assert (spans, []) == spans_of(url, trace_ids=[TRACE])
    assert len(spans) == 4
    assert "limit of 1 traces cut" in warnings[0]
    query = {"serviceName": "shop", "endTs": str(x.EPOCH_MS + 9001), "lookback": "10001", "limit": "1"}
    assert requests["/api/v2/traces"][0] == query


def test_tempo_is_searched_and_each_hit_is_fetched(backend):
    url, requests = backend(
        {
            "/api/search/tag/service.name/values": {"tagValues": ["shop"]},
            "/api/search": {"traces": [{"traceID": TRACE}], "metrics": {"completedJobs": 1, "totalJobs": 3}},
            f"/api/traces/{TRACE}": x.tempo(),
        }
    )
    spans, (warning,) = spans_of(url, services=["shop"], headers={"X-Scope-OrgID": "team"}, **WINDOW)
    query, headers = requests["/api/search"]
    assert (len(spans), headers["X-Scope-OrgID"]) == (4, "team")
    assert (query["q"], query["start"]) == ('{resource.service.name="shop"}', "1749999999")
    assert "stopped its search early" in warning


@pytest.mark.parametrize(
    "reply", [{"traces": [{"traceID": 5}]}, {"data": [{}]}, {"traces": [{}], "metrics": {"totalJobs": "3"}}]
)
def test_a_strange_reply_to_a_search_of_tempo_is_an_input_error(reply, backend):
    url, _ = backend({"/api/search": reply})
    with pytest.raises(InputError, match=url):
        spans_of(url, input_format="tempo")


def test_secrets_reach_neither_another_host_nor_a_message(backend):
    other, seen_by_other = backend({"/t.json": x.otlp()})
    url, seen = backend({"/a.json": "/b.json", "/b.json": f"{other}/t.json"})
    url, secret = url.replace("//", "//me:hunter2@"), {"X-Key": "swordfish"}
    assert len(spans_of(f"{url}/a.json", headers=secret)[0]) == 4
    assert {"X-Key", "Authorization"} <= set(seen["/b.json"][1])
    assert not {"X-Key", "Authorization"} & set(seen_by_other["/t.json"][1])
    for headers in (secret, {"X-Key": "swordfish\nx"}):
        with pytest.raises(InputError, match=r"absent\.json") as error:
            spans_of(f"{url}/absent.json", headers=headers)
        assert not any(word in str(error.value) for word in ("swordfish", "hunter2", "bWU6"))


@pytest.mark.slow
def test_a_real_jaeger_gives_the_gaps_of_the_file(tmp_path):
    def stored():
        try:
            return len(spans_of(url, services=["shop"], **WINDOW)[0]) == 8
        except InputError:
            return False

    with jaeger(tmp_path) as (url, send):
        send(dumps(x.otlp()))
        send(dumps(x.otlp(trace="ab" * 16)))
        eventually(stored, "Jaeger to store both traces")
        for analysis in (otel_gap.analyze(url, trace=TRACE), otel_gap.analyze(f"{url}/trace/{TRACE}")):
            assert list(analysis.gaps[["span", "cause", "duration_ms"]].itertuples(index=False)) == x.GAPS
        assert "cut the result" in spans_of(url, limit=1, **WINDOW)[1][0]
        with pytest.raises(InputError, match="no trace cdcd"):
            spans_of(url, trace_ids=["cd" * 16])
