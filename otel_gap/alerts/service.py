"""A service of an export, and the matchers that find its series."""

from dataclasses import dataclass

from otel_gap.alerts.promql import SERVICE, Match, regex_literal
from otel_gap.conventions import ENVIRONMENT, NAMESPACE


@dataclass(frozen=True)
class ServiceSelector:
    """A service's name, namespace and environment. None matches any, and an empty text matches none."""

    name: str
    namespace: str | None = None
    environment: str | None = None

    def __str__(self) -> str:
        name = f"{self.namespace}/{self.name}" if self.namespace else self.name
        return f"{name} ({self.environment})" if self.environment else name

    @property
    def qualifiers(self) -> tuple[str, ...]:
        return (self.namespace or "", self.environment or "") if self.namespace or self.environment else ()

    @property
    def job(self) -> Match:
        """The agent's `job` is `namespace/name` for a service that has a namespace."""
        prefix = ".+" if self.namespace is None else regex_literal(self.namespace)
        return Match(SERVICE, "=~", f"({prefix}/)?" * bool(prefix) + regex_literal(self.name), self.name)

    @property
    def matches(self) -> tuple[Match, ...]:
        """A series without the label matches too: an older agent has neither, and must not go unwatched."""
        wanted = {NAMESPACE: self.namespace, ENVIRONMENT: self.environment}
        return self.job, *(
            Match(attribute, "=~", f"{regex_literal(value)}|", value)
            for attribute, value in wanted.items()
            if value is not None
        )
