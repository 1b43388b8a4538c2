"""The server behind `otel-gap serve`: it receives OTLP, and gives gaps as metrics, pages and spans."""
