"""A real Zipkin, from Maven Central, with its storage in memory."""

from contextlib import contextmanager
from functools import partial

from tests.servers import QUICK_JVM, free_port, listening, post, program, running
from tests.servers.registries import maven_jar

VERSION = "3.5.1"


def zipkin_jar():
    return maven_jar("zipkin", f"io.zipkin:zipkin-server:{VERSION}:jar:slim")


@contextmanager
def zipkin(folder):
    """Its URL, and a function that sends it a list of spans."""
    port = free_port()
    listener = {"ip": "127.0.0.1", "port": port, "protocols[0]": "http"}
    command = [program("java"), *QUICK_JVM, "-jar", zipkin_jar()]
    command += [f"--armeria.ports[0].{name}={value}" for name, value in listener.items()]
    with running(command, folder / "zipkin.log", lambda: listening(port), env={}):
        yield f"http://127.0.0.1:{port}", partial(post, f"http://127.0.0.1:{port}/api/v2/spans")
