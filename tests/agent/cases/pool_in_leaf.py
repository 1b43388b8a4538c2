"""A second of waiting for the pool, which the stock `connect` span covers."""

import threading

import sqlalchemy
from opentelemetry import trace

engine = sqlalchemy.create_engine(
    "sqlite://?check_same_thread=false", poolclass=sqlalchemy.QueuePool, pool_size=1, max_overflow=0
)
threading.Timer(1, engine.connect().close).start()
with trace.get_tracer("app").start_as_current_span("GET /orders", kind=trace.SpanKind.SERVER):
    connection = engine.connect()  # <-
    connection.execute(sqlalchemy.text("select 1"))
