"""What every part of the agent is started with."""

from dataclasses import dataclass

from opentelemetry.metrics import Histogram, Meter
from opentelemetry.trace import Tracer, TracerProvider

from otel_gap.conventions import BUCKET_EDGES
from otel_gap.forks import fork_safe


@dataclass(frozen=True, kw_only=True)
class Runtime:
    tracer_provider: TracerProvider
    tracer: Tracer
    meter: Meter
    min_gap: float  # seconds
    stall_after: float  # seconds
    stall_exempt: tuple[str, ...] = ()  # glob patterns for the names of long-lived spans

    def histogram(self, name: str, description: str) -> Histogram:
        histogram = self.meter.create_histogram(
            name, unit="s", description=description, explicit_bucket_boundaries_advisory=BUCKET_EDGES
        )
        return fork_safe(histogram)
