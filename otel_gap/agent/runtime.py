"""What every part of the agent is started with."""

from dataclasses import dataclass

from opentelemetry.metrics import Histogram, Meter
from opentelemetry.trace import Tracer, TracerProvider

from otel_gap.agent.providers import resolve, unwrap
from otel_gap.conventions import BUCKET_EDGES, ENVIRONMENT, NAMESPACE
from otel_gap.forks import fork_safe

_OLD_ENVIRONMENT = "deployment.environment"


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """The providers and settings of one running agent."""

    tracer_provider: TracerProvider
    tracer: Tracer
    meter: Meter
    min_gap: float  # seconds
    stall_after: float  # seconds
    stall_exempt: tuple[str, ...] = ()  # glob patterns for the names of long-lived spans

    def labels(self) -> dict[str, str]:
        """What every measurement carries, since Prometheus drops most of a resource's attributes."""
        known = getattr(getattr(unwrap(resolve(self.tracer_provider)), "resource", None), "attributes", {})
        found = {
            NAMESPACE: known.get(NAMESPACE),
            ENVIRONMENT: known.get(ENVIRONMENT) or known.get(_OLD_ENVIRONMENT),
        }
        return {key: str(value) for key, value in found.items() if value}

    def histogram(self, name: str, description: str) -> Histogram:
        histogram = self.meter.create_histogram(
            name, unit="s", description=description, explicit_bucket_boundaries_advisory=BUCKET_EDGES
        )
        return fork_safe(histogram)
