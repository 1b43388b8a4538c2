"""Fills the cache with every server at once, so that no test waits for one: `python -m tests.servers`."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from benchmarks.java_shop import deployment
from tests.servers import collector, jaeger, java_agent, kafka, opensearch, prometheus, seaweedfs, zipkin
from tests.servers.jdks import jdk
from tests.servers.pythons import python_with
from tests.servers.redis import valkey_program

SERVERS = {
    "Collector": collector.otelcol,
    "Prometheus 3": prometheus.prometheus_3,
    "Jaeger 2": jaeger.jaeger_2_program,
    "Jaeger 1": jaeger.jaeger_1_program,
    "Kafka": kafka.kafka_libraries,
    "Java agent": java_agent.java_agent,
    "JDK 25": partial(jdk, 25),
    "Spring Boot": deployment.libraries,
    "Valkey": valkey_program,
    "Zipkin": zipkin.zipkin_jar,
    "SeaweedFS": seaweedfs.weed,
    "OpenSearch": opensearch.opensearch_environment,
    "Python 3.12": partial(python_with, "3.12"),
    "Python 3.13": partial(python_with, "3.13"),
}


def install(name):
    """Whether the run may go on. A server that cannot be had is named here, and again by its tests."""
    start = time.monotonic()
    try:
        SERVERS[name]()
    except (pytest.skip.Exception, pytest.fail.Exception) as error:
        print(f"{name} is missing: {error}", flush=True)
        return isinstance(error, pytest.skip.Exception)
    print(f"{name} is ready after {time.monotonic() - start:.0f} s", flush=True)
    return True


if __name__ == "__main__":
    with ThreadPoolExecutor(len(SERVERS)) as threads:
        sys.exit(not all(list(threads.map(install, sys.argv[1:] or SERVERS))))
