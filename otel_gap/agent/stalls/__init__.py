"""Notices work that has stopped, and says who blocks whom while it is still stuck."""

from otel_gap.agent.stalls.watch import StallWatch

__all__ = ["StallWatch"]
