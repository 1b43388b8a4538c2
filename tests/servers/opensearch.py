"""One OpenSearch node, from conda-forge."""

import os
import shutil
import urllib.request
from contextlib import contextmanager, suppress

from tests.servers import free_port, running
from tests.servers.registries import conda_package
from tests.servers.sql import server_folder

VERSION = "3.5.0"
_MODULES = ("transport-netty4", "reindex")  # it starts in half the time without the others
_JVM = """\
-Xms512m
-Xmx512m
-XX:+UseSerialGC
-XX:TieredStopAtLevel=1
-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}
-javaagent:agent/opensearch-agent.jar
"""


def opensearch_environment():
    return conda_package("opensearch", VERSION)


def _link(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _lay_out(folder):
    """OpenSearch refuses root, and no other user can read a cache in root's home."""
    env = opensearch_environment()
    shutil.copytree(env / "lib", folder / "lib", symlinks=True, copy_function=_link)
    source, home = env / "libexec" / "opensearch", folder / "home"
    for part in ("agent", "bin", "lib", *(f"modules/{name}" for name in _MODULES)):
        shutil.copytree(source / part, home / part, copy_function=_link)
    shutil.copytree(source / "config", home / "config")
    (home / "config" / "jvm.options").write_text(_JVM)
    for part in ("config", "data", "logs", "plugins", "extensions", "tmp"):
        (home / part).mkdir(exist_ok=True)
        os.chown(home / part, folder.stat().st_uid, -1)
    return home


@contextmanager
def opensearch():
    """The URL of a node that runs for the length of the block."""
    with server_folder("opensearch") as (folder, options):
        home = _lay_out(folder)
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        settings = {
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "discovery.type": "single-node",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        command = [home / "bin" / "opensearch", *(f"-E{name}={value}" for name, value in settings.items())]
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": str(folder / "lib" / "jvm"),
            "OPENSEARCH_TMPDIR": str(home / "tmp"),
        }
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def is_ready():
            with suppress(OSError), direct.open(f"{url}/_cluster/health?wait_for_status=green", timeout=5):
                return True

        with running(command, folder / "server.log", is_ready, env=environment, **options):
            yield url
