"""Send through the outbox while every part of it fails in turn, and count what is lost.

    python benchmarks/outbox_drill.py --messages 2000
    python benchmarks/outbox_drill.py --messages 100000 --real --database postgresql

The producer, consumer, relay, broker and Redis are killed. Redis also fails over, the database is frozen,
a topic is removed, and a relay's clock is set 3 hours ahead.

By default the broker is the embedded one and the database is SQLite, which is locked instead of frozen
and has no clock apart from the relay's. Redis takes part if `redis-server` is installed.
Exits with 1 if a message is lost, a `send` outlasts its deadline, or Redis is unused 5 s after a failover.
"""

import argparse
import json
import math
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path

import sqlalchemy as sa

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks import outbox_drill_clients as clients
from benchmarks.outbox_drill_clients import EFFECTS, LOGS, REMOVED_TOPIC, TOPIC, count_lines, topic_of
from otel_gap.demo.broker import EmbeddedBroker
from otel_gap.outbox.message import shard_of
from otel_gap.outbox.redis_store import DEFAULT_PREFIX, RedisStore
from otel_gap.outbox.sql_store import SqlStore
from otel_gap.outbox.status import measure
from tests.outbox.support import rows
from tests.servers import free_port
from tests.servers.clock import skewed_python
from tests.servers.forwarder import Forwarder
from tests.servers.kafka import Kafka
from tests.servers.mariadb import mariadb
from tests.servers.postgres import postgres
from tests.servers.redis import Redis, Sentinel

# The relay last, when it has most to do.
FAULTS = ("consumer", "failover", "database", "topic", "clock", "redis", "producer", "broker", "relay")
DATABASES = {"sqlite": nullcontext, "mariadb": mariadb, "postgresql": postgres}
TIMEOUTS = {"redis_timeout": 0.25, "sql_timeout": 1.0}
FAILOVER_SECONDS = 5
# How far the producer may run ahead. A consumer that lags by more than the due period gets repeats.
LEAD = 600
SLICE_SECONDS = 1.0  # the least that one fault's share of the messages takes to send
RELAY = "from otel_gap.cli.main import main; main()"


class Process:
    def __init__(self, name, command, folder):
        self.command, self.environment, self._folder = command, None, folder
        self._log = folder / f"{name}.log"
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            options = {"cwd": self._folder, "env": self.environment, "stdout": log, "stderr": log}
            self._process = subprocess.Popen(self.command, **options)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def check(self):
        if self._process.poll() not in (None, -9):
            raise SystemExit(f"{self._log.stem} ended by itself:\n{self._log.read_text()[-3000:]}")


class ReplicatedRedis:
    """A primary and a replica, reached both through Sentinel and behind one address."""

    def __init__(self, stack):
        self.primary, self._replica = stack.enter_context(Redis()), stack.enter_context(Redis())
        self._replica.follow(self.primary)
        self._sentinel = stack.enter_context(Sentinel(self.primary))
        self._address = stack.enter_context(Forwarder(self.primary.port))
        self.urls = {
            "address": f"redis://127.0.0.1:{self._address.port}",
            "sentinel": f"redis+sentinel://127.0.0.1:{self._sentinel.port}/outbox",
        }

    @contextmanager
    def failed_over(self, is_crash):
        """Gives the time at which the replica was promoted. The old primary dies, or is told too late."""
        old, new = self.primary, self._replica
        self._sentinel.fail_over()
        if is_crash:
            old.kill()
        while new.client.info("replication")["role"] != "master":
            time.sleep(0.01)
        promoted_at = time.monotonic()
        while self._sentinel.primary_port() != new.port:
            time.sleep(0.01)
        self.primary, self._replica, self._address.target_port = new, old, new.port
        if not is_crash:
            old.follow(new)
        yield promoted_at
        if is_crash:
            old.start()
            old.follow(new)

    def holds(self, message_id):
        return self.primary.client.hexists(
            f"{DEFAULT_PREFIX}:v1:{{{shard_of(message_id)}}}:entries", message_id
        )


