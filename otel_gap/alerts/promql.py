"""Metrics as Prometheus names them, and the only place where text is put into PromQL."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from textwrap import indent

from otel_gap.alerts.choices import Translation
from otel_gap.conventions import ENVIRONMENT, NAMESPACE

SERVICE = "service.name"  # stands for whichever label the route gives the service
SERVICE_NAME = "otel_gap.service"  # without the namespace, which `job` has on some alerts only
SOURCE = "otel_gap.source"  # "serve" on the receiver's series; the agent's have none
SERVICE_KEY = (SERVICE, NAMESPACE, ENVIRONMENT)  # services that differ in any of these are never added up

CLASSIC_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
CLASSIC_METRIC = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LINE = 100


@dataclass(frozen=True)
class Metric:
    """A metric, by its name in OpenTelemetry."""

    name: str
    suffix: str = ""  # for its unit or kind, where the route adds one
    translated: bool = True  # False for a name that the user read off Prometheus


@dataclass(frozen=True)
class Names:
    """How one Prometheus spells OpenTelemetry's metrics and attributes."""

    translation: Translation = Translation.UNDERSCORES_WITH_SUFFIXES
    service_label: str = "job"

    def label(self, attribute: str) -> str:
        return self.service_label if attribute == SERVICE else self._escaped(attribute)

    def metric(self, metric: Metric) -> str:
        if not metric.translated:
            return metric.name
        suffixes = self.translation in (Translation.UNDERSCORES_WITH_SUFFIXES, Translation.DOTS_WITH_SUFFIXES)
        return self._escaped(metric.name) + (metric.suffix if suffixes else "")

    def labels(self, attributes: Iterable[str]) -> str:
        return ", ".join(_label_token(self.label(attribute)) for attribute in attributes)

    def _escaped(self, name: str) -> str:
        dots = self.translation in (Translation.DOTS_WITH_SUFFIXES, Translation.NONE)
        return name if dots else name.replace(".", "_")


@dataclass(frozen=True)
class Match:
    """A label matcher."""

    attribute: str
    operator: str
    value: str
    example: str  # a value that it matches, for the generated tests


@dataclass(frozen=True)
class SeriesSelector:
    """The series of one metric that pass some matchers."""

    metric: Metric
    matches: tuple[Match, ...] = ()
    part: str = ""  # of a histogram: _count, _sum or _bucket

    def where(self, *matches: Match) -> "SeriesSelector":
        return replace(self, matches=self.matches + matches)

    def count(self) -> "SeriesSelector":
        return replace(self, part="_count")

    def sum(self) -> "SeriesSelector":
        return replace(self, part="_sum")

    def buckets(self) -> "SeriesSelector":
        return replace(self, part="_bucket")

    def bucket(self, edge: float) -> "SeriesSelector":
        """A whole number is `le="1"` or `le="1.0"`, by version and route."""
        text = number(edge)
        either = Match("le", "=~", f"{text}([.]0)?", text)
        return self.buckets().where(either if edge == int(edge) else equals("le", text))

    def selector(self, names: Names) -> str:
        return self._written(names, [(m.attribute, m.operator, m.value) for m in self.matches])

    def example(self, names: Names, labels: Mapping[str, str]) -> str:
        """One series that the selector matches."""
        values = {**{match.attribute: match.example for match in self.matches}, **labels}
        return self._written(names, [(attribute, "=", value) for attribute, value in values.items()])

    def _written(self, names: Names, matches: list[tuple[str, str, str]]) -> str:
        name = names.metric(self.metric) + self.part
        parts = [
            f"{names.labels([attribute])}{operator}{quoted(value)}" for attribute, operator, value in matches
        ]
        if not CLASSIC_METRIC.fullmatch(name):
            name, parts = "", [quoted(name), *parts]
        return name + ("{" + ", ".join(parts) + "}" if parts else "")


def equals(attribute: str, value: str) -> Match:
    return Match(attribute, "=", value, value)


def regex_literal(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def quoted(text: str) -> str:
    """A string literal. `$` and `[[` are spelled out, because Grafana would take them for variables."""

    def spelled(match: re.Match[str]) -> str:
        character = match.group()
        if character in '"\\':
            return "\\" + character
        plain = character.isprintable() and character not in "$["
        return character if plain else f"\\U{ord(character):08x}"

    return '"' + re.sub(r'[^ -~]|["\\$]|(?<=\[)\[', spelled, text) + '"'


def number(value: float) -> str:
    return f"{value:.6g}"


def window(minutes: int) -> str:
    return f"{minutes // 60}h" if minutes and minutes % 60 == 0 else f"{minutes}m"


def enclosed(head: str, body: str) -> str:
    """`head(body)`, over several lines if it is long."""
    if "\n" in body or len(head + body) > _LINE:
        return f"{head}(\n{indent(body, '  ')}\n)"
    return f"{head}({body})"


def label_replace(body: str, target: str, source: str, pattern: str) -> str:
    """Sets the label `target` to the pattern's group, where `source` matches."""
    return enclosed("label_replace", f'{body},\n{quoted(target)}, "$1", {quoted(source)}, {quoted(pattern)}')


def aggregated(operator: str, names: Names, by: Iterable[str], body: str) -> str:
    return enclosed(f"{operator} by ({names.labels(by)}) ", body)


def _label_token(name: str) -> str:
    return name if CLASSIC_LABEL.fullmatch(name) else quoted(name)
