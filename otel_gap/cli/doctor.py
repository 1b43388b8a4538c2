"""`otel-gap doctor`: what the agent does in this environment."""

from otel_gap.cli.output import write_result


def command() -> None:
    """Print which parts of the agent are on here, which are off, and why."""
    from otel_gap.agent.doctor import report

    write_result(report())
