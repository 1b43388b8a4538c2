"""What the cases need around them, and how their answers are read."""

import asyncio
import inspect
import linecache
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvloop
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from otel_gap import GapInstrumentor

WAIT = 0.4
CASES = {}


@dataclass
class Case:
    cause: str
    run: object
    has_line: bool

    def is_named_by(self, gap, stage):
        """On a busy machine, work can truly be starved. The scheduler's own count must then agree."""
        if gap and gap.name == "gap starved" and self.cause in ("cpu", "gil"):
            return run_delay() - stage.run_delay >= (gap.end_time - gap.start_time) * 0.45
        return bool(gap) and gap.name == f"gap {self.cause}"

    def is_located_by(self, gap):
        return not self.has_line or bool(gap and names_the_marked_line(gap))


def case(cause, *, on_uvloop_too=False, has_line=True):
    def register(function):
        name = function.__name__
        if not inspect.iscoroutinefunction(function):
            CASES[name] = Case(cause, function, has_line)
            return function
        CASES[name] = Case(cause, lambda stage: asyncio.run(function(stage)), has_line)
        if on_uvloop_too:
            CASES[f"{name}_on_uvloop"] = Case(cause, lambda stage: uvloop.run(function(stage)), has_line)
        return function

    return register


def run_delay():
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1])


def spin(seconds=WAIT):
    end = time.monotonic() + seconds
    while time.monotonic() < end: ...  # <-  # fmt: skip


class Stage(ExitStack):
    def __enter__(self):
        self.run_delay = run_delay()
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("app")
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        GapInstrumentor().instrument(tracer_provider=self.provider, detect="all")
        self.callback(GapInstrumentor().uninstrument)
        return self

    def request(self, name="request"):
        return self.tracer.start_as_current_span(name, kind=SpanKind.SERVER)

    def start(self, work, *arguments):
        thread = threading.Thread(target=work, args=arguments)
        thread.start()
        self.callback(thread.join)
        return thread

    def later(self, work, *arguments):
        return self.start(lambda: (time.sleep(WAIT), work(*arguments)))

    def slow_server(self):
        command = [sys.executable, "-I", Path(__file__).with_name("slow_server.py"), str(WAIT)]
        server = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
        self.callback(server.kill)
        self.port = int(server.stdout.readline())
        return f"http://127.0.0.1:{self.port}"

    @contextmanager
    def instrumented(self, instrumentor):
        instrumentor.instrument(tracer_provider=self.provider)
        try:
            yield
        finally:
            instrumentor.uninstrument()

    def gap(self):
        """The longest gap of the request."""
        self.provider.force_flush()
        spans = self.exporter.get_finished_spans()
        requests = {span.context.span_id for span in spans if span.name.endswith("request")}
        gaps = [span for span in spans if span.name.startswith("gap ") and span.parent.span_id in requests]
        return max(gaps, key=lambda span: span.end_time - span.start_time, default=None)


def names_the_marked_line(gap):
    file, line = gap.attributes.get("code.file.path", ""), gap.attributes.get("code.line.number", 0)
    return "# <-" in linecache.getline(file, line)
