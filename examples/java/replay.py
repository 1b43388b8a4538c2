"""Replays an incident in a JVM, and prints each command that it runs to find the cause."""

import argparse
import http.client
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

from otel_gap.demo.broker import EmbeddedBroker

HERE = Path(__file__).resolve().parent
ACK_SECONDS = 4


def coupons():
    run("mvn", "--quiet", "--batch-mode", "--file", near("pom.xml"))
    libraries = near("target/lib/*")
    run("javac", "-cp", libraries, "-d", "classes", near("Coupons.java"))
    agent = [
        f"-javaagent:{near('target/opentelemetry-javaagent.jar')}",
        f"-Dotel.javaagent.configuration-file={near('otel.properties')}",
    ]
    service = [*agent, "-cp", f"classes{os.pathsep}{libraries}", "Coupons"]
    with EmbeddedBroker() as broker, open("coupons.jsonl", "w") as traces:
        broker.create_topic("coupon-issued")
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # The user's own OTEL_ variables would override otel.properties.
        variables = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        with java(*service, port, stdout=traces, env=variables | {"KAFKA": broker.bootstrap}) as jvm:
            while not issue_coupon(port):
                if jvm.poll() is not None:
                    sys.exit("The service did not start.")
                time.sleep(0.2)
            run("jcmd", jvm.pid, "JFR.start", "name=gaps", stdout=subprocess.DEVNULL)
            print(f"Issuing a coupon while the broker holds its ack for {ACK_SECONDS} s...")
            broker.delay_next(ACK_SECONDS)
            issue_coupon(port)
            run("jcmd", jvm.pid, "JFR.dump", "name=gaps", "filename=coupons.jfr", stdout=subprocess.DEVNULL)
    run("otel-gap", "show", "coupons.jsonl", "coupons.jfr")
    run("otel-gap", "analyze", "coupons.jsonl", "coupons.jfr", "--min-gap", "2s")


def issue_coupon(port):
    """Whether the service is listening."""
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        try:
            connection.request("POST", "/coupons?user=7")
        except ConnectionRefusedError:
            return False
        connection.getresponse().read()
    return True


def indexer():
    print("124 consumers hand changes to a bulk writer, whose flush timer and retries share one thread.")
    with java(near("Indexer.java"), stdout=subprocess.PIPE, text=True) as jvm:
        show_throughput(jvm, until=lambda counts: any(counts) and not any(counts[-4:]))
        for name in ("indexer-1.txt", "indexer-2.txt"):
            with open(name, "w") as dump:
                run("jstack", "-l", jvm.pid, stdout=dump)
            time.sleep(1)
    run("otel-gap", "threads", "indexer-1.txt", "indexer-2.txt")
    print("\nThe cure: retries on a pool of their own.")
    with java(near("Indexer.java"), "--separate-pool", stdout=subprocess.PIPE, text=True) as jvm:
        show_throughput(jvm, until=lambda counts: sum(counts) > 1500)


def show_throughput(jvm, until):
    counts = []
    while not until(counts):
        counts.append(int(jvm.stdout.readline() or sys.exit("\nThe indexer ended.")))
        print("" if counts[1:] else "changes written each second:", counts[-1], end="", flush=True)
    print()


def near(name):
    return os.path.relpath(HERE / name)


def announced(command, stdout):
    """The command's words, once they are printed."""
    words = list(map(str, command))
    target = getattr(stdout, "name", None)
    print(f"\n$ {shlex.join(words)}" + (f" > {target}" if target else ""), flush=True)
    return [sys.executable, "-m", "otel_gap", *words[1:]] if words[0] == "otel-gap" else words


def run(*command, stdout=None):
    if code := subprocess.call(announced(command, stdout), stdout=stdout):
        sys.exit(f"{command[0]} failed with exit code {code}.")


@contextmanager
def java(*arguments, stdout, **options):
    with subprocess.Popen(announced(["java", *arguments], stdout), stdout=stdout, **options) as jvm:
        try:
            yield jvm
        finally:
            jvm.terminate()  # the agent then exports its last spans


if __name__ == "__main__":
    incidents = {"coupons": coupons, "indexer": indexer}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("incident", choices=incidents)
    parser.add_argument("-o", "--output", type=Path, default="otel-gap-demo", help="the folder for its files")
    options = parser.parse_args()
    needed = ("java", "javac", "jcmd", "mvn") if options.incident == "coupons" else ("java", "jstack")
    if absent := [name for name in needed if not shutil.which(name)]:
        sys.exit(f"Not on PATH: {', '.join(absent)}. This needs JDK 17 or later, and Maven.")
    options.output.mkdir(parents=True, exist_ok=True)
    os.chdir(options.output)
    print(f"$ cd {options.output}")
    incidents[options.incident]()
