"""The coupon endpoint: four quick steps and two Kafka sends, each of which waits for its ack."""

import time
from typing import Any

from opentelemetry.trace import SpanKind, Tracer

TOPICS = ("coupon-issued", "risk-control")


def issue_coupon(tracer: Tracer, producer: Any) -> None:
    def step(name: str, milliseconds: int) -> None:
        with tracer.start_as_current_span(name):
            time.sleep(milliseconds / 1000)

    with tracer.start_as_current_span("POST /coupons", kind=SpanKind.SERVER):
        step("check eligibility", 3)
        step("reserve stock", 4)
        step("save coupon", 2)
        producer.send("coupon-issued", b'{"coupon": "WELCOME10"}').get(timeout=10)
        producer.send("risk-control", b'{"coupon": "WELCOME10"}').get(timeout=10)
        step("render response", 2)
