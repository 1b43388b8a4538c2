"""Runs a command beside a Kafka broker whose acks come 4 s late. Its address is in the variable KAFKA.

python examples/slow_broker.py bash --norc
"""

import os
import subprocess
import sys

from otel_gap.demo.broker import EmbeddedBroker

ACK_SECONDS = 4

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with EmbeddedBroker() as broker:
        for topic in ("coupon-issued", "risk-control"):
            broker.create_topic(topic)
        broker.delay_next(ACK_SECONDS, count=10_000)
        sys.exit(subprocess.call(sys.argv[1:], env=os.environ | {"KAFKA": broker.bootstrap}))
