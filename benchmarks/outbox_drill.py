"""Send through the outbox while every part of it is killed in turn, and count what is lost.

    python benchmarks/outbox_drill.py --messages 2000
    python benchmarks/outbox_drill.py --messages 100000 --real

By default the broker is the embedded one, which goes down and up, and the database is SQLite.
Redis has no embedded form: it takes part if `redis-server` is installed. With `--real` they are
Apache Kafka, MariaDB and Redis. Processes die by SIGKILL. Exits with 1 unless the promise held.
"""

import argparse
import hashlib
import json
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from otel_gap.outbox import Inbox, Outbox, OutboxError, wsgi_app
from otel_gap.outbox.message import ID_HEADER

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

TOPIC = "drill"
SECRET = "only-for-this-drill"
LINE = 33  # an id and a line break, so a log's size gives its count
FAULTS = ("consumer", "redis", "producer", "broker", "relay")  # the relay last, when it has most to do
# How far the producer may run ahead. A consumer that lags by more than the due period gets repeats.
LEAD = 600
SLICE_SECONDS = 1.5  # the least that one fault's share of the messages takes to send
EFFECTS = sa.Table("effects", sa.MetaData(), sa.Column("id", sa.String(32)), sa.Column("intact", sa.Boolean))


def payload(key):
    return hashlib.shake_128(key).digest(200)


