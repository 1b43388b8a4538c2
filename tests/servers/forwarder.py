"""A TCP proxy whose target can be changed, like a DNS name or a virtual address in a failover."""

import socket
import threading
from contextlib import suppress


class Forwarder:
    """Listens on `port` for the length of a `with` block. Open connections keep their old target."""

    def __init__(self, target_port):
        self.target_port = target_port

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        _start(self._accept)
        return self

    def __exit__(self, *_):
        with self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                _start(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self.target_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = _start(_copy, client, server)
            _copy(server, client)
            requests.join()


def _start(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name="forwarder", daemon=True)
    thread.start()
    return thread


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
