"""The same behaviour on older clients."""

import subprocess
import sys

import pytest

from tests.agent.traced import run_tests
from tests.servers.pythons import with_packages

pytestmark = pytest.mark.slow


def test_the_main_behaviour_holds_on_older_clients():
    environment = with_packages("aiokafka==0.12.0", "confluent-kafka==2.6.0", "async-timeout==5.0.1")
    check = "import aiokafka, confluent_kafka as c; print(aiokafka.__version__, c.__version__)"
    assert subprocess.check_output([sys.executable, "-c", check], env=environment).split() == [
        b"0.12.0",
        b"2.6.0",
    ]
    chosen = "(late_ack or nobody_waits or same_callbacks or lingering or by_a_handler) and not KafkaPython"
    run_tests(environment, "tests/agent/clients", "-k", chosen)
