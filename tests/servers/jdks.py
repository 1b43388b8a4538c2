"""A JDK of a given release: the machine's if it is that one, or else conda-forge's."""

import re
import shutil
from pathlib import Path

from tests.servers.registries import conda_package


def jdk(release):
    """The `bin` folder of a JDK such as 25, with `java`, `javac`, `jcmd`, `jfr` and `jstack`."""
    if own := shutil.which("javac"):
        home = Path(own).resolve().parents[1]
        described = home / "release"
        if described.exists() and re.search(rf'^JAVA_VERSION="{release}\b', described.read_text(), re.M):
            return home / "bin"
    return conda_package("openjdk", release) / "lib" / "jvm" / "bin"
