"""`python -m otel_gap`, the same as the `otel-gap` command."""

from otel_gap.cli.main import main

main()
