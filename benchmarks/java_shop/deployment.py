"""Builds the service, and runs it under the OpenTelemetry Java agent with Kafka, PostgreSQL and its peers."""

import hashlib
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psycopg

from benchmarks.applications.deployments import TABLES
from benchmarks.applications.peer import peers
from tests.servers import free_port, install_step, installed, running
from tests.servers.java_agent import java_agent
from tests.servers.jdks import jdk
from tests.servers.kafka import shared_kafka
from tests.servers.postgres import postgres
from tests.servers.registries import maven

SERVICE = Path(__file__).parent / "service"
SOURCES = sorted(SERVICE.glob("src/**/*.java"))
_TOPICS = ("shop-views", "shop-orders", "shop-refunds")
_TELEMETRY = {
    "OTEL_SERVICE_NAME": "shop",
    "OTEL_TRACES_EXPORTER": "experimental-otlp/stdout",
    "OTEL_METRICS_EXPORTER": "none",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_BSP_SCHEDULE_DELAY": "500",
}


@dataclass(frozen=True)
class Service:
    """The running service."""

    port: int
    pid: int
    programs: Path

    def tool(self, name, *arguments):
        """What a tool of its JDK, such as `jcmd`, prints for it."""
        command = [self.programs / name, str(self.pid), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def libraries():
    """The folder of the service's jars."""

    def install(folder):
        shutil.copy(SERVICE / "pom.xml", folder)
        maven("copy-dependencies", "-DoutputDirectory=libs", "-DincludeScope=runtime", folder=folder)

    return installed(f"spring-shop-{_digest(SERVICE / 'pom.xml')}", install) / "libs"


def _class_path():
    jars = libraries() / "*"

    def install(folder):
        install_step(jdk(17) / "javac", "-parameters", "-cp", jars, "-d", folder, *SOURCES)

    classes = installed(f"spring-shop-classes-{_digest(SERVICE / 'pom.xml', *SOURCES)}", install)
    return os.pathsep.join(map(str, [classes, SERVICE, jars]))


def _digest(*files):
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


@contextmanager
def backing_services(folder):
    """Runs Kafka, PostgreSQL and the peers, and gives the service's environment variables."""
    kafka = shared_kafka()
    for topic in _TOPICS:
        kafka.create_topic(topic)
    with postgres() as server, peers(folder) as addresses, socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        url = server.create_database().replace("+psycopg", "")
        with psycopg.connect(url) as connection:
            connection.execute(TABLES)
        yield addresses | {
            "SPRING_DATASOURCE_URL": f"jdbc:postgresql://{url.partition('@')[2]}?user=tests",
            "KAFKA_DIRECT": kafka.bootstrap,
            "KAFKA_PROXIED": kafka.proxy.bootstrap,
            "KAFKA_DOWN": f"127.0.0.1:{refusing.getsockname()[1]}",
        }


@contextmanager
def deployed(release, variables, log, options=()):
    """The service on that JDK. Its spans go to `log`, among its own messages."""
    port, programs = free_port(), jdk(release)
    variables = _TELEMETRY | variables | {"PATH": os.defpath, "SERVER_PORT": str(port)}
    log.unlink(missing_ok=True)
    command = [
        programs / "java",
        "-Xmx2g",
        "-Dsun.net.inetaddr.ttl=0",
        *options,
        f"-javaagent:{java_agent()}",
    ]
    command += ["-cp", _class_path(), "com.example.shop.Shop"]
    with running(
        command, log, lambda: b"partitions assigned" in log.read_bytes(), 400, env=variables, cwd=log.parent
    ) as process:
        yield Service(port, process.pid, programs)
        process.terminate()  # so that the agent exports the last spans
        process.wait(120)
