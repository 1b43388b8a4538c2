"""A rule, whatever the format that it is written in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import quote_plus

from otel_gap.alerts.conditions import Condition, Labels
from otel_gap.alerts.promql import CLASSIC_LABEL, SERVICE_NAME, Match, Names, quoted
from otel_gap.alerts.replay import Minutes
from otel_gap.alerts.service import ServiceSelector
from otel_gap.conventions import CAUSE, DESTINATION, ENVIRONMENT, NAMESPACE, SPAN_NAME, Cause

# Of the address of `serve`'s page.
_PARAMETERS = {
    "service": SERVICE_NAME,
    "namespace": NAMESPACE,
    "environment": ENVIRONMENT,
    "span": SPAN_NAME,
    "cause": CAUSE,
}


@dataclass(frozen=True)
class Value:
    """Stands for the value that a firing alert has for this attribute."""

    attribute: str
    in_url: bool = False  # escaped, and empty if the alert lacks it


Text = str | tuple[str | Value, ...]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """One alert: its condition, its subject and its texts."""

    name: str
    condition: Condition
    hold_minutes: int = 0
    severity: str = "warning"
    is_symptom: bool = False  # of an incident in a service, which raises one such alert at a time
    always_fires: bool = False  # a symptom that needs an action of its own
    service: ServiceSelector | None = None  # that it is for, if not for all
    span: Match | None = None
    family: str = ""  # shared by rules that differ only in their subjects and numbers
    summary: Text
    cause: Text = ""
    advice: str
    example_trace: str = ""
    origin: str  # where its numbers came from
    runbook: str  # a heading of the runbook
    fires_on: str  # the condition in a few words
    fired: int | None = None  # on the export; None if traces cannot tell, or if `met` does
    met: tuple[tuple[ServiceSelector, Minutes], ...] | None = (
        None  # when each of its series would have, on the export
    )

    @property
    def kind(self) -> str:
        return self.name.partition("_")[0]

    @property
    def labels(self) -> Labels:
        """By attribute."""
        matches = (self.service.job if self.service else None, self.span)
        return {match.attribute: match.example for match in matches if match}


@dataclass(frozen=True, kw_only=True)
class RuleSet:
    """Rules, and the user's choices that hold for them all."""

    rules: tuple[Rule, ...]
    names: Names
    severity: str | None
    extra_labels: Labels
    runbook_url: str
    serve_url: str | None = None
    copied_labels: tuple[str, ...] = ()  # from the receiver's series of the same service

    def labels(self, rule: Rule) -> dict[str, Text]:
        own = {self.names.label(attribute): value for attribute, value in rule.labels.items()}
        return {**own, "severity": self.severity or rule.severity, **dict(sorted(self.extra_labels.items()))}

    def annotations(self, rule: Rule) -> dict[str, Text]:
        annotations = {
            "summary": rule.summary,
            "cause": rule.cause,
            "advice": rule.advice,
            "example_trace": rule.example_trace,
            "threshold": rule.origin,
            "runbook_url": f"{self.runbook_url}#{rule.runbook}",
            "finding_url": self._finding_url(rule),
        }
        return {key: text for key, text in annotations.items() if text}

    def _finding_url(self, rule: Rule) -> Text:
        """Not by a learnt rule's cause: it fires on any."""
        if not (self.serve_url and rule.is_symptom):
            return ""
        known = (SERVICE_NAME, *rule.condition.by)
        chosen: dict[str, str | Value] = {
            name: Value(attribute, in_url=True)
            for name, attribute in _PARAMETERS.items()
            if attribute in known
        }
        if rule.span:
            chosen["span"] = quote_plus(rule.span.example)
        if DESTINATION in known:
            chosen["cause"] = Cause.KAFKA_WAIT.value
        parts = [part for name, value in chosen.items() for part in (f"&{name}=", value)]
        return f"{self.serve_url.rstrip('/')}/?service=", *parts[1:]

    def templates(self, texts: Mapping[str, Text]) -> dict[str, str]:
        """As Go templates. None has a `$`, which Grafana would take for an environment variable."""
        return {key: "".join(map(self._template, _parts(text))) for key, text in texts.items()}

    def _template(self, part: str | Value) -> str:
        if isinstance(part, str):
            return re.sub(r"\$|\{(?=[{$]|\Z)", lambda match: f"{{{{ {quoted(match.group())} }}}}", part)
        label = self.names.label(part.attribute)
        if part.in_url:
            return f"{{{{ index .Labels {quoted(label)} | urlquery }}}}"
        action = f".Labels.{label}" if CLASSIC_LABEL.fullmatch(label) else f"index .Labels {quoted(label)}"
        return f"{{{{ {action} }}}}"


def expanded(texts: Mapping[str, Text], labels: Labels) -> dict[str, str]:
    """What the texts read on an alert that has these attributes."""

    def filled(part: str | Value) -> str:
        if isinstance(part, str):
            return part
        return quote_plus(labels[part.attribute]) if part.in_url else labels[part.attribute]

    return {key: "".join(map(filled, _parts(text))) for key, text in texts.items()}


def _parts(text: Text) -> tuple[str | Value, ...]:
    return (text,) if isinstance(text, str) else text
