"""The producer and the consumer of `outbox_drill.py`. They and the drill talk through files in one folder."""

import hashlib
import json
import logging
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from otel_gap.outbox import Inbox, Outbox, OutboxError, wsgi_app
from otel_gap.outbox.message import ID_HEADER

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

TOPIC, REMOVED_TOPIC = "drill", "drill-removed"
SECRET = "only-for-this-drill"
LINE = 33  # an id and a line break, so a log's size gives its count
EFFECTS = sa.Table("effects", sa.MetaData(), sa.Column("id", sa.String(32)), sa.Column("intact", sa.Boolean))
LOGS = ("accepted", "probes", "refused", "slowest", "handled", "repeats")


def topic_of(number):
    return REMOVED_TOPIC if number % 4 == 0 else TOPIC


def payload(key):
    return hashlib.shake_128(key).digest(200)


def append_to(path):
    """A killed process leaves whole lines, because each is one write."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    return lambda text: os.write(descriptor, f"{text}\n".encode())


def count_lines(path):
    return os.path.getsize(path) // LINE


def produce(config):
    """Serves the callback. Sends until `accepted` is as long as `quota`, and while `probing` exists."""
    from tests.outbox.support import serving

    outbox, log, slowest = Outbox(**config["outbox"]), {name: append_to(name) for name in LOGS}, 0.0

    def send(topic, key, log_name):
        nonlocal slowest
        started = time.monotonic()
        try:
            line = outbox.send(topic, payload(key), key=key)
        except OutboxError:
            line, log_name = "-" * (LINE - 1), "refused"
        if (seconds := time.monotonic() - started) > slowest:
            log["slowest"](slowest := seconds)
        log[log_name](line)

    with serving(wsgi_app(outbox, secret=SECRET), config["port"]):
        while True:
            next_send = time.monotonic() + config["spacing"]
            if (number := count_lines("accepted")) < os.path.getsize("quota"):
                # Many messages have the same key and payload.
                send(topic_of(number), b"user-%d" % (number % 97), "accepted")
            elif os.path.exists("probing"):
                send(TOPIC, b"probe", "probes")
                time.sleep(0.05)
            time.sleep(max(next_send - time.monotonic(), 0))


def consume(config):
    """Handles records, or drops them while `discarding` exists, so that only a retry can save them."""
    from confluent_kafka import Consumer, TopicPartition

    def write_effect(record, connection):
        is_intact = record.value() == payload(record.key())
        connection.execute(EFFECTS.insert(), {"id": id_of(record), "intact": is_intact})

    def id_of(record):
        return dict(record.headers())[ID_HEADER].decode()

    # Offsets are committed on a timer whether or not a record was handled, the worst case for a kill.
    consumer = Consumer(
        {
            "bootstrap.servers": config["outbox"]["kafka"],
            "group.id": "drill",
            "auto.offset.reset": "earliest",
            "auto.commit.interval.ms": 500,
            "fetch.wait.max.ms": 50,
            "reconnect.backoff.max.ms": 500,
        }
    )
    # A group would wait for its dead member.
    consumer.assign([TopicPartition(topic, 0) for topic in (TOPIC, REMOVED_TOPIC)])
    log_new, log_repeat = append_to("handled"), append_to("repeats")
    callback = f"http://127.0.0.1:{config['port']}/"
    with Inbox(callback=callback, secret=SECRET, group="drill", sql=config["inbox"]) as inbox:
        while True:
            for record in consumer.consume(100, 0.05):
                if not (record.error() or os.path.exists("discarding")):
                    with suppress(OutboxError, sa.exc.OperationalError):  # the database is frozen
                        (log_new if inbox.handle(record, write_effect) else log_repeat)(id_of(record))


if __name__ == "__main__":
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    {"producer": produce, "consumer": consume}[sys.argv[1]](json.loads(sys.argv[2]))
