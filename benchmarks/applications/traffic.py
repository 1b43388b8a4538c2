"""Sends each case's request, with the requests that it competes with and a steady load of fast ones."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

LOAD_CLIENTS = 2
_THINK_SECONDS = 0.1
_BEHIND_SECONDS = 0.2
_DURING_SECONDS = 0.1
_PROXY_SECONDS = 0.5


@dataclass(frozen=True)
class Request:
    trace_id: str
    duration_ms: float


def get(port, path, headers=()):
    trace_id, start = secrets.token_hex(16), time.monotonic()
    headers = {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01", **dict(headers)}
    with closing(HTTPConnection("127.0.0.1", port, timeout=180)) as connection:
        connection.request("GET", f"/{path}", headers=headers)
        reply = connection.getresponse()
        reply.read()
    if reply.status != 200:
        raise RuntimeError(f"/{path} answered {reply.status}; with --keep, the application's log says why")
    return Request(trace_id, (time.monotonic() - start) * 1000)


def send(port, cases):
    """The request of each case, sent one case at a time."""
    get(port, "fast")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(get, [port] * 8, ["warm-up"] * 4 + ["fast"] * 4))
    with steady_load(port):
        return {case: send_case(port, case) for case in cases}


def send_case(port, case):
    if case.setup:
        get(port, case.setup)
    headers = {}
    if case.proxy_header:
        now = time.time()
        arrival = case.proxy_header.format(seconds=now, milliseconds=now * 1e3, microseconds=now * 1e6)
        headers["X-Request-Start"] = arrival
        time.sleep(_PROXY_SECONDS)
    with ThreadPoolExecutor(8) as pool:
        others = [pool.submit(get, port, path) for path in case.behind]
        time.sleep(_BEHIND_SECONDS if case.behind else 0.05)
        request = pool.submit(get, port, case.path or case.name, headers)
        time.sleep(_DURING_SECONDS)
        others += [pool.submit(get, port, path) for path in case.during]
        for other in others:
            other.result()
        return request.result()


@contextmanager
def steady_load(port):
    done = threading.Event()

    def browse():
        while not done.wait(_THINK_SECONDS):
            get(port, "fast")

    with ThreadPoolExecutor(LOAD_CLIENTS) as pool:
        clients = [pool.submit(browse) for _ in range(LOAD_CLIENTS)]
        try:
            yield
        finally:
            done.set()
        for client in clients:
            client.result()
