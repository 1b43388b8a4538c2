"""OTLP in, gap metrics out."""
