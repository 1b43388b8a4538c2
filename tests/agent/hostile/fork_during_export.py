"""Forks while a slow exporter holds its lock for a gap, and a signal's handler raises meanwhile."""

import os
import signal
import sys
import threading
import time

import host
from opentelemetry.sdk.trace import SpanProcessor

lock = threading.Lock()


class SlowExporter(SpanProcessor):
    def on_end(self, span):
        with lock:
            time.sleep(1 if span.name.startswith("gap") else 0)


host.provider.add_span_processor(SlowExporter())
host.start()
with host.request():
    time.sleep(0.2)
time.sleep(0.05)
signal.signal(signal.SIGALRM, lambda *_: sys.exit(3))
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    if not os.fork():
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        host.tracer.start_span("in the child").end()
        os._exit(7 + len(signal.pthread_sigmask(signal.SIG_BLOCK, ())))
    time.sleep(20)
finally:
    print(os.waitstatus_to_exitcode(os.wait()[1]))
