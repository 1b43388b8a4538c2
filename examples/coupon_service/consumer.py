"""Handles each of the service's messages once, and confirms it.

python consumer.py
"""

import json
import os

from kafka import KafkaConsumer

from otel_gap.outbox import Inbox


def announce(record, connection):
    # Rows written through `connection` would be committed together with the message's id.
    coupon = json.loads(record.value)
    print(f"{record.topic}: coupon {coupon['code']} for {coupon['user']}", flush=True)


def main():
    group = os.environ.get("COUPON_GROUP", "coupon-consumer")
    consumer = KafkaConsumer(
        "coupon-issued",
        "risk-control",
        bootstrap_servers=os.environ["OTEL_GAP_OUTBOX_KAFKA"],
        group_id=group,
        auto_offset_reset="earliest",
    )
    with Inbox(
        callback=os.environ["COUPON_CALLBACK"],
        secret=os.environ["COUPON_SECRET"],
        group=group,
        sql=os.environ.get("COUPON_CONSUMER_SQL", "sqlite:///otel-gap-inbox.db"),
    ) as inbox:
        for record in consumer:
            inbox.handle(record, announce)


if __name__ == "__main__":
    main()
