"""Says that there is a stall: a span, a log record and two gauges."""

import json
import logging
import time
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import asdict
from functools import partial
from typing import Any

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from otel_gap import conventions as names
from otel_gap.agent.background import Worker
from otel_gap.agent.guard import guarded, logger, run_guarded
from otel_gap.agent.observe.consumers.progress import Headers
from otel_gap.agent.observe.stacks import line_attributes
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.stalls.findings import FoundStall
from otel_gap.durations import format_ms
from otel_gap.threads.result import Stall
from otel_gap.threads.wording import chain_lines, headline

_MAX_LINKS = 128  # the SDK's default limit
_MAX_FRAMES = 40
_MAX_BACKLOG = 64  # reports that wait for a dead exporter or a held logging lock

# The SDK keeps the first callback of a gauge for good, so what the gauges show cannot belong to one watch.
_oldest: tuple[float, int] | None = None  # since when, and how many threads


class StallReporter:
    """Writes each stall's span, log record and gauges.

    It never blocks: the exporter may be dead, and a stuck thread may hold the logging lock.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._tracer = runtime.tracer
        self._exports = Worker("stall-export", _MAX_BACKLOG)
        self._logs = Worker("stall-log", _MAX_BACKLOG)
        runtime.meter.create_observable_gauge(
            names.STALL_AGE,
            [partial(_observe_age, runtime)],
            unit="s",
            description="How long the oldest stall has lasted.",
        )
        runtime.meter.create_observable_gauge(
            names.STALL_THREADS,
            [partial(_observe_threads, runtime)],
            unit="{thread}",
            description="Threads and tasks that the oldest stall holds up.",
        )

    def report(self, identity: str, finding: FoundStall, age: float, *, is_update: bool) -> None:
        stall = finding.stall
        opening = (
            f"stall {identity}{' has changed' if is_update else ''}, no progress for {format_ms(age * 1e3)}"
        )
        lines = [f"otel-gap: {opening}", headline(stall), *chain_lines(stall), f"  Cure: {stall.advice}"]
        _send(self._logs, partial(logger.log, logging.ERROR, "%s", "\n".join(lines)))
        headers = [each for suspect in finding.suspects for each in suspect.headers][:_MAX_LINKS]
        now = time.time_ns()
        period = now - int(age * 1e9), now
        _send(
            self._exports,
            partial(self._export, _attributes(identity, finding), finding.contexts, headers, *period),
        )

    def cleared(self, identity: str, stall: Stall, age: float) -> None:
        message = f"otel-gap: stall {identity} at {stall.root} has cleared after {format_ms(age * 1e3)}"
        _send(self._logs, partial(logger.warning, "%s", message))

    def close(self) -> None:
        self.show(None)
        self._exports.stop()
        self._logs.stop()

    @staticmethod
    def show(oldest: tuple[float, int] | None) -> None:
        global _oldest
        _oldest = oldest

    def _export(
        self,
        attributes: dict[str, Any],
        contexts: list[trace.SpanContext],
        headers: list[Headers],
        start: int,
        end: int,
    ) -> None:
        tracer = getattr(self._tracer, "_tracer", self._tracer)  # a proxy's, if the provider came later
        if isinstance(tracer, Tracer):
            tracer = copy(tracer)
            tracer.sampler = ALWAYS_ON  # one stall in a hundred is no use
        links = _links([*contexts, *map(_context_in, headers)])
        span = tracer.start_span(
            names.STALL_SPAN, Context(), attributes=attributes, links=links, start_time=start
        )
        span.set_status(trace.StatusCode.ERROR, attributes[names.STALL_KIND])
        span.end(end)
        if isinstance(tracer, Tracer):  # a stuck process is apt to be killed before the next batch
            tracer.span_processor.force_flush()


def _send(worker: Worker, call: Callable[[], object]) -> None:
    if worker.start():
        worker.submit(call)
    else:  # no more threads, or the main one has ended and waits for the stuck ones
        run_guarded(call)


def _attributes(identity: str, finding: FoundStall) -> dict[str, Any]:
    stall = finding.stall
    attributes: dict[str, Any] = {
        names.STALL_ID: identity,
        names.STALL_KIND: stall.kind.value,
        names.STALL_ROOT: stall.root,
        names.STALL_BLOCKED: stall.blocked,
        names.STALL_BASIS: stall.basis.value,
        names.STALL_CHAIN: json.dumps([asdict(link) for link in stall.chain]),
        names.STALL_ADVICE: stall.advice,
        names.CODE_STACKTRACE: "\n".join(stall.stack[:_MAX_FRAMES]),
    }
    return attributes | line_attributes(finding.at)


def _links(contexts: Iterable[trace.SpanContext | None]) -> list[trace.Link]:
    """One for each trace; the sampled come first, since only they can be looked up."""
    traces: dict[int, trace.SpanContext] = {}
    for context in contexts:
        if context and context.is_valid:
            traces.setdefault(context.trace_id, context)
    ranked = sorted(traces.values(), key=lambda context: not context.trace_flags.sampled)
    return [trace.Link(context) for context in ranked[:_MAX_LINKS]]


@guarded
def _context_in(headers: Headers) -> trace.SpanContext:
    carrier = {name: value.decode(errors="replace") for name, value in headers if isinstance(value, bytes)}
    return trace.get_current_span(propagate.extract(carrier, Context())).get_span_context()


def _observe_age(runtime: Runtime, _: CallbackOptions) -> list[Observation]:
    oldest = _oldest
    return [Observation(time.monotonic() - oldest[0] if oldest else 0.0, runtime.labels())]


def _observe_threads(runtime: Runtime, _: CallbackOptions) -> list[Observation]:
    oldest = _oldest
    return [Observation(oldest[1] if oldest else 0, runtime.labels())]
