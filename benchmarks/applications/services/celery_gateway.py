"""Runs the task that a request's path names, and answers when it has ended. It is not traced itself."""

import time

import shop
from celery import Celery

celery = Celery(broker=shop.REDIS_URL, backend=shop.REDIS_URL)


def app(environ, start_response):
    headers = {"traceparent": environ["HTTP_TRACEPARENT"]}
    result = celery.send_task(environ["PATH_INFO"][1:], headers=headers)
    while not result.ready():  # `get()` is not safe to call from several threads
        time.sleep(0.03)
    start_response("200 OK" if result.successful() else "500 Internal Server Error", [])
    return []
