"""Says that there is a stall: a span, a log record and two gauges."""

import json
import logging
import threading
import time
from collections import deque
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
from otel_gap.agent.guard import guarded, logger
from otel_gap.agent.runtime import Runtime
from otel_gap.agent.stalls.actors import AGENT_THREADS
from otel_gap.agent.stalls.consumers import Headers
from otel_gap.agent.stalls.findings import Finding
from otel_gap.durations import format_ms
from otel_gap.threads.result import Stall
from otel_gap.threads.wording import chain_lines, headline

_MOST_LINKS = 128  # the SDK's default limit
_MOST_FRAMES = 40
_BACKLOG = 64  # reports that wait for a dead exporter or a held logging lock

# The SDK keeps the first callback of a gauge for good, so what the gauges show cannot belong to one watch.
_oldest: tuple[float, int] | None = None  # since when, and how many threads


class Reporter:
    """Never blocks: the exporter may be dead, and a stuck thread may hold the logging lock."""

    def __init__(self, runtime: Runtime) -> None:
        self._tracer = runtime.tracer
        self._exports = _Courier("export")
        self._logs = _Courier("log")
        runtime.meter.create_observable_gauge(
            names.STALL_AGE, [_observe_age], unit="s", description="How long the oldest stall has lasted."
        )
        runtime.meter.create_observable_gauge(
            names.STALL_THREADS,
            [_observe_threads],
            unit="{thread}",
            description="Threads and tasks that the oldest stall holds up.",
        )

    def report(self, identity: str, finding: Finding, age: float, *, is_update: bool) -> None:
        stall = finding.stall
        opening = (
            f"stall {identity}{' has changed' if is_update else ''}, no progress for {format_ms(age * 1e3)}"
        )
        lines = [f"otel-gap: {opening}", headline(stall), *chain_lines(stall), f"  Cure: {stall.advice}"]
        self._logs.send(partial(logger.log, logging.ERROR, "%s", "\n".join(lines)))
        headers = [each for suspect in finding.suspects for each in suspect.headers][:_MOST_LINKS]
        now = time.time_ns()
        period = now - int(age * 1e9), now
        self._exports.send(
            partial(self._export, _attributes(identity, finding), finding.contexts, headers, *period)
        )

    def cleared(self, identity: str, stall: Stall, age: float) -> None:
        message = f"otel-gap: stall {identity} at {stall.root} has cleared after {format_ms(age * 1e3)}"
        self._logs.send(partial(logger.warning, "%s", message))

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


class _Courier:
    """Runs calls in order, on a thread that exists only while there are any. For the watchdog to use."""

    def __init__(self, name: str) -> None:
        self._name = f"{AGENT_THREADS}stall-{name}"
        self._calls: deque[Callable[[], object]] = deque(maxlen=_BACKLOG)
        self._lock = threading.Lock()  # guards `_is_out` against `_calls`, and is never held across a call
        self._is_out = False

    def send(self, call: Callable[[], object]) -> None:
        with self._lock:
            self._calls.append(call)
            was_out, self._is_out = self._is_out, True
        if not was_out:
            try:
                threading.Thread(target=self._deliver, name=self._name, daemon=True).start()
            except RuntimeError:  # no more threads, or the main one has ended and waits for the stuck ones
                self._deliver()

    def _deliver(self) -> None:
        while True:
            with self._lock:
                if not self._calls:
                    self._is_out = False
                    return
                call = self._calls.popleft()
            _make(call)


@guarded
def _make(call: Callable[[], object]) -> None:
    call()


def _attributes(identity: str, finding: Finding) -> dict[str, Any]:
    stall, at = finding.stall, finding.at
    attributes: dict[str, Any] = {
        names.STALL_ID: identity,
        names.STALL_KIND: stall.kind.value,
        names.STALL_ROOT: stall.root,
        names.STALL_BLOCKED: stall.blocked,
        names.STALL_BASIS: stall.basis.value,
        names.STALL_CHAIN: json.dumps([asdict(link) for link in stall.chain]),
        names.STALL_ADVICE: stall.advice,
        names.CODE_STACKTRACE: "\n".join(stall.stack[:_MOST_FRAMES]),
    }
    if at:
        attributes |= {
            names.CODE_FILE: at.file,
            names.CODE_FUNCTION: at.function,
            names.CODE_LINE: at.line or 0,
        }
    return attributes


def _links(contexts: Iterable[trace.SpanContext | None]) -> list[trace.Link]:
    """One for each trace; the sampled come first, since only they can be looked up."""
    traces: dict[int, trace.SpanContext] = {}
    for context in contexts:
        if context and context.is_valid:
            traces.setdefault(context.trace_id, context)
    ranked = sorted(traces.values(), key=lambda context: not context.trace_flags.sampled)
    return [trace.Link(context) for context in ranked[:_MOST_LINKS]]


@guarded
def _context_in(headers: Headers) -> trace.SpanContext:
    carrier = {name: value.decode(errors="replace") for name, value in headers if isinstance(value, bytes)}
    return trace.get_current_span(propagate.extract(carrier, Context())).get_span_context()


def _observe_age(_: CallbackOptions) -> list[Observation]:
    oldest = _oldest
    return [Observation(time.monotonic() - oldest[0] if oldest else 0.0)]


def _observe_threads(_: CallbackOptions) -> list[Observation]:
    oldest = _oldest
    return [Observation(oldest[1] if oldest else 0)]
