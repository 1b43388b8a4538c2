"""A real Jaeger, built from its Go module, with its storage in memory."""

import json
import os
from contextlib import contextmanager
from urllib.request import Request, urlopen

from tests.servers import free_port, install_step, installed, listening, program, running

VERSION = "v1.75.0"


def _build(folder):
    go = program("go", "/usr/local/go/bin")
    module = f"github.com/jaegertracing/jaeger@{VERSION}"
    source = json.loads(install_step(go, "mod", "download", "-json", module, cwd=folder))["Dir"]
    # `go install` refuses a module that has a replace directive.
    environment = {**os.environ, "CGO_ENABLED": "0"}
    install_step(go, "build", "-o", folder / "all-in-one", "./cmd/all-in-one", cwd=source, env=environment)


@contextmanager
def jaeger(folder):
    """Its URL, and a function that sends it one OTLP JSON request."""
    binary = installed(f"jaeger-{VERSION}", _build) / "all-in-one"
    listeners = (
        "query.http-server",
        "collector.otlp.http",
        "admin.http",
        "query.grpc-server",
        "collector.grpc-server",
        "collector.http-server",
        "collector.otlp.grpc",
    )
    ports = set()
    while len(ports) < len(listeners):
        ports.add(free_port())
    query, otlp, *_ = ports = list(ports)
    flags = [f"--{name}.host-port=127.0.0.1:{port}" for name, port in zip(listeners, ports, strict=True)]

    def send(body):
        headers = {"Content-Type": "application/json"}
        urlopen(Request(f"http://127.0.0.1:{otlp}/v1/traces", body, headers), timeout=30).close()

    # Its traces of itself go to its own port, and none is sampled.
    environment = {
        **os.environ,
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{ports[-1]}",
    }
    with running(
        [binary, *flags], folder / "jaeger.log", lambda: listening(query) and listening(otlp), env=environment
    ):
        yield f"http://127.0.0.1:{query}", send
