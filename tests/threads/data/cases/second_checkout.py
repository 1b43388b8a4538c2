"""Each request holds one pooled connection and asks for a second."""

import faulthandler
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from opentelemetry import trace
from sqlalchemy import QueuePool, create_engine, exc

engine = create_engine(
    "sqlite://",
    poolclass=QueuePool,
    pool_size=3,
    max_overflow=0,
    pool_timeout=4,
    connect_args={"check_same_thread": False},
)
all_in = threading.Barrier(3)


def stamp():
    with suppress(exc.TimeoutError):
        engine.connect().close()


def request():
    with (
        trace.get_tracer("api").start_as_current_span("GET /me", kind=trace.SpanKind.SERVER),
        engine.connect(),
    ):
        all_in.wait()
        stamp()


if "dump" in sys.argv:
    faulthandler.dump_traceback_later(2)
with ThreadPoolExecutor(3, "web") as pool:
    for _ in range(3):
        pool.submit(request)
