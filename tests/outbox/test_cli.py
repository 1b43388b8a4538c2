"""`otel-gap outbox`, and the metrics."""

import json
import os
import signal
import sys
import threading

import pytest
from opentelemetry import metrics
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from werkzeug import Request, Response

from otel_gap import conventions
from otel_gap.cli.main import main
from otel_gap.demo.broker import TOPIC_AUTHORIZATION_FAILED
from otel_gap.outbox.failures import log
from otel_gap.outbox.relay import Relay
from otel_gap.outbox.sql_store import SqlStore
from otel_gap.outbox.status import measure
from tests.outbox.support import EMBEDDED, TOPIC, add_overdue, id_of, new_row, read, resender, rows, serving
from tests.servers import running
from tests.servers.redis import Redis
from tests.support import eventually, otel_gap_cli

_BACKGROUND = ("-sender", "-confirmer")


@pytest.fixture
def sql(sqlite_url):
    return SqlStore(sqlite_url)


@pytest.fixture
def cli(sqlite_url, monkeypatch, capsys):
    """The command line in this process, which saves a second each time: exit code, output, errors."""
    monkeypatch.setenv("OTEL_GAP_OUTBOX_SQL", sqlite_url)

    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_:
            for name, value in (("handlers", []), ("propagate", True), ("level", log.level)):
                patch.setattr(log, name, value)
            # Earlier tests' senders and confirmers may still be failing in the background.
            patch.setattr(log, "filters", [lambda record: not record.threadName.endswith(_BACKGROUND)])
            patch.setattr(sys, "meta_path", list(sys.meta_path))  # the command line shuts pandas out
            patch.setattr(sys, "argv", ["otel-gap", "outbox", *arguments])
            main()
        return exit_.value.code, *capsys.readouterr()

    return run


def kafka_flags(broker):
    return "--kafka", broker.bootstrap, "--kafka-options", json.dumps(EMBEDDED)


def test_status_shows_backlog_age_and_dead_letters(cli, sql):
    dead = new_row(key=b"user\x1b[2J", due_after=None, age=7200, error="why")
    sql.add([new_row(age=600), new_row(), dead])
    code, text, _ = cli("status")
    assert code == 0
    assert text.splitlines()[::2] == ["backlog       2 (2 in SQL)", "dead letters  1", "    why"]
    assert text.splitlines()[1].startswith("oldest        10.")
    assert text.splitlines()[3] == rf"  {dead.id}  coupons  key user\x1b[2J  2.0 h old  retries 0"

    document = json.loads(cli("status", "--format", "json")[1])
    assert 600 <= document.pop("oldest_age_s") < 900
    assert [letter["id"] for letter in document.pop("oldest_dead_letters")] == [dead.id]
    assert document == {
        "schema": 1,
        "backlog": 2,
        "backlog_by_store": {"redis": None, "sql": 2},
        "dead_letters": 1,
        "warnings": [],
    }


@pytest.mark.slow
def test_status_counts_redis_and_warns_if_it_evicts(cli, make_outbox, prefix):
    with Redis("--maxmemory-policy", "allkeys-lfu") as server:
        make_outbox(redis=server.url).send(TOPIC, b"value")
        code, text, warnings = cli("status", "--redis", server.url, "--redis-prefix", prefix)
    assert (code, text.splitlines()[0]) == (0, "backlog       1 (1 in Redis)")
    assert "evicts keys (allkeys-lfu)" in warnings
    assert "has no outbox table" in warnings


@pytest.mark.parametrize("command", ["status", "replay"])
def test_a_wrong_path_is_not_reported_as_an_empty_outbox(cli, tmp_path, command):
    code, text, error = cli(command)
    assert (code, text, os.listdir(tmp_path)) == (2, "", [])
    assert "has no outbox table: check --sql" in error


