"""Python imports this at start-up, when `otel-gap run` has put this folder on its path."""

import sys

if __name__ == "sitecustomize":
    try:
        from otel_gap.agent.launch import start_tracing

        start_tracing()
    except ImportError:
        sys.stderr.write("otel-gap: " + sys.executable + " is not traced: install otel-gap for that Python\n")
