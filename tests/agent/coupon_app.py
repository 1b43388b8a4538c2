"""A Flask app that knows nothing of OpenTelemetry: python coupon_app.py BOOTSTRAP TOPIC CLIENT_ID PORT"""

import sys
import threading
import time

from flask import Flask, request
from kafka import KafkaProducer

bootstrap, topic, client_id, port = sys.argv[1:]
producer = KafkaProducer(bootstrap_servers=bootstrap, client_id=client_id)
app = Flask(__name__)


@app.post("/coupons")
def issue():
    future = producer.send(topic, request.get_data())
    started = time.perf_counter()
    future.get(60)
    return {"get_ms": (time.perf_counter() - started) * 1000}


def keep_awake():
    """Stands for other traffic, without which kafka-python 2.3 sleeps on after a throttle ends."""
    while True:
        time.sleep(0.05)
        producer._sender.wakeup()


threading.Thread(target=keep_awake, daemon=True).start()
app.run("127.0.0.1", int(port))
