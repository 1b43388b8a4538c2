"""The silent stall: a bulk writer stops with 124 threads behind it, and the agent says why."""

import logging
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import SpanKind, Tracer

from otel_gap.agent.guard import logger
from otel_gap.agent.instrumentor import GapInstrumentor
from otel_gap.agent.trace_file import TraceFile
from otel_gap.conventions import STALL_SPAN
from otel_gap.demo.bulk_writer import Action, BulkWriter, Failures, Limits, Retries
from otel_gap.errors import InputError
from otel_gap.report.terminal import printable

CONSUMERS = 124
STALL_AFTER = 3.0  # seconds, where the default is 30
_LIMITS = Limits(retries=2)  # where the service has five, to keep the demo short
_BETWEEN_CHANGES = 0.4  # seconds, for each consumer
_MOVED_PRODUCT = b"450"  # its category has changed, so its update fails on the new shard
_CURED_FOR = 6  # seconds
_TIMEOUT_SECONDS = 60  # for a machine that is very busy


class _Report(SpanProcessor, logging.Handler):
    """A log handler that keeps the agent's stall reports, and ends the export during the stall."""

    def __init__(self, export: SpanProcessor) -> None:
        logging.Handler.__init__(self)
        self._export = export
        self.messages: list[str] = []
        self.exported = threading.Event()
        self.logged = threading.Event()

    def on_end(self, span: ReadableSpan) -> None:
        if not self.exported.is_set():
            self._export.on_end(span)
        if span.name == STALL_SPAN:
            self.exported.set()

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())
        if record.getMessage().startswith("otel-gap: stall"):
            self.logged.set()


def run(folder: Path) -> None:
    export = folder / "stall.otlp.jsonl"
    export.write_bytes(b"")
    print(
        f"{CONSUMERS} consumers hand product changes to a bulk writer. One update fails, and is retried.\n"
        f"The agent reports a span that makes no progress for {STALL_AFTER:g} s.\n"
    )
    print("1. The flush timer and the retries share one scheduler thread\n", flush=True)
    with _indexing(Retries.SHARED_SCHEDULER, TraceFile(export)) as (report, written):
        _show_throughput(written, report, _TIMEOUT_SECONDS)
        if not (report.logged.wait(1) and report.exported.wait(_TIMEOUT_SECONDS)):
            raise InputError(
                "the agent reported no stall: is it off in OTEL_PYTHON_DISABLED_INSTRUMENTATIONS?"
            )
        print("\n" + "\n".join(map(printable, "\n".join(report.messages).splitlines())))
    print("\n2. The cure: the same writer, with retries on a pool of their own\n", flush=True)
    with _indexing(Retries.SEPARATE_POOL, SpanProcessor()) as (report, written):
        _show_throughput(written, report, _CURED_FOR)
        print(
            "\n" + ("\n".join(report.messages) or "No stall: the writer pauses for the retries, and goes on.")
        )
    print(
        "\nThe stall span was exported while the writer was stuck:\n"
        f"  otel-gap analyze {printable(str(export))}"
    )


def _show_throughput(written: list[Action], report: _Report, seconds: int) -> None:
    sys.stdout.write("  changes written each second:")
    start, before = time.monotonic(), 0
    for second in range(1, seconds + 1):
        # Half a second after each flush, so that the count does not depend on a race with it.
        if report.logged.wait(start + second + 0.5 - time.monotonic()):
            break
        total = len(written)
        print(f" {total - before}", end="", flush=True)
        before = total
    print()


@contextmanager
def _indexing(retries: Retries, export: SpanProcessor) -> Iterator[tuple[_Report, list[Action]]]:
    """The service at work under the agent, with the actions that it has written."""
    report, stop = _Report(export), threading.Event()
    written: list[Action] = []

    def send(actions: Sequence[Action]) -> Failures:
        time.sleep(0.02)
        written.extend(action for action in actions if action.body != _MOVED_PRODUCT)
        return {action: "document missing" for action in actions if action.body == _MOVED_PRODUCT}

    provider = TracerProvider(ALWAYS_ON, Resource.create({"service.name": "product-indexer"}))
    provider.add_span_processor(report)
    agent = GapInstrumentor()
    agent.instrument(
        tracer_provider=provider,
        meter_provider=NoOpMeterProvider(),
        detect="all",
        stall_after=STALL_AFTER,
        stall_exempt=(),
    )
    logger.addHandler(report)
    writer = BulkWriter(send, lambda batch, failures: None, retries, _LIMITS)
    products = count()
    arguments = provider.get_tracer("product-indexer"), writer, products, stop
    consumers = [
        threading.Thread(
            target=_consume, args=(*arguments, number / CONSUMERS), name=f"consumer-{number + 1}"
        )
        for number in range(CONSUMERS)
    ]
    try:
        for consumer in consumers:
            consumer.start()
        yield report, written
    finally:
        agent.uninstrument()
        stop.set()
        writer.abandon()
        for consumer in consumers:
            if consumer.ident:
                consumer.join()
        logger.removeHandler(report)


def _consume(
    tracer: Tracer, writer: BulkWriter, products: Iterator[int], stop: threading.Event, lag: float
) -> None:
    stop.wait(lag * _BETWEEN_CHANGES)
    while not stop.is_set():
        with tracer.start_as_current_span("index product", kind=SpanKind.CONSUMER):
            writer.add(Action(b"%d" % next(products)))
        stop.wait(_BETWEEN_CHANGES)
