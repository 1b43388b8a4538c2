"""A service that knows nothing of otel-gap's agent. Each line of standard input is a request."""

import sys
import threading

from kafka import KafkaProducer
from kafka.errors import KafkaError
from opentelemetry import trace

from otel_gap.outbox import Outbox

tracer = trace.get_tracer("coupons")
producer = KafkaProducer(bootstrap_servers=sys.argv[1], api_version=(2, 3, 0))
outbox = Outbox(kafka=sys.argv[1])  # for its counter
writer_lock = threading.Lock()


def issue_coupon():
    with tracer.start_as_current_span("POST /coupons", kind=trace.SpanKind.SERVER):
        try:
            producer.send("coupon-issued", b"coupon").get(60)
        except KafkaError as error:
            print(repr(error), file=sys.stderr)


def reindex():
    with tracer.start_as_current_span("POST /reindex", kind=trace.SpanKind.SERVER), writer_lock:
        pass


print("ready", flush=True)
with writer_lock:
    for line in sys.stdin:
        if line.strip() == "stall":
            threading.Thread(target=reindex, daemon=True).start()
        else:
            issue_coupon()