def append_to(path):
    """A killed process leaves whole lines, because each is one write."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)
    return lambda message_id: os.write(descriptor, f"{message_id}\n".encode())


def count_lines(path):
    return os.path.getsize(path) // LINE


def produce(config):
    """Serves the callback, and sends until `accepted` is as long as the quota allows."""
    from tests.outbox.support import serving

    outbox = Outbox(**config["outbox"])
    log_accepted, log_refused = append_to("accepted"), append_to("refused")
    with serving(wsgi_app(outbox, secret=SECRET), config["port"]):
        while True:
            next_send = time.monotonic() + config["spacing"]
            if (number := count_lines("accepted")) < os.path.getsize("quota"):
                key = b"user-%d" % (number % 97)  # many messages have the same key and payload
                try:
                    log_accepted(outbox.send(TOPIC, payload(key), key=key))
                except OutboxError:
                    log_refused("-" * (LINE - 1))
            time.sleep(max(next_send - time.monotonic(), 0))


def consume(config):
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
    consumer.assign([TopicPartition(TOPIC, 0)])  # a group would wait for its dead member
    log_new, log_repeat = append_to("handled"), append_to("repeats")
    callback = f"http://127.0.0.1:{config['port']}/"
    with Inbox(callback=callback, secret=SECRET, group="drill", sql=config["inbox"]) as inbox:
        while True:
            for record in consumer.consume(100, 0.05):
                if not record.error():
                    (log_new if inbox.handle(record, write_effect) else log_repeat)(id_of(record))


class Process:
    def __init__(self, name, arguments, folder):
        self._command, self._folder = [sys.executable, *arguments], folder
        self._log = folder / f"{name}.log"
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def check(self):
        if self._process.poll() not in (None, -9):
            raise SystemExit(f"{self._log.stem} ended by itself:\n{self._log.read_text()[-3000:]}")


class Drill:
    def __init__(self, stack, messages, real):
        from otel_gap.outbox.redis_store import RedisStore
        from otel_gap.outbox.sql_store import SqlStore
        from tests.servers import free_port
        from tests.servers.redis import Redis

        self.messages, self.kills = messages, Counter()
        self.rounds = min(math.ceil(messages / 10_000), 4)
        self.slice = messages / (self.rounds * len(FAULTS))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outbox-drill-")))
        for name in ("accepted", "refused", "handled", "repeats", "quota"):
            (self.folder / name).touch()

        outbox, inbox = self._start_real(stack) if real else self._start_embedded(stack)
        self.redis = stack.enter_context(Redis()) if real or shutil.which("redis-server") else None
        self.stores = (self.redis and RedisStore(self.redis.url), SqlStore(outbox["sql"]))
        self.effects = sa.create_engine(inbox)
        EFFECTS.create(self.effects)

        # Minutes become seconds. The lease stays longer than a delivery, and no retry limit is met.
        due, lease = (15, "9s") if real else (2, "3s")
        outbox |= {"redis": self.redis and self.redis.url, "due_after": due}
        spacing = max(SLICE_SECONDS / self.slice, 0.001)
        config = json.dumps({"outbox": outbox, "inbox": inbox, "port": free_port(), "spacing": spacing})
        relay = ["-m", "otel_gap", "outbox", "relay", "--kafka", outbox["kafka"], "--sql", outbox["sql"]]
        relay += ["--kafka-options", json.dumps(outbox.get("kafka_options", {})), "--interval", "200ms"]
        relay += ["--lease", lease, "--backoff", f"{due}s"]
        relay += ["--redis", self.redis.url] if self.redis else []
        script = [os.path.abspath(__file__), "--config", config, "--role"]
        commands = {"producer": [*script, "producer"], "consumer": [*script, "consumer"], "relay": relay}
        self.processes = {}
        for name, command in (commands | {"second relay": relay}).items():
            self.processes[name] = Process(name, command, self.folder)
            stack.callback(self.processes[name].kill)

    def _start_embedded(self, stack):
        from otel_gap.demo.broker import EmbeddedBroker

        broker = stack.enter_context(EmbeddedBroker())
        broker.create_topic(TOPIC)
        self.parts, self.stop_broker, self.start_broker = (
            ["embedded broker", "SQLite"],
            broker.down,
            broker.up,
        )
        options = {"api_version": broker.client_config["api_version"]}
        outbox = {
            "kafka": broker.bootstrap,
            "kafka_options": options,
            "sql": f"sqlite:///{self.folder}/out.db",
        }
        return outbox, f"sqlite:///{self.folder}/in.db"

    def _start_real(self, stack):
        from tests.servers.kafka import Kafka
        from tests.servers.mariadb import mariadb

        kafka, sql = stack.enter_context(Kafka()), stack.enter_context(mariadb())
        kafka.create_topic(TOPIC)
        self.parts, self.stop_broker, self.start_broker = ["Kafka", "MariaDB"], kafka.kill, kafka.start
        return {"kafka": kafka.bootstrap, "sql": sql.create_database()}, sql.create_database()

    def run(self):
        burst = min(self.slice / 2, LEAD)
        for number, fault in enumerate(FAULTS * self.rounds):
            start, end = (number + 1 / 4) * self.slice, round((number + 1) * self.slice)
            self.send_until(start, allowed=end)
            self.allow(min(start + burst * 1.5, end))
            with self.broken(fault, is_frozen=number // len(FAULTS) % 2):
                if fault != "producer":
                    self.send_until(start + burst, allowed=0)
            self.send_until(end, allowed=end)
        self.wait(self.backlog, patience=120)
        return self.result()

    def allow(self, count):
        quota = self.folder / "quota"
        os.truncate(quota, max(math.ceil(count), quota.stat().st_size))

    def send_until(self, count, allowed):
        def unsent():
            self.allow(min(allowed, count_lines(self.folder / "handled") + LEAD))
            return count - count_lines(self.folder / "accepted")

        if not self.wait(unsent, patience=60, pause=0.02):
            self.allow(count)  # what the consumer lacks may be lost, which the end will show
            if not self.wait(unsent, patience=120, pause=0.02):
                raise SystemExit("the producer has stopped sending")

    @contextmanager
    def broken(self, fault, is_frozen):
        if fault == "redis" and not self.redis:
            yield
            return
        self.kills[fault] += 1
        print(f"{count_lines(self.folder / 'accepted'):,} accepted: the {fault} fails", file=sys.stderr)
        if fault == "redis" and is_frozen:  # it takes requests, and carries them out late
            with self.redis.frozen():
                yield
            return
        part = self.redis if fault == "redis" else self.processes.get(fault)
        (part.kill if part else self.stop_broker)()
        yield
        (part.start if part else self.start_broker)()

    def backlog(self):
        from otel_gap.outbox.status import measure

        status = measure(*self.stores)
        return math.inf if status.failures else sum(status.backlog.values())

    def wait(self, remaining, patience, pause=0.25):
        """Whether `remaining()` fell to zero. Gives up when it has not fallen for `patience` seconds."""
        least, deadline = math.inf, time.monotonic() + patience
        while (now := remaining()) > 0:
            for process in self.processes.values():
                process.check()
            if now < least:
                least, deadline = now, time.monotonic() + patience
            elif time.monotonic() > deadline:
                return False
            time.sleep(pause)
        return True

    def result(self):
        accepted = (self.folder / "accepted").read_text().split()
        with self.effects.connect() as connection:
            effects = connection.execute(EFFECTS.select()).all()
        handled = Counter(message_id for message_id, _ in effects)
        return {
            "accepted": len(set(accepted)),
            "lost": len(set(accepted) - set(handled)),
            "duplicates": count_lines(self.folder / "repeats"),  # delivered again, and dropped by the inbox
            "kills": self.kills.total(),
            "kills_by_part": self.kills,
            "handled_twice": sum(count > 1 for count in handled.values()),
            "damaged": sum(not is_intact for _, is_intact in effects),
            "refused": count_lines(self.folder / "refused"),
            "backlog": self.backlog(),
            "dead_letters": self.stores[1].measure()[2],
            "parts": self.parts + (["Redis"] if self.redis else []),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=2000, metavar="N")
    parser.add_argument("--real", action="store_true", help="use Apache Kafka, MariaDB and Redis")
    parser.add_argument("--role", choices=("producer", "consumer"), help=argparse.SUPPRESS)
    parser.add_argument("--config", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.role:
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        return {"producer": produce, "consumer": consume}[arguments.role](arguments.config)
    if arguments.messages < 1:
        parser.error("--messages must be at least 1")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    started = time.monotonic()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        result = Drill(stack, arguments.messages, arguments.real).run()
        print(json.dumps(result | {"seconds": round(time.monotonic() - started, 1)}, indent=2))
        return int(any(result[name] for name in ("lost", "handled_twice", "damaged", "backlog")))
    return 130


if __name__ == "__main__":
    sys.exit(main())
