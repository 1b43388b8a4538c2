"""The OpenTelemetry Collector, built from collectors/manifest.yaml."""

import hashlib
import re
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from subprocess import Popen

import yaml

from tests.servers import free_port, install_step, installed, listening, running
from tests.servers.registries import go_build, go_download
from tests.support import ROOT

SETUPS = ROOT / "collectors"
MANIFEST = SETUPS / "manifest.yaml"


def _name(prefix):
    modules = "".join(re.findall(r"gomod: (.*)", MANIFEST.read_text()))
    return f"{prefix}-{hashlib.sha256(modules.encode()).hexdigest()[:8]}"


def _generate(folder):
    """Writes the Collector's Go module."""
    builder = re.search(r"go run (\S+)", MANIFEST.read_text())[1]
    program = go_build(".", folder / "builder", module=go_download(builder, folder))
    # With `true` for Go it skips `go mod tidy`, which downloads what every dependency's tests need.
    manifest = yaml.safe_load(MANIFEST.read_text())
    manifest["dist"]["go"] = "true"
    (folder / "manifest.yaml").write_text(yaml.safe_dump(manifest))
    install_step(
        program, "--config=manifest.yaml", "--skip-strict-versioning", "--skip-compilation", cwd=folder
    )


def built_with_collector(name, package, *options):
    """A program that is compiled in the Collector's module, so that both share their dependencies."""

    def build(folder):
        module = shutil.copytree(installed(_name("collector-source"), _generate) / "build", folder / "module")
        go_build(package, folder / name, "-mod=mod", *options, module=module)

    return installed(_name(name), build) / name


def otelcol():
    return built_with_collector("otelcol", ".")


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
    names = ("OTLP_GRPC_LISTEN", "OTLP_HTTP_LISTEN")
    variables = {name: f"127.0.0.1:{free_port()}" for name in names} | variables
    grpc, http = (int(variables[name].rpartition(":")[2]) for name in names)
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
