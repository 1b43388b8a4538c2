"""The half that runs inside the user's process. It must never harm its host."""

THREAD_PREFIX = "otel-gap-"  # how the names of its own threads begin
