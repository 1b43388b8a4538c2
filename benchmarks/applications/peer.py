"""The other companies' services that the applications call: untraced, and slow in the way that is asked."""

import json
import socket
import ssl
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qsl, urlsplit

from tests.servers import install_step, program

DELAY = 0.5
_CATALOG = json.dumps([{"id": n, "price": n / 7, "name": "Desk"} for n in range(1000)])[1:-1].encode()


class _Server(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a client may close with a reset
            super().handle_error(request, client_address)


class _Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(float(query.get("delay", 0)))
        match url.path:
            case "/flaky":
                self.server.attempts[query["key"]] += 1
                self._reply(b"{}", 503 if self.server.attempts[query["key"]] <= 2 else 200)
            case "/catalog":
                self._reply(b"[" + b",".join([_CATALOG] * 400) + b"]")
            case "/overloaded-port":
                self._reply(b"%d" % _overloaded_port(self.server))
            case "/tokens":
                self._head(200, 6 * 50)
                for _ in range(50):
                    self.wfile.write(b"token\n")
                    time.sleep(0.02)
            case _:
                self._reply(b"{}")

    do_POST = do_GET

    def log_message(self, *_):
        pass

    def _reply(self, body, status=200):
        self._head(status, len(body))
        self.wfile.write(body)

    def _head(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Content-Type", "application/json")
        self.end_headers()


class _SlowHandshake(_Api):
    def setup(self):
        time.sleep(DELAY)
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()


class _SlowMail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.lower() == b"data\r\n":
                self.wfile.write(b"354 go on\r\n")
                while self.rfile.readline() not in (b".\r\n", b""):
                    pass
                time.sleep(DELAY)
            self.wfile.write(b"221 bye\r\n" if line.lower() == b"quit\r\n" else b"250 ok\r\n")


def _overloaded_port(server):
    """A port whose accept queue is full for now, so that a client connects on its second SYN, after 1 s."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=0)
    listener.settimeout(10)
    filler = socket.create_connection(listener.getsockname())

    def serve():
        with listener, filler, suppress(OSError):
            time.sleep(0.8)
            listener.accept()[0].close()
            connection, address = listener.accept()
            with connection:
                _Api(connection, address, server)

    threading.Thread(target=serve, daemon=True).start()
    return listener.getsockname()[1]


@contextmanager
def peers(folder):
    """Runs the peers on loopback, and gives the environment variables that tell an application of them."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    install_step(
        *(program("openssl"), "req", "-x509", "-nodes", "-keyout", key, "-out", certificate),
        *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
        *("-subj", "/CN=peer", "-addext", "subjectAltName=IP:127.0.0.1"),
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    variables = {"PEER_CERTIFICATE": str(certificate)}
    with ExitStack() as stack:
        for name, handler in {"PEER_PORT": _Api, "TLS_PORT": _SlowHandshake, "MAIL_PORT": _SlowMail}.items():
            server = stack.enter_context(_Server(("127.0.0.1", 0), handler))
            server.tls, server.attempts = tls, Counter()
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            stack.callback(server.shutdown)
            variables[name] = str(server.server_address[1])
        yield variables
