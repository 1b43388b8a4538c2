"""The process behind `otel-gap outbox relay`, which runs the mover and the resender."""

import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

from otel_gap.errors import InputError
from otel_gap.outbox.failures import OutboxError, ThrottledWarnings, log
from otel_gap.outbox.mover import move_overdue
from otel_gap.outbox.redis_store import RedisStore
from otel_gap.outbox.resender import Resender
from otel_gap.outbox.sql_store import SqlStore

_WORDS = {
    "moved": "moved to SQL",
    "sent": "sent again",
    "failed": "not taken by Kafka",
    "dead": "kept as dead letters",
    "due": "left for the relay to send",
}


def summary(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]:,} {words}" for name, words in _WORDS.items() if counts[name])


def start_metric_export() -> None:
    """Over OTLP, if the environment names an endpoint and no launcher has set up the SDK."""

    def setting(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_METRICS_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    is_off = os.environ.get("OTEL_METRICS_EXPORTER") == "none"
    if is_off or not setting("ENDPOINT") or isinstance(metrics.get_meter_provider(), MeterProvider):
        return
    protocol = "grpc" if setting("PROTOCOL") == "grpc" else "http"
    try:
        exporters = import_module(f"opentelemetry.exporter.otlp.proto.{protocol}.metric_exporter")
    except ImportError:
        raise InputError(
            f"for metrics, run: pip install opentelemetry-exporter-otlp-proto-{protocol}"
        ) from None
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "otel-gap-outbox-relay"}))
    reader = PeriodicExportingMetricReader(exporters.OTLPMetricExporter())
    metrics.set_meter_provider(MeterProvider([reader], resource))  # it exports once more at exit


class Relay:
    """The two jobs, each in a thread of its own, so that a slow broker holds up no move."""

    def __init__(self, redis: RedisStore | None, sql: SqlStore, resender: Resender, *, lease: float) -> None:
        self._redis, self._sql, self._resender, self._lease = redis, sql, resender, lease
        self._stop = threading.Event()

    def run_once(self) -> Counter[str]:
        """One pass of each job. Rows are sent even if Redis fails, which is raised afterwards."""
        try:
            counts = sum(self._move(), Counter[str]())
        finally:
            resent = sum(self._resender.resend_due(self._stop), Counter[str]())
        return counts + resent

    def run(self, interval: float) -> None:
        """Until SIGTERM or SIGINT, after which the batches in flight are finished."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        jobs = self._move, partial(self._resender.resend_due, self._stop, interval=interval)
        with ThreadPoolExecutor(thread_name_prefix="otel-gap-outbox-relay") as threads:
            for job in [threads.submit(self._repeat, job, interval) for job in jobs]:
                job.result()

    def _on_signal(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which loses nothing
        self._stop.set()

    def _repeat(self, job: Callable[[], Iterator[Counter[str]]], interval: float) -> None:
        warnings = ThrottledWarnings()
        try:
            while not self._stop.is_set():
                try:
                    for counts in filter(None, job()):
                        log.info("%s", summary(counts))
                except OutboxError as error:
                    warnings.warn("%s; trying again", error)
                self._stop.wait(interval)
        finally:
            self._stop.set()  # half a relay would look healthy, so a bug in one job ends both

    def _move(self) -> Iterator[Counter[str]]:
        if self._redis:
            yield move_overdue(self._redis, self._sql, lease=self._lease, stop=self._stop)
