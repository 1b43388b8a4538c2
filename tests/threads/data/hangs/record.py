"""Records the dumps beside this file anew: python -m tests.threads.data.hangs.record [NAME-JDK.FORMAT.gz...]

A file's name says which method of `Hangs.java` ran, on which JDK, and how it was dumped, twice.
"""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.servers.jdks import jdk
from tests.servers.kafka import Kafka
from tests.servers.postgres import postgres
from tests.servers.redis import Redis
from tests.servers.registries import maven

HERE = Path(__file__).parent
LIBRARIES = """
    com.zaxxer:HikariCP:5.1.0 org.apache.commons:commons-dbcp2:2.12.0 com.h2database:h2:2.2.224
    org.apache.httpcomponents:httpclient:4.5.14 org.apache.httpcomponents.client5:httpclient5:5.3.1
    redis.clients:jedis:5.1.5 org.apache.kafka:kafka-clients:3.7.1 com.mchange:c3p0:0.9.5.5
    com.alibaba:druid:1.2.23 org.apache.tomcat:tomcat-jdbc:10.1.28 org.postgresql:postgresql:42.7.4
    org.springframework.boot:spring-boot-actuator:3.3.3 com.fasterxml.jackson.core:jackson-databind:2.17.2
    log4j:log4j:1.2.17 io.dropwizard.metrics:metrics-jvm:4.2.26
"""
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
POM = """<project><modelVersion>4.0.0</modelVersion><groupId>hangs</groupId><artifactId>hangs</artifactId>
<version>1</version><dependencies>{}</dependencies></project>"""


def build(folder):
    dependencies = "".join(DEPENDENCY.format(*library.split(":")) for library in LIBRARIES.split())
    (folder / "pom.xml").write_text(POM.format(dependencies))
    maven("copy-dependencies", "-DoutputDirectory=.", folder=folder)
    options = ("--release", "11", "-cp", folder / "*", "-d", folder)
    subprocess.run([jdk(17) / "javac", *options, HERE / "Hangs.java"], check=True)


def record(name, folder, servers):
    program, _, form = name.removesuffix(".gz").partition(".")
    method, release = program.split("-")
    tools = jdk(int(release))
    options = ("-Djdk.virtualThreadScheduler.parallelism=2", "-cp", f"{folder}:{folder}/*")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([tools / "java", *options, "Hangs", method], env=servers, **pipes) as java:
        try:
            next(line for line in java.stdout if line == "ready\n")
            dumps = [dump(java, tools, folder / f"dump.{form}") for _ in range(2)]
        finally:
            java.kill()
    (HERE / name).write_bytes(gzip.compress(b"".join(dumps), mtime=0))


def dump(java, tools, file):
    time.sleep(3)
    jcmd = (tools / "jcmd", str(java.pid))
    if "jstack" in file.name:
        return subprocess.check_output([*jcmd, "Thread.print", "-l"])
    if "jcmd" in file.name:
        form = "json" if file.suffix == ".json" else "plain"
        subprocess.check_output([*jcmd, "Thread.dump_to_file", "-overwrite", f"-format={form}", file])
    else:
        print(file.with_name("dump"), file=java.stdin, flush=True)
        next(line for line in java.stdout if line == "written\n")
    return file.read_bytes()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work, Kafka() as kafka, Redis() as redis, postgres() as sql:
        build(Path(work))
        address = sql.create_database().partition("@")[2]
        servers = {
            "KAFKA": kafka.bootstrap,
            "REDIS": str(redis.port),
            "POSTGRES": f"jdbc:postgresql://{address}?user=tests",
        }
        for name in sys.argv[1:] or sorted(file.name for file in HERE.glob("*.gz")):
            record(name, Path(work), os.environ | servers)