def test_bad_input_is_one_line_without_secrets(cli, sql, nowhere, tmp_path):
    sql.add([new_row(due_after=600)])
    (tmp_path / "text.db").write_text("not a database, but long enough to have a header" * 10)
    relay = ("relay", "--kafka", nowhere, "--once")
    for arguments, words in [
        (("status", "--redis", f"redis://:hunter2@{nowhere}"), f"Redis at redis://{nowhere} failed"),
        (("status", "--redis", f"redis://:hunter2@{nowhere}?typo=1"), "typo"),
        (("status", "--sql", f"postgresql+psycopg://u:hunter2@{nowhere}/db"), "SQL at postgresql://"),
        (("status", "--sql", f"mariadb+pymysql://u:hunter2@{nowhere}/db?typo=1"), "typo"),
        (("status", "--sql", f"sqlite:///{tmp_path}/text.db"), "file is not a database"),
        ((*relay, "--redis", f"redis://:hunter2@{nowhere}"), "Redis at"),
        ((*relay, "--kafka-options", "{sasl_plain_password: hunter2}"), "is a JSON object"),
        ((*relay, "--lease", "60"), "--lease: '60' is not a duration"),
        ((*relay, "--interval", "0"), "--interval must be at least 1ms"),
        (("status", "--sql-timeout", "0"), "--sql-timeout must be at least 1ms"),
        (("replay", "--id", "f" * 32), "no dead letter matches"),
    ]:
        code, _, error = cli(*arguments)
        assert (code, error.count("\n")) == (2, 1), error
        assert words in error
        assert "hunter2" not in error


def test_replay_sends_dead_letters_or_leaves_them_to_the_relay(cli, sql, broker):
    first, second, due = new_row(due_after=None), new_row(due_after=None), new_row()
    sql.add([first, second, due])
    assert cli("replay", "--id", first.id, *kafka_flags(broker))[:2] == (0, "1 sent again\n")
    assert cli("replay")[:2] == (0, "1 left for the relay to send\n")
    assert cli("replay")[:2] == (0, "no dead letters\n")
    assert cli("relay", "--once", *kafka_flags(broker))[:2] == (0, "2 sent again\n")
    assert sorted(id_of(record) for record in read(broker.bootstrap, 3)) == sorted(rows(sql))


@pytest.mark.slow
def test_two_relays_send_each_overdue_message_once_and_stop_on_sigterm(
    sql, sqlite_url, broker, redis_server, redis, prefix, tmp_path
):
    command = [sys.executable, "-m", "otel_gap", "outbox", "relay", *kafka_flags(broker), "--sql", sqlite_url]
    command += ["--redis", redis_server.url, "--redis-prefix", prefix, "--interval=10ms", "--backoff=1h"]

    def relay(name):
        return running(command, tmp_path / name, lambda: "relaying" in (tmp_path / name).read_text())

    with relay("one") as one, relay("two") as two:
        sent = [add_overdue(redis, key=None) for _ in range(300)]
        eventually(lambda: sum(row.retry_count for row in rows(sql).values()) >= 300, "the retries")
        for process in (one, two):
            process.send_signal(signal.SIGTERM)
        assert [one.wait(60), two.wait(60)] == [0, 0]
    assert {row.retry_count for row in rows(sql).values()} == {1}
    assert sorted(id_of(record) for record in read(broker.bootstrap, 300)) == sorted(sent)


@pytest.mark.slow
def test_the_relay_exports_its_metrics_over_otlp(sql, sqlite_url, broker, redis_server, redis, prefix):
    sql.add([new_row(age=600), new_row(), new_row(due_after=None, age=9000)])
    waiting = new_row()
    redis.add(waiting.id, waiting.entry, 600)
    exported = {}

    @Request.application
    def collector(request):
        for resource in ExportMetricsServiceRequest.FromString(request.data).resource_metrics:
            for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
                for point in getattr(metric, metric.WhichOneof("data")).data_points:
                    labels = [f"{label.key}={label.value.string_value}" for label in point.attributes]
                    exported[metric.name, metric.unit, *labels] = point.as_int or point.as_double
        return Response()

    with serving(collector) as url:
        stores = ("--sql", sqlite_url, "--redis", redis_server.url, "--redis-prefix", prefix)
        environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": url}
        result = otel_gap_cli("outbox", "relay", "--once", *stores, *kafka_flags(broker), env=environment)
    assert (result.returncode, result.stdout) == (0, "2 sent again\n")
    assert 600 <= exported.pop((conventions.OUTBOX_OLDEST_AGE, "s")) < 900
    assert exported == {
        (conventions.OUTBOX_BACKLOG, "{message}", "otel_gap.outbox.store=redis"): 1,
        (conventions.OUTBOX_BACKLOG, "{message}", "otel_gap.outbox.store=sql"): 2,
        (conventions.OUTBOX_DEAD_LETTERS, "{message}"): 1,
        (conventions.OUTBOX_RETRIES, "{message}"): 2,
    }


