"""The OpenTelemetry Collector, built from collectors/manifest.yaml."""

import hashlib
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from tests.servers import free_port, install_step, installed, listening, program, running
from tests.support import ROOT

SETUPS = ROOT / "collectors"
MANIFEST = SETUPS / "manifest.yaml"


def _build(folder):
    go = program("go", "/usr/local/go/bin")
    builder = re.search(r"go run (\S+)", MANIFEST.read_text()).group(1)
    environment = {**os.environ, "CGO_ENABLED": "0", "PATH": f"{Path(go).parent}:{os.environ['PATH']}"}
    install_step(go, "run", builder, "--config", MANIFEST, cwd=folder, env=environment)
    (folder / "build" / "otelcol").rename(folder / "otelcol")
    shutil.rmtree(folder / "build")


def otelcol():
    modules = "".join(re.findall(r"gomod: (.*)", MANIFEST.read_text()))
    return installed(f"collector-{hashlib.sha256(modules.encode()).hexdigest()[:8]}", _build) / "otelcol"


@dataclass
class Collector:
    process: Popen
    grpc: str  # host:port
    http: str  # URL

    def stop(self):
        """Let it flush and close its files."""
        self.process.terminate()
        self.process.wait(60)


@contextmanager
def collector(setups, folder, *flags, **variables):
    """A Collector that runs these files of collectors/, merged, with `folder` as its working directory.

    `variables` must give every address that the files have besides the OTLP receiver's.
    """
    grpc, http = free_port(), free_port()
    variables = {
        "OTLP_GRPC_LISTEN": f"127.0.0.1:{grpc}",
        "OTLP_HTTP_LISTEN": f"127.0.0.1:{http}",
        **variables,
    }
    paths = [SETUPS / name for name in setups]
    for path in paths:
        addresses = set(re.findall(r"\$\{env:(\w+):-[^}]*127\.0\.0\.1", path.read_text()))
        assert addresses <= set(variables), f"{path.name} would use a default address"
    command = [
        otelcol(),
        *(f"--config={path}" for path in paths),
        "--set=service.telemetry.metrics.level=none",
        *flags,
    ]
    with running(
        command,
        folder / f"collector-{http}.log",
        lambda: listening(grpc) and listening(http),
        cwd=folder,
        env={name: str(value) for name, value in variables.items()},
    ) as process:
        yield Collector(process, f"127.0.0.1:{grpc}", f"http://127.0.0.1:{http}")
