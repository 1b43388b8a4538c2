"""Python runs a signal's handler wherever its main thread is, and that may be in the agent."""

import subprocess
import sys

import pytest

from tests.agent.clients.drivers import Aiokafka
from tests.agent.interrupting import lost_interrupts
from tests.support import ROOT

pytestmark = pytest.mark.slow

# As a handler would, this flushes while the agent counts a report, the histogram's lock held or not.
PROGRAM = """
import faulthandler, sys
from tests.agent.traced import Traced

faulthandler.dump_traceback_later(60, exit=True)
traced = Traced().instrument()
from confluent_kafka import Producer

producer, left = Producer({"bootstrap.servers": sys.argv[1], "log_level": 0}), []

def handler(frame, event, _):
    if event in ("call", "c_return") and frame.f_code.co_name == "aggregate":
        producer.produce(sys.argv[2], b"last words")
        left.append(producer.flush(20))
        if left[-1] or len(left) == 5:
            sys.setprofile(None)

for _ in range(10):
    producer.produce(sys.argv[2], b"x")
sys.setprofile(handler)
producer.flush(20)
sys.setprofile(None)
print(left, traced.deliveries()[sys.argv[2], None].count)
"""


def test_a_confluent_producer_without_callbacks_can_be_flushed_by_a_handler(kafka, topic):
    command = [sys.executable, "-c", PROGRAM, kafka.bootstrap, topic]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "[0, 0, 0, 0, 0] 15\n"), result.stderr


def test_a_time_limit_at_any_line_of_the_hooks_reaches_the_job(client, traced, topic):
    def job():
        with traced.request():
            client.send_and_wait(topic)

    # What interrupts a callback or another task of an event loop ends there, with or without the agent.
    lost, tried = lost_interrupts(job, beneath="request" if isinstance(client, Aiokafka) else None)
    assert lost == [] and tried > 80
    traced.exporter.clear()
    job()
    assert client.wait_span(topic) in traced.names()
