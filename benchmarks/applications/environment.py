"""The cached side environment that the applications run in."""

import hashlib
import os
import sys
from pathlib import Path

from tests.servers import install_step, installed, program
from tests.servers.pythons import environment_with
from tests.support import ROOT

HERE = Path(__file__).parent
SERVICES = HERE / "services"


def programs():
    """The `bin` folder of an environment with the pinned frameworks and instrumentations."""
    lines = (HERE / "requirements.txt").read_text().splitlines()
    return environment_with(*(line for line in lines if line and not line.startswith("#")))


def variables():
    """Environment variables that add this checkout's agent. Proxies and OTEL_ settings are not inherited."""
    return {
        "PATH": os.pathsep.join([str(programs()), os.defpath]),
        # The checkout comes first, so the installed copy only supplies the entry points.
        "PYTHONPATH": os.pathsep.join(map(str, [SERVICES, ROOT, _entry_points()])),
        "LD_PRELOAD": str(resolver()),
    }


def _entry_points():
    def install(folder):
        install_step(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "-t", folder, ROOT)

    lines = [line for line in (ROOT / "pyproject.toml").read_text().splitlines() if '"otel_gap.' in line]
    return installed(f"entry-points-{_digest(repr(lines))}", install)


def resolver():
    source = HERE / "resolver.c"

    def install(folder):
        install_step(program("cc"), "-shared", "-fPIC", "-o", folder / "resolver.so", source, "-ldl")

    return installed(f"resolver-{_digest(source.read_text())}", install) / "resolver.so"


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]
