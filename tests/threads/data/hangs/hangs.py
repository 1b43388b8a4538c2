"""Hangs after public bug reports, and healthy services that look like them. Its argument names a function."""

import faulthandler
import gc
import logging
import logging.config
import logging.handlers
import os
import queue
import signal
import socket
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

CACHE_LOCK = threading.Lock()
both = threading.Barrier(2)


def start(job):
    threading.Thread(target=job, name=job.__name__).start()


def requests(count, job):
    pool = ThreadPoolExecutor(count, "web")
    for _ in range(count):
        pool.submit(job)


def logged(handler):
    log = logging.Logger("shop")
    log.addHandler(handler)
    return log


def logging_and_repr():
    class Account:
        def __str__(self):
            both.wait()
            with CACHE_LOCK:
                return "account"

    def report():
        log.error("%s", Account())

    def deposit():
        with CACHE_LOCK:
            both.wait()
            log.error("paid")

    log = logged(logging.StreamHandler())
    start(report)
    start(deposit)


def two_handlers():
    class Forward(logging.Handler):
        def emit(self, record):
            both.wait()
            self.other.error("sent")

    def audit():
        second.other.error("audit")

    def ship():
        first.other.error("ship")

    first, second = Forward(), Forward()
    first.other, second.other = logged(second), logged(first)
    start(audit)
    start(ship)


def slow_handler():
    class Shipper(logging.Handler):
        def emit(self, record):
            socket.create_connection(server.getsockname()).makefile().readline()

    server = socket.create_server(("127.0.0.1", 0))
    log = logged(Shipper())
    requests(5, lambda: log.error("paid"))


def handler_awaits_logging_thread():
    class Shipper(logging.Handler):
        def emit(self, record):
            sender.submit(log.error, "connecting").result()

    def serve():
        log.error("paid")

    sender = ThreadPoolExecutor(1, "sender")
    log = logged(Shipper())
    start(serve)


def queue_in_finalizer():
    class Collecting(queue.Queue):
        def _put(self, item):
            gc.collect()

    class Connection:
        def __del__(self):
            returned.put("connection")

    def serve():
        connection = Connection()
        connection.cycle = connection
        del connection
        returned.put("reply")

    gc.disable()
    returned = Collecting()
    start(serve)


def queue_in_signal_handler():
    class Signalled(queue.Queue):
        def _put(self, item):
            os.kill(os.getpid(), signal.SIGTERM)

    log = logged(logging.handlers.QueueHandler(Signalled()))
    signal.signal(signal.SIGTERM, lambda *_: log.error("stopping"))
    log.error("paid")


def event_in_signal_handler():
    class Signalled(list):
        def append(self, waiter):
            os.kill(os.getpid(), signal.SIGTERM)

    stop = threading.Event()
    stop._cond._waiters = Signalled()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    stop.wait()


def lock_in_weakref_callback():
    class Registry:
        def __init__(self):
            self._lock = threading.Lock()
            self.entries = [threading.Event()]
            weakref.finalize(self.entries[0], self.forget)

        def forget(self):
            with self._lock:
                pass

        def clear(self):
            with self._lock:
                self.entries.clear()

    start(Registry().clear)


def acquire_in_signal_handler():
    def on_term(*_):
        CACHE_LOCK.acquire()

    signal.signal(signal.SIGTERM, on_term)
    CACHE_LOCK.acquire()
    try:
        os.kill(os.getpid(), signal.SIGTERM)
    finally:
        CACHE_LOCK.release()


def urllib3_leak():
    import urllib3

    pool = urllib3.HTTPConnectionPool("127.0.0.1", maxsize=1, block=True)
    pool._get_conn()
    requests(4, lambda: pool.request("GET", "/"))


def dbutils_leak():
    import sqlite3

    from dbutils.pooled_db import PooledDB

    pool = PooledDB(sqlite3, maxconnections=1, blocking=True, database=":memory:")
    pool.leaked = pool.connection()
    requests(4, lambda: pool.connection())


def silent_socket():
    import http.client

    def fetch():
        connection = http.client.HTTPConnection(*server.getsockname())
        connection.request("GET", "/")
        connection.getresponse()

    server = socket.create_server(("127.0.0.1", 0))
    requests(5, fetch)


def silent_raw_socket():
    def fetch():
        connection = socket.create_connection(server.getsockname())
        connection.recv(1)

    server = socket.create_server(("127.0.0.1", 0))
    requests(5, fetch)


def silent_redis():
    import redis

    server = socket.create_server(("127.0.0.1", 0))
    requests(5, lambda: redis.Redis(*server.getsockname(), socket_timeout=None).get("cart"))


def kafka_metadata():
    import kafka

    server = socket.create_server(("127.0.0.1", 0))
    producer = kafka.KafkaProducer(
        bootstrap_servers="{}:{}".format(*server.getsockname()), api_version=(2, 8)
    )
    requests(4, lambda: producer.send("orders", b"1"))
    time.sleep(600)


def idle_service():
    import http.server

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler)
    start(server.serve_forever)
    clients = [socket.create_connection(server.server_address) for _ in range(4)]
    jobs, stop = queue.Queue(), threading.Event()
    for _ in clients:
        start(jobs.get)
        start(stop.wait)
    time.sleep(600)


def busy_logging():
    def serve():
        while True:
            log.error("paid")
            time.sleep(0.001)

    log = logged(logging.FileHandler(os.devnull))
    requests(6, serve)


if __name__ == "__main__":
    faulthandler.register(signal.SIGUSR1)
    print("ready", flush=True)
    globals()[sys.argv[1]]()
    time.sleep(600)
