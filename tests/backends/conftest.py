import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from otel_gap.sources.backends import http
from tests.backends.support import Reply, Request
from tests.sources.exports import dumps


@pytest.fixture
def backend(monkeypatch):
    """Starts a server of canned replies, and gives its URL and the list of its requests.

    `replies` maps a path to a document, a `Reply`, or a function of the query that returns either.
    """
    monkeypatch.setattr(http, "RETRY", http.RETRY.new(backoff_factor=0, backoff_jitter=0))
    servers = []

    def start(replies):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                requests.append(Request(url.path, dict(parse_qsl(url.query)), self.headers))
                reply = replies.get(url.path, Reply(404, dict(self.headers)))
                reply = reply(dict(parse_qsl(url.query))) if callable(reply) else reply
                status, body, headers = reply if isinstance(reply, Reply) else Reply(200, reply)
                body = body.encode() if isinstance(body, str) else dumps(body)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(gzip.compress(body) if "Content-Encoding" in headers else body)

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False))
        servers[-1].request_queue_size = 64
        servers[-1].server_bind()
        servers[-1].server_activate()
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return f"http://127.0.0.1:{servers[-1].server_port}", requests

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
