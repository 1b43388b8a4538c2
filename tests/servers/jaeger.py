"""Real Jaegers, with their storage in memory: version 2, built from its Go module, and conda-forge's 1.31."""

import json
import re
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import yaml

from tests.servers import free_port, install_step, installed, listening, post, running
from tests.servers.registries import conda_package, go_build, go_download
from tests.support import ROOT

MODULE_VERSION = "v1.75.0"  # its cmd/jaeger is Jaeger 2.12
# Each of these has a line that imports it and a line that registers it.
_UNUSED = re.compile(
    r"^.*(kafka|prometheus|spanmetrics|sampling|filterp|attributesp|jaegerreceiver|zipkin|sigv4|healthcheck"
    r"|remotestorage|storagecleaner|mappings).*\n",
    re.MULTILINE,
)


def _build(folder):
    """Compiles cmd/jaeger without the databases and the pipeline's components that no test uses."""
    original = go_download(f"github.com/jaegertracing/jaeger@{MODULE_VERSION}", folder)
    source = shutil.copytree(original, folder / "source")
    install_step("chmod", "-R", "u+w", source)
    command = source / "cmd" / "jaeger"
    for path in (command / "main.go", command / "internal" / "components.go"):
        path.write_text(_UNUSED.sub("", path.read_text()))
    storage = command / "internal" / "extension" / "jaegerstorage"
    shutil.rmtree(storage)
    storage.mkdir()
    shutil.copy(Path(__file__).with_name("jaeger_storage.go"), storage)
    go_build("./cmd/jaeger", folder / "jaeger", module=source)
    shutil.rmtree(source)


def jaeger_2_program():
    return installed(f"jaeger-2-small-{MODULE_VERSION}", _build) / "jaeger"


def jaeger_1_program():
    return conda_package("jaeger-all-in-one", "1.31.0") / "bin" / "jaeger-all-in-one"


@contextmanager
def jaeger_2(folder):
    """Its URL, and a function that sends it one OTLP request as JSON."""
    query, query_grpc, otlp = (free_port() for _ in range(3))
    config = yaml.safe_load((ROOT / "collectors" / "jaeger.yml").read_text())
    config["extensions"]["jaeger_storage"] = {}  # this build has only the store in memory
    (folder / "jaeger.yaml").write_text(json.dumps(config))
    # Its traces of itself would go to its own port, and none is sampled.
    environment = {
        "JAEGER_OTLP_LISTEN": f"127.0.0.1:{otlp}",
        "JAEGER_HTTP_LISTEN": f"127.0.0.1:{query}",
        "JAEGER_GRPC_LISTEN": f"127.0.0.1:{query_grpc}",
        "OTEL_TRACES_SAMPLER": "always_off",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{query_grpc}",
    }
    command = [jaeger_2_program(), "--config", folder / "jaeger.yaml"]
    with running(
        command, folder / "jaeger.log", lambda: listening(query) and listening(otlp), env=environment
    ):
        yield f"http://127.0.0.1:{query}", partial(post, f"http://127.0.0.1:{otlp}/v1/traces")


@contextmanager
def jaeger_1(folder):
    """Its URL, and a function that sends it a list of Zipkin spans, since it knows no OTLP."""
    listeners = (
        "query.http-server.host-port",
        "query.grpc-server.host-port",
        "admin.http.host-port",
        "collector.grpc-server.host-port",
        "collector.http-server.host-port",
        "collector.zipkin.host-port",
        "http-server.host-port",
        "processor.jaeger-binary.server-host-port",
        "processor.jaeger-compact.server-host-port",
        "processor.zipkin-compact.server-host-port",
    )
    ports = {name: free_port() for name in listeners}
    query, zipkin = ports["query.http-server.host-port"], ports["collector.zipkin.host-port"]
    command = [jaeger_1_program(), *(f"--{name}=127.0.0.1:{port}" for name, port in ports.items())]
    environment = {
        "JAEGER_DISABLED": "true",  # its traces of itself
        "JAEGER_AGENT_HOST": "127.0.0.1",
        "JAEGER_AGENT_PORT": str(ports["processor.jaeger-compact.server-host-port"]),
    }
    with running(
        command, folder / "jaeger.log", lambda: listening(query) and listening(zipkin), env=environment
    ):
        yield f"http://127.0.0.1:{query}", partial(post, f"http://127.0.0.1:{zipkin}/api/v2/spans")
