"""A seeded fuzzer for the parsers in `otel_gap.sources`. Run it with `python -m benchmarks.fuzz`."""
