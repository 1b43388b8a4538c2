"""The form with the incident: each call waits for Kafka's acks.

gunicorn --threads 32 blocking:app
"""

import os

from coupons import TOPICS, create_app
from kafka import KafkaProducer

producer = KafkaProducer(bootstrap_servers=os.environ["OTEL_GAP_OUTBOX_KAFKA"], acks="all")
for name in TOPICS:
    producer.partitions_for(name)  # or else a topic's first send waits for its metadata


def publish(topic, value, key):
    producer.send(topic, value, key=key).get(timeout=30)


app = create_app(publish)
