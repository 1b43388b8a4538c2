"""Gets programs from conda-forge, Maven Central and Go's module proxy, each through its own client."""

import json
import os
import re
import shutil
import subprocess
import sys

from tests.servers import exclusively, install_step, installed, program

_GO_NEEDED = (1, 26, 7)  # by the Collector's modules
# Without optimisation and debug data, compiling takes far less. The same flags let builds share a cache.
_GO_FLAGS = ("-buildvcs=false", "-trimpath", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w")
_MAVEN_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"
_INSTALL_MICROMAMBA = """
import asyncio, sys, rattler
records = asyncio.run(rattler.solve(["conda-forge"], ["micromamba"]))
asyncio.run(rattler.install(records, target_prefix=sys.argv[1], show_progress=False))
"""


def _micromamba():
    """The one on PATH, or conda-forge's. Debian has none, so conda's library from PyPI fetches it."""

    def install(folder):
        install_step(sys.executable, "-m", "pip", "install", "--target", folder / "client", "py-rattler")
        environment = {**os.environ, "PYTHONPATH": str(folder / "client")}
        install_step(sys.executable, "-c", _INSTALL_MICROMAMBA, folder / "env", env=environment)

    return shutil.which("micromamba") or installed("micromamba", install) / "env" / "bin" / "micromamba"


def conda_package(name, version):
    """The folder of an environment that holds this package of conda-forge."""

    def install(folder):
        create = (_micromamba(), "create", "--yes", "--override-channels", "--channel", "conda-forge")
        with exclusively("micromamba-cache"):
            install_step(*create, "--prefix", folder / "env", f"{name}={version}")

    return installed(f"{name}-{version}", install) / "env"


def maven(goal, *options, folder):
    """Run a goal of Maven's dependency plugin."""
    command = (program("mvn"), "--batch-mode", "--quiet", f"{_MAVEN_PLUGIN}:{goal}", *options)
    with exclusively("maven-cache"):
        install_step(*command, cwd=folder, env={"MAVEN_OPTS": "-XX:TieredStopAtLevel=1", **os.environ})


def maven_jar(name, artifact):
    """The path of one jar, given as `group:artifact:version[:jar:classifier]`."""

    def install(folder):
        maven("copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}", folder=folder)

    (jar,) = installed(f"{name}-{artifact.split(':')[2]}", install).glob("*.jar")
    return jar


def _go_toolchain():
    """The machine's Go if it is new enough, or else conda-forge's, and the environment to run it in."""
    environment = {**os.environ, "CGO_ENABLED": "0", "GOWORK": "off", "GOGC": "300"}
    if own := shutil.which("go") or shutil.which("/usr/local/go/bin/go"):
        found = re.search(
            r"go([\d.]+)", subprocess.run([own, "version"], capture_output=True, text=True).stdout
        )
        if found and tuple(map(int, found[1].split("."))) >= _GO_NEEDED:
            return own, environment
    environment.pop("GOROOT", None)
    # With `auto` it fetches the patch release that a module asks for.
    return conda_package("go-nocgo", "1.26") / "bin" / "go", environment | {"GOTOOLCHAIN": "auto"}


def go(*arguments, folder):
    """Run a Go command that downloads. Go fetches as many modules at once as it thinks there are cores."""
    path, environment = _go_toolchain()
    return install_step(path, *arguments, cwd=folder, env=environment | {"GOMAXPROCS": "32"})


def go_build(package, output, *options, module):
    """Compile a program of the module in the folder `module`, or of one that it requires."""
    go("list", "-deps", *options, package, folder=module)
    path, environment = _go_toolchain()
    with exclusively("go-cache"):  # two at once would each compile what they have in common
        install_step(path, "build", *_GO_FLAGS, *options, "-o", output, package, cwd=module, env=environment)
    return output


def go_download(module, folder):
    """The read-only folder of a module, given as `path@version`."""
    return json.loads(go("mod", "download", "-json", module, folder=folder))["Dir"]
