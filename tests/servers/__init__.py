"""Installs (into a cache) and starts the real servers that tests and benchmarks need.

This module is the machinery; each server has a module beside it. All listen on loopback.
"""

import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.support import eventually

CACHE = Path(os.environ.get("OTEL_GAP_TEST_CACHE", Path.home() / ".cache" / "otel-gap-tests"))
# The quick compiler and the serial collector halve a start-up on two cores.
QUICK_JVM = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true")
_INSTALL_SECONDS = 1800
_ports_given = set()


def missing(reason):
    """Skip for want of a server. In CI, where all must be there, fail."""
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(f"{reason} (with CI=true a missing server is a failure)", pytrace=False)
    pytest.skip(reason)


def program(name, *also_in):
    """The path of a program on PATH or in the given folders."""
    path = os.pathsep.join([os.environ.get("PATH", ""), *map(str, also_in)])
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


@contextmanager
def _time_to_install():
    """A first build can take longer than a whole test may, so it does not count against the timeout."""
    left, _ = signal.getitimer(signal.ITIMER_REAL)  # pytest-timeout's
    if left:
        signal.setitimer(signal.ITIMER_REAL, _INSTALL_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, left)


@contextmanager
def exclusively(name):
    """Waits until no other thread or process is in a block of this name."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def installed(name, install):
    """The cache's folder `name`, which `install(folder)` fills the first time."""
    folder, done = CACHE / name, CACHE / f"{name}.done"
    with _time_to_install(), exclusively(name):
        if not (done.exists() and folder.exists()):
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            done.touch()
    return folder


def install_step(*command, **options):
    """Run one command of an installation; its failure means that the server is missing."""
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if result.returncode:
        missing(f"{command[0]} failed: {(result.stdout + result.stderr)[-2000:]}")
    return result.stdout


def free_port():
    """A port that is free now, and that this process has not handed out before."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def post(url, document):
    """Send JSON to a server on loopback."""
    request = Request(url, json.dumps(document).encode(), {"Content-Type": "application/json"})
    build_opener(ProxyHandler({})).open(request, timeout=60).close()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, ready, timeout=180, **options):
    """A process, once `ready()` is true. It and its children are killed on the way out."""
    with Path(log).open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )

    def is_up():
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{Path(log).read_text(errors='replace')[-3000:]}")
        return ready()

    try:
        eventually(is_up, f"{command[0]} to start (see {log})", timeout, interval=0.1)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