@pytest.mark.slow
def test_confirmations_are_counted_by_store_from_zero(make_outbox, sql, redis_server, monkeypatch):
    reader = InMemoryMetricReader()
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)

    def settled():
        (metric,) = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        assert metric.name == conventions.OUTBOX_SETTLED
        return {point.attributes[conventions.OUTBOX_STORE]: point.value for point in metric.data.data_points}

    outbox, row = make_outbox(redis=redis_server.url), new_row()
    assert settled() == {"redis": 0, "sql": 0}
    sql.add([row])
    ids = [row.id, *(outbox.send(TOPIC, b"value") for _ in range(3))]
    outbox.confirm(ids)
    outbox.confirm(ids)
    assert settled() == {"redis": 3, "sql": 1}


def test_status_counts_the_dead_letters_that_it_does_not_list(cli, sql):
    sql.add([new_row(due_after=None) for _ in range(13)])
    assert cli("status")[1].splitlines()[-1] == "  and 3 more"


def test_a_database_that_is_down_gives_no_figures(nowhere):
    status = measure(None, SqlStore(f"postgresql+psycopg://user@{nowhere}/db"))
    assert (status.backlog, status.oldest_age, status.dead_letters, len(status.failures)) == (
        {},
        None,
        None,
        1,
    )


def test_after_a_refusal_replay_leaves_the_rest_to_the_relay(cli, sql, broker, monkeypatch):
    monkeypatch.setattr("otel_gap.outbox.sql_store._BATCH_ROWS", 1)
    sql.add([new_row(due_after=None) for _ in range(3)])
    broker.fail_next(TOPIC_AUTHORIZATION_FAILED)
    assert cli("replay", *kafka_flags(broker))[:2] == (
        0,
        "1 not taken by Kafka, 3 left for the relay to send\n",
    )


def test_a_missing_exporter_prints_its_install_command(cli, nowhere, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{nowhere}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    monkeypatch.delenv("OTEL_METRICS_EXPORTER", raising=False)
    monkeypatch.setattr(metrics, "get_meter_provider", metrics.NoOpMeterProvider)
    monkeypatch.setitem(sys.modules, "opentelemetry.exporter.otlp.proto.grpc.metric_exporter", None)
    code, _, error = cli("relay", "--once", "--kafka", nowhere)
    assert (code, "pip install opentelemetry-exporter-otlp-proto-grpc" in error) == (2, True)


def test_the_relay_outlasts_a_database_that_is_not_there_yet(tmp_path, broker, monkeypatch, caplog):
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # it is not on the main thread here
    sql = SqlStore(f"sqlite:///{tmp_path}/later/outbox.db", timeout=60)
    with resender(sql, broker.bootstrap) as sending:
        relay = Relay(None, sql, sending, lease=60)
        (thread := threading.Thread(target=relay.run, args=(0.01,), daemon=True)).start()
        eventually(lambda: "unable to open database file; trying again" in caplog.text, "a warning")
        (tmp_path / "later").mkdir()
        sql.add([row := new_row()])
        assert id_of(read(broker.bootstrap, 1)[0]) == row.id
        relay._on_signal(signal.SIGTERM, None)
        thread.join(60)
    assert not thread.is_alive()
