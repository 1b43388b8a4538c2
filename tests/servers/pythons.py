"""Side environments: other versions of a package, and other versions of Python."""

import hashlib
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tests.servers import install_step, installed
from tests.servers.registries import conda_package
from tests.support import ROOT

_AGENT_NEEDS = (
    "opentelemetry-distro",
    "opentelemetry-exporter-otlp-proto-http",
    "opentelemetry-instrumentation-kafka-python",
    "opentelemetry-sdk",
    "wrapt",
)


def with_packages(*requirements):
    """Environment variables under which this Python sees these versions instead of its own."""

    def install(folder):
        install_step(sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, *requirements)

    folder = installed(_cache_name("packages", requirements), install)
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


def environment_with(*requirements):
    """The `bin` folder of an environment that has these packages, and nothing of ours."""

    def install(folder):
        install_step(sys.executable, "-m", "venv", "--without-pip", folder)
        pip = (sys.executable, "-m", "pip", "--python", folder / "bin" / "python")
        install_step(*pip, "install", "--no-compile", *requirements)

    return installed(_cache_name("environment", (sys.version, *requirements)), install) / "bin"


def python_with(release, *requirements):
    """The path of a Python such as "3.13" that has these packages and this checkout's agent."""
    wanted = (*(f"{name}=={version(name)}" for name in _AGENT_NEEDS), *requirements)

    def install(folder):
        install_step(interpreter(release), "-m", "venv", folder)
        pip = (folder / "bin" / "python", "-m", "pip", "install")
        install_step(*pip, *wanted)
        install_step(*pip, "--no-deps", "--editable", ROOT)

    # The entry points are copied at install time, so a change to them needs a new environment.
    entry_points = [
        line for line in (ROOT / "pyproject.toml").read_text().splitlines() if '"otel_gap.' in line
    ]
    name = _cache_name(f"python-{release}", (*wanted, str(ROOT), *entry_points))
    return installed(name, install) / "bin" / "python"


def _cache_name(prefix, parts):
    return f"{prefix}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:12]}"


def interpreter(release):
    """The path of a Python such as "3.13": the machine's, or else conda-forge's."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for path in (shutil.which(f"python{release}"), *pyenv.glob(f"versions/{release}.*/bin/python")):
        # A pyenv shim is on PATH even when its version is not selected.
        if path and subprocess.run([path, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return path
    return conda_package("python", release) / "bin" / "python"