class Drill:
    def __init__(self, stack, messages, rounds, real, database):
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outbox-drill-")))
        for name in (*LOGS, "quota"):
            (self.folder / name).touch()
        self.kills, self.failovers, self.retry_seconds = Counter(), [], []

        outbox = self._start_kafka(stack) if real else self._start_embedded_broker(stack)
        self.database = stack.enter_context(DATABASES[database]())
        outbox["sql"], inbox = (
            self.database.create_database() if self.database else f"sqlite:///{self.folder}/{name}.db"
            for name in ("out", "in")
        )
        self.redis = ReplicatedRedis(stack) if real or shutil.which("redis-server") else None
        self.parts = ["Kafka" if real else "embedded broker", database, *["Redis"] * bool(self.redis)]
        urls = self.redis.urls if self.redis else {"address": None, "sentinel": None}
        self.stores = (self.redis and RedisStore(urls["address"]), SqlStore(outbox["sql"], timeout=60))
        self.effects = sa.create_engine(inbox)
        EFFECTS.create(self.effects)

        needs = {"failover": self.redis, "redis": self.redis, "clock": self.database}
        self.faults = [fault for fault in FAULTS if needs.get(fault, True)]
        self.rounds = rounds or min(math.ceil(messages / 10_000), 4)
        self.slice = messages / (self.rounds * len(self.faults))

        # Minutes become seconds. The lease stays longer than a delivery, and no retry limit is met.
        due, lease = (15, "9s") if real else (2, "3s")
        self.due = due
        config = {"inbox": inbox, "port": free_port(), "spacing": max(SLICE_SECONDS / self.slice, 0.001)}
        relay = [
            sys.executable,
            "-c",
            RELAY,
            "outbox",
            "relay",
            "--interval",
            "200ms",
            "--sql",
            outbox["sql"],
        ]
        relay += ["--kafka", outbox["kafka"], "--kafka-options", json.dumps(outbox.get("kafka_options", {}))]
        relay += ["--lease", lease, "--backoff", f"{due}s", "--sql-timeout", "2s"]

        def client(role, way):
            settings = outbox | TIMEOUTS | {"redis": urls[way], "due_after": due}
            return [sys.executable, clients.__file__, role, json.dumps(config | {"outbox": settings})]

        self.producers = {way: client("producer", way) for way in urls}
        self.way = "address"
        commands = {"producer": self.producers[self.way], "consumer": client("consumer", self.way)}
        for name, url in zip(("relay", "second relay"), urls.values(), strict=True):
            commands[name] = relay + (["--redis", url] if url else [])
        self.processes = {}
        for name, command in commands.items():
            self.processes[name] = Process(name, command, self.folder)
            stack.callback(self.processes[name].kill)

    def _start_embedded_broker(self, stack):
        broker = stack.enter_context(EmbeddedBroker())
        for topic in (TOPIC, REMOVED_TOPIC):
            broker.create_topic(topic)
        self.stop_broker, self.start_broker = broker.down, broker.up
        self.remove_topic, self.restore_topic = broker.fail_topic, lambda topic: broker.fail_topic(topic, 0)
        return {
            "kafka": broker.bootstrap,
            "kafka_options": {"api_version": broker.client_config["api_version"]},
        }

    def _start_kafka(self, stack):
        kafka = stack.enter_context(Kafka("auto.create.topics.enable=false"))
        for topic in (TOPIC, REMOVED_TOPIC):
            kafka.create_topic(topic)
        self.stop_broker, self.start_broker = kafka.kill, kafka.start
        self.remove_topic, self.restore_topic = kafka.delete_topic, kafka.create_topic
        return {"kafka": kafka.bootstrap}

    def run(self):
        burst = min(self.slice / 2, LEAD)
        for number, fault in enumerate(self.faults * self.rounds):
            start, end = (number + 1 / 4) * self.slice, round((number + 1) * self.slice)
            self.send_until(start, allowed=start)
            self.kills[fault] += 1
            print(f"{self.count('accepted'):,} accepted: {fault}", file=sys.stderr)

            def send_burst(start=start, end=end):
                """The fault's messages. Those past the burst are still on their way when it ends."""
                self.allow(min(start + burst * 1.5, end))
                self.send_until(start + burst, allowed=0)

            getattr(self, f"break_{fault}")(send_burst, number // len(self.faults))
            self.send_until(end, allowed=end)
        # A message that met several faults in a row has backed off, and its next retry may be minutes away.
        retries = max((row.retry_count for row in rows(self.stores[1]).values()), default=0)
        print(f"{self.backlog()} are left, retried up to {retries} times", file=sys.stderr)
        if not self.wait(self.backlog, patience=120 + self.due * 2**retries):
            for row in list(rows(self.stores[1]).values())[:20]:
                print(row.id, row.type, row.retry_count, row.due_at, row.last_error, file=sys.stderr)
        return self.result()

    def break_consumer(self, send_burst, _):
        with self.killed("consumer"):
            send_burst()

    def break_relay(self, send_burst, _):
        with self.killed("relay"):
            send_burst()

    def break_producer(self, send_burst, round_):
        with self.flag("probing"):  # so that it dies in the midst of sending
            self.wait_for_more("probes", 1)
            with self.killed("producer"):
                self.way = ("sentinel", "address")[round_ % 2]
                self.processes["producer"].command = self.producers[self.way]
        send_burst()

    def break_broker(self, send_burst, _):
        self.stop_broker()
        send_burst()
        self.start_broker()

    def break_redis(self, send_burst, round_):
        primary = self.redis.primary
        if round_ % 2:  # it takes requests, and carries them out late
            with primary.frozen():
                send_burst()
        else:
            primary.kill()
            send_burst()
            primary.start()

    def break_failover(self, send_burst, round_):
        is_crash = round_ in (1, 2)  # so each of the producer's two ways meets each kind
        with self.flag("discarding"), self.flag("probing"):
            self.wait_for_more("probes", 1)
            with self.redis.failed_over(is_crash) as promoted_at:
                first = self.count("probes") + 1  # the one before may have been under way

                def unused():
                    return not any(map(self.redis.holds, self.lines("probes")[first:]))

                is_used = self.wait(unused, patience=60, pause=0.02)
                seconds = round(time.monotonic() - promoted_at, 2) if is_used else math.inf
                self.failovers.append({"through": self.way, "crash": is_crash, "seconds": seconds})
                send_burst()

    def break_database(self, send_burst, _):
        self.stores[1].database.ping()
        with self.database.frozen() if self.database else self.locked_sqlite():
            # With Redis frozen too, nothing but the deadline can end a `send`.
            with self.redis.primary.frozen() if self.redis else nullcontext(), self.flag("probing"):
                self.wait_for_more("refused", 2)
            if self.redis:
                send_burst()

    def break_topic(self, send_burst, _):
        self.remove_topic(REMOVED_TOPIC)
        self.retry_seconds.append(self.retry_burst(send_burst, {TOPIC}))
        with self.killed("consumer"):  # whose position in the old topic means nothing in the new one
            self.restore_topic(REMOVED_TOPIC)

    def break_clock(self, send_burst, _):
        """The second relay's clock stays wrong from here on. For one burst it is the only relay."""
        skewed = self.processes["second relay"]
        with self.killed("relay"):
            with self.killed("second relay"):
                skewed.command[:3], skewed.environment = skewed_python(RELAY, hours=3)
            self.retry_burst(send_burst, {TOPIC, REMOVED_TOPIC})

    def retry_burst(self, send_burst, topics):
        """The seconds until a burst whose first attempts were discarded has been handled."""
        first = self.count("accepted")
        with self.flag("discarding"):
            send_burst()
        started, accepted = time.monotonic(), enumerate(self.lines("accepted"))
        wanted = {
            message_id for number, message_id in accepted if number >= first and topic_of(number) in topics
        }
        if not self.wait(
            lambda: len(wanted - {*self.lines("handled"), *self.lines("repeats")}), patience=120
        ):
            raise SystemExit("the retries have stopped")
        return round(time.monotonic() - started, 1)

    @contextmanager
    def killed(self, name):
        self.processes[name].kill()
        yield
        self.processes[name].start()

    @contextmanager
    def flag(self, name):
        (self.folder / name).touch()
        yield
        (self.folder / name).unlink()

    @contextmanager
    def locked_sqlite(self):
        with closing(sqlite3.connect(self.folder / "out.db", timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield

    def count(self, log):
        return count_lines(self.folder / log)

    def lines(self, log):
        return (self.folder / log).read_text().split()

    def wait_for_more(self, log, more):
        wanted = self.count(log) + more
        if not self.wait(lambda: wanted - self.count(log), patience=60, pause=0.02):
            raise SystemExit("a send has not returned for 60 s")

    def allow(self, count):
        quota = self.folder / "quota"
        os.truncate(quota, max(math.ceil(count), quota.stat().st_size))

    def send_until(self, count, allowed):
        def unsent():
            self.allow(min(allowed, self.count("handled") + LEAD))
            return count - self.count("accepted")

        if not self.wait(unsent, patience=60, pause=0.02):
            self.allow(count)  # what the consumer lacks may be lost, which the end will show
            if not self.wait(unsent, patience=120, pause=0.02):
                raise SystemExit("the producer has stopped sending")

    def backlog(self):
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
        with self.effects.connect() as connection:
            effects = connection.execute(EFFECTS.select()).all()
        handled = Counter(message_id for message_id, _ in effects)
        return {
            "accepted": len(set(self.lines("accepted"))),
            "probes": self.count("probes"),  # further messages, which time the faults
            "lost": len({*self.lines("accepted"), *self.lines("probes")} - set(handled)),
            "duplicates": self.count("repeats"),  # delivered again, and dropped by the inbox
            "kills": self.kills.total(),
            "kills_by_part": self.kills,
            "handled_twice": sum(count > 1 for count in handled.values()),
            "damaged": sum(not is_intact for _, is_intact in effects),
            "refused": self.count("refused"),
            "send_deadline_s": sum(TIMEOUTS.values()),
            "slowest_send_s": round(max(map(float, self.lines("slowest"))), 3),
            "failovers": self.failovers,
            "retries_beside_a_removed_topic_s": self.retry_seconds,
            "backlog": self.backlog(),
            "dead_letters": self.stores[1].measure()[2],
            "parts": self.parts,
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=2000, metavar="N")
    parser.add_argument("--rounds", type=int, choices=range(1, 5), help="by default 1 for each 10,000")
    parser.add_argument("--real", action="store_true", help="use Apache Kafka, Redis and by default MariaDB")
    parser.add_argument("--database", choices=DATABASES)
    parser.add_argument(
        "--slack",
        type=float,
        default=0.0,
        metavar="SECONDS",
        help="added to the time limits, on a busy machine",
    )
    arguments = parser.parse_args()
    if arguments.messages < 1:
        parser.error("--messages must be at least 1")
    database = arguments.database or ("mariadb" if arguments.real else "sqlite")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    started = time.monotonic()
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        result = Drill(stack, arguments.messages, arguments.rounds, arguments.real, database).run()
        print(json.dumps(result | {"seconds": round(time.monotonic() - started, 1)}, indent=2))
        overruns = [failover["seconds"] - FAILOVER_SECONDS for failover in result["failovers"]]
        overruns.append(result["slowest_send_s"] - result["send_deadline_s"])
        is_late = max(overruns) > arguments.slack
        return int(is_late or any(result[name] for name in ("lost", "handled_twice", "damaged", "backlog")))
    return 130


if __name__ == "__main__":
    sys.exit(main())
