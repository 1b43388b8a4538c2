"""Writes the rules for an analysis to files."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from otel_gap.alerts import replay
from otel_gap.alerts.choices import DEFAULT_RUNBOOK, RuleFormat, Translation
from otel_gap.alerts.evidence import choose_sites
from otel_gap.alerts.gap_rules import gap_rules
from otel_gap.alerts.grafana import grafana_files
from otel_gap.alerts.health_rules import health_rules, lag_rule, outbox_rules
from otel_gap.alerts.model import Rule, RuleSet
from otel_gap.alerts.observed import observe
from otel_gap.alerts.prometheus import operator_files, prometheus_files
from otel_gap.alerts.promql import CLASSIC_LABEL, SERVICE_NAME, Names
from otel_gap.errors import InputError

if TYPE_CHECKING:
    from otel_gap.api import Analysis

_SYMPTOMS = (
    "OtelGapStall",
    "OtelGapKafkaDeliveryFailed",
    "OtelGapThroughputCliff",
    "OtelGapHiddenTimeFastBurn",
    "OtelGapKafkaManySlowDeliveries",
    "OtelGapSlowCall",
    "OtelGapKafkaSlowDelivery",
    "OtelGapHiddenTimeSlowBurn",
)


@dataclass(frozen=True, repr=False)
class Written:
    """What `write_alerts` wrote. It prints as a table."""

    files: tuple[Path, ...]
    fired: Mapping[str, int | None]  # by rule, how often on the export; None where traces cannot tell
    _text: str

    def __repr__(self) -> str:
        return self._text


def write_alerts(
    analysis: "Analysis | None",
    directory: str | PathLike[str],
    *,
    format: str = "prometheus",
    force: bool = False,
    severity: str | None = None,
    labels: Mapping[str, str] | None = None,
    runbook_url: str = DEFAULT_RUNBOOK,
    translation: str = "UnderscoreEscapingWithSuffixes",
    service_label: str = "job",
    lag_metric: str | None = None,
    offset_metric: str | None = None,
    outbox: bool = False,
    datasource: str = "prometheus",
    serve_url: str | None = None,
    copy_labels: Sequence[str] = (),
) -> Written:
    """Write rules that fire on the findings of `analysis`, or only the default rules if it is None.

    The arguments are the options of `otel-gap alerts`. Raises `InputError` for a bad one, and if a file
    exists and `force` is not set.
    """
    if offset_metric and not lag_metric:
        raise InputError("--offset-metric needs --lag-metric")
    if serve_url is not None and not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", serve_url):
        raise InputError(
            "--serve-url takes the address of the page of `serve`, such as https://gaps.example.com"
        )
    observed = observe(analysis._result) if analysis is not None else None
    chosen = choose_sites(observed.sites if observed else ())
    every = [
        *gap_rules(observed.sites if observed else None, chosen.learnt),
        *health_rules(observed),
        *([lag_rule(lag_metric, offset_metric)] if lag_metric else ()),
        *(outbox_rules() if outbox else ()),
    ]
    rules = RuleSet(
        rules=tuple(sorted(every, key=_precedence)),
        names=Names(Translation.named(translation), service_label),
        severity=severity,
        extra_labels=labels or {},
        runbook_url=runbook_url,
        serve_url=serve_url,
        copied_labels=tuple(dict.fromkeys(name.replace(".", "_") for name in copy_labels)),
    )
    _check_labels(rules)
    match RuleFormat.named(format):
        case RuleFormat.PROMETHEUS:
            texts = prometheus_files(rules)
        case RuleFormat.OPERATOR:
            texts = operator_files(rules)
        case RuleFormat.GRAFANA:
            texts = grafana_files(rules, datasource, outbox)
    files = {Path(directory, name): text for name, text in texts.items()}
    _write(files, force)
    fired = _fired(rules.rules)
    lines = [*_table(rules, fired, replayed=observed is not None), *chosen.lines()]
    lines.append(f"Wrote {len(rules.rules)} rules: {', '.join(map(str, files))}")
    return Written(tuple(files), fired, "\n".join(lines))


def _precedence(rule: Rule) -> int:
    """Prometheus evaluates in order, so of the symptoms that begin together the first one fires."""
    return _SYMPTOMS.index(rule.kind) if rule.is_symptom else len(_SYMPTOMS)


def _fired(rules: Sequence[Rule]) -> dict[str, int | None]:
    series = defaultdict(list)
    for rule in rules:
        for service, minutes in rule.met or ():
            series[service].append(replay.FiringSeries(rule.name, rule.severity == "critical", minutes))
    began = sum(map(replay.count_alerts, series.values()), Counter[str]())
    return {rule.name: rule.fired if rule.met is None else began[rule.name] for rule in rules}


def _check_labels(rules: RuleSet) -> None:
    for name in (rules.names.service_label, *rules.extra_labels, *rules.copied_labels):
        if not CLASSIC_LABEL.fullmatch(name) or name.startswith("__"):
            raise InputError(f"{name!r} cannot name a label: use letters, digits and underscores")
    used = {rules.names.label(name) for rule in rules.rules for name in (*rule.condition.by, *rule.labels)}
    used |= {"alertname", rules.names.label(SERVICE_NAME)}
    for name in rules.copied_labels:
        if name in (*used, *rules.extra_labels, "severity"):
            raise InputError(f"--copy-label {name}: the alerts have that label already")
    for name, value in rules.extra_labels.items():
        if name in used:
            raise InputError(f"--label {name}: the alerts have that label already")
        if not value:
            raise InputError(f"--label {name} has no value: give NAME=VALUE")


def _write(files: Mapping[Path, str], force: bool) -> None:
    try:
        if not force and (existing := [path for path in files if path.is_symlink() or path.exists()]):
            raise InputError(f"{existing[0]} exists: give --force to overwrite it, or -o another folder")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}") from None


def _table(rules: RuleSet, fired: Mapping[str, int | None], replayed: bool) -> list[str]:
    rows = [("fired", "fires on", "rule")]
    rows += [
        ("-" if fired[rule.name] is None else str(fired[rule.name]), rule.fires_on, rule.name)
        for rule in rules.rules
    ]
    width = max(len(fires_on) for _, fires_on, _ in rows)
    lines = [f"{count:>5}  " * replayed + f"{fires_on:<{width}}  {name}" for count, fires_on, name in rows]
    legend = (
        '"fired" is how often the rule would have fired on the export; "-" means that traces cannot tell.'
    )
    return [*lines, "", *[legend] * replayed]
