"""The form with the incident: each call waits for Kafka's acks.

gunicorn --threads 32 blocking:app
"""

import os

from coupons import create_app
from kafka import KafkaProducer

producer = KafkaProducer(bootstrap_servers=os.environ["OTEL_GAP_OUTBOX_KAFKA"], acks="all")


def publish(topic, value, key):
    producer.send(topic, value, key=key).get(timeout=30)


app = create_app(publish)
