"""A sample of `benchmarks/java_shop`: a Spring Boot service on JDK 25, with a default flight recording."""

import pytest

from benchmarks.applications.scoring import CLEAR, RIGHT, marked_lines
from benchmarks.java_shop import runs
from benchmarks.java_shop.deployment import SOURCES, backing_services
from benchmarks.java_shop.labels import CASES
from tests.servers import QUICK_JVM

WAITS = (
    "template-get",
    "hikari-pool",
    "http-pool",
    "synchronized-block",
    "latch",
    "spring-retry",
    "send-mail",
)
CONTROLS = ("slow-query", "slow-peer-jdk-client")


def test_each_label_has_its_lines():
    assert all(marked_lines(SOURCES, case) for case in CASES if case.cause and case.marks != ())


@pytest.mark.slow
def test_waits_get_their_cause_and_line_and_slow_peers_are_not_blamed(tmp_path):
    cases = [case for case in CASES if case.name in WAITS + CONTROLS]
    with backing_services(tmp_path) as variables:
        runs.record(tmp_path, 25, variables, cases, QUICK_JVM)
    # On a busy machine, any request can lose 100 ms to a collection or to other processes.
    assert runs.score(tmp_path, cases, min_gap="300ms") == {RIGHT: len(WAITS), CLEAR: len(CONTROLS)}
