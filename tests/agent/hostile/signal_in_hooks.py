"""A job's time limit is an `Exception` from a handler, of each shape that handlers have."""

import logging
import signal
from functools import partial

import host
from opentelemetry import trace

logging.disable(logging.WARNING)  # of too many gaps
host.start(min_gap=1e-9)


class JobTimeout(Exception):
    pass


def fire(error):
    global fired
    fired = True
    raise error


def plain(number, frame):
    fire(JobTimeout())


def deleting(number, frame):
    del number, frame
    fire(TimeoutError("too slow"))


def uninstalling(*arguments):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    fire(RuntimeError("too slow"))


class Penalty:
    def __call__(self, _, __):
        fire(KeyError("too slow"))


def work():
    while not fired:
        job = host.tracer.start_span("job", kind=trace.SpanKind.SERVER)
        host.tracer.start_span("step", trace.set_span_in_context(job, {})).end()
        job.end()


handlers = [plain, deleting, uninstalling, Penalty(), partial(Penalty().__call__)]
lost = 0
for turn in range(1000):
    fired = False
    signal.signal(signal.SIGALRM, handlers[turn % len(handlers)])
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0003 + turn % 47 / 1e5)
        work()
        lost += 1
    except (JobTimeout, TimeoutError, RuntimeError, KeyError):
        pass
print(lost, "of 1000 lost")
