"""Traces from elsewhere: Jaeger, Tempo and Zipkin over HTTP, and (in `s3`) object stores."""

from otel_gap.sources.backends.http import display_name
from otel_gap.sources.backends.urls import replies

__all__ = ["display_name", "replies"]
