"""One service of the shop: Flask and requests under their stock instrumentations, with faults to switch on.

python -m benchmarks.faults.service NAME LISTENING_FD ADDRESSES_AS_JSON
"""

import json
import logging
import os
import sys
import threading
import time

import flask
import requests
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.instrumentation.flask import FlaskInstrumentor
from opentelemetry.instrumentation.requests import RequestsInstrumentor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from werkzeug.serving import make_server

from benchmarks.faults.topology import CALLS


def spin(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Faults:
    """`cpu` is more work in each request, `hog` a thread that takes the interpreter's time, and `lock` a
    thread that keeps a lock which each request needs."""

    def __init__(self):
        self.lock = threading.Lock()
        self.kind, self.seconds = None, 0
        threading.Thread(target=self._disturb, daemon=True).start()

    def _disturb(self):
        while True:
            kind, seconds = self.kind, self.seconds
            if kind == "hog":
                sys.setswitchinterval(seconds)
                while self.kind == "hog":
                    spin(0.01)
                sys.setswitchinterval(0.005)
            elif kind == "lock":
                with self.lock:
                    time.sleep(seconds)
            time.sleep(0.02)


def make_app(name, addresses):
    spans, faults, app = InMemorySpanExporter(), Faults(), flask.Flask(name)
    provider = TracerProvider(resource=Resource({"service.name": name}))
    provider.add_span_processor(SimpleSpanProcessor(spans))
    tracer = provider.get_tracer("shop")
    FlaskInstrumentor().instrument_app(app, tracer_provider=provider, excluded_urls="/control/")
    RequestsInstrumentor().instrument(tracer_provider=provider)
    session = requests.Session()
    session.trust_env = False

    def handle():
        with faults.lock:
            spin(0.0005)
        with tracer.start_as_current_span("load"):
            time.sleep(0.002)
            spin(faults.seconds if faults.kind == "cpu" else 0)
        for callee, route in CALLS[name, flask.request.path]:
            session.get(addresses[callee] + route, timeout=60).raise_for_status()
        return "ok"

    for service, route in CALLS:
        if service == name:
            app.add_url_rule(route, route, handle)

    @app.post("/control/fault")
    def set_fault():
        faults.seconds, faults.kind = flask.request.json["seconds"], flask.request.json["kind"]
        return "ok"

    @app.post("/control/spans")
    def take_spans():
        finished = spans.get_finished_spans()
        spans.clear()
        return encode_spans(finished).SerializeToString()

    return app


def main():
    name, listener, addresses = sys.argv[1:]
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = make_app(name, json.loads(addresses))
    server = make_server("127.0.0.1", 0, app, threaded=True, fd=int(listener))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()  # ends with the process that started it
    os._exit(0)


if __name__ == "__main__":
    main()
