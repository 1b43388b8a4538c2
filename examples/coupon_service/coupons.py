"""The endpoint. Its two forms, blocking.py and with_outbox.py, differ only in how they publish."""

import json
import time
import uuid

from flask import Flask, request
from opentelemetry import trace

TOPICS = ("coupon-issued", "risk-control")
STEPS = {"check user": 0.003, "check stock": 0.004, "reserve coupon": 0.002, "save coupon": 0.002}


def create_app(publish):
    app = Flask("coupon-service")
    tracer = trace.get_tracer("coupon-service")

    @app.post("/coupons")
    def issue_coupon():
        user = request.args["user"]
        for step, seconds in STEPS.items():
            with tracer.start_as_current_span(step):
                time.sleep(seconds)  # stands in for a query
        coupon = {"user": user, "code": uuid.uuid4().hex}
        for topic in TOPICS:
            publish(topic, json.dumps(coupon).encode(), key=user.encode())
        return coupon, 201

    return app
