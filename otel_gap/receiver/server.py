"""Runs the receiver until it is told to stop."""

import gc
import signal
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import closing

from otel_gap.api import Analysis
from otel_gap.errors import InputError
from otel_gap.receiver.connections import http_server
from otel_gap.receiver.grpc import grpc_server
from otel_gap.receiver.http import application
from otel_gap.receiver.pipeline import Pipeline
from otel_gap.receiver.settings import ServeSettings, Tls
from otel_gap.sources.workers import Pool

_CLOSE_SECONDS = 4
_LAST_SCRAPE_SECONDS = 20  # longer than a usual scrape interval, shorter than Kubernetes' grace period


def serve(settings: ServeSettings, say: Callable[[str], None]) -> Analysis | None:
    """After SIGTERM or SIGINT, analyses all that it holds and returns the analysis of the recent traces."""
    if settings.tls:
        _check(settings.tls)
    with closing(Pool()) as decoders:
        decoders.start()
        pipeline = Pipeline(settings, decoders)
        if pipeline.store:
            pipeline.store.open()
        if pipeline.exporter:
            pipeline.exporter.start()
        return _serve(settings, pipeline, say)


def _serve(settings: ServeSettings, pipeline: Pipeline, say: Callable[[str], None]) -> Analysis | None:
    signals: list[int] = []  # not an Event, whose lock a handler could find taken by its own thread
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: signals.append(number))
    # Arrow and NumPy let go of the GIL on most calls, and would wait 5 ms each time behind a decoder.
    sys.setswitchinterval(0.0005)
    gc.freeze()
    app = application(pipeline.intake, settings, pipeline.history, metrics=pipeline.metrics)
    with http_server(app, settings) as http_port, grpc_server(pipeline.intake, settings) as grpc_port:
        url = f"{'https' if settings.tls else 'http'}://{settings.address(http_port)}"
        say(f"OTLP/HTTP on {url}, OTLP/gRPC on {settings.address(grpc_port)}")
        say(f"Metrics at {url}/metrics, the report at {url}/")
        while not signals:
            time.sleep(min(1, max(0.05, settings.quiet / 4)))
            pipeline.sweep(time.monotonic())
        pipeline.intake.close()
        pipeline.sweep()
        if pipeline.store and not pipeline.store.close(_CLOSE_SECONDS):
            say("The newest history could not be stored")
        if pipeline.exporter and not pipeline.exporter.close(_CLOSE_SECONDS):
            say("The newest gaps could not be sent to --export-to")
        say(f"Stopping, with all {pipeline.analyzed_spans:,} spans analysed")

        def unseen() -> bool:
            return pipeline.scraped_spans not in (None, pipeline.analyzed_spans)

        if unseen():
            say(f"Waiting up to {_LAST_SCRAPE_SECONDS} s for a last scrape; another signal ends the wait")
        deadline = time.monotonic() + _LAST_SCRAPE_SECONDS
        while unseen() and len(signals) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)
    return pipeline.latest.analysis()


def _check(tls: Tls) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise InputError(
            f"{tls.certificate} and {tls.key} must be a PEM certificate and its plain key: {error.strerror}"
        ) from None
