"""Keeps one incident to one alert. A pause or a slow broker meets several rules, at several spans.

A rule reads Prometheus's own `ALERTS` series, so this needs nothing of Alertmanager.
"""

from collections.abc import Sequence

from otel_gap.alerts import streams
from otel_gap.alerts.conditions import Labels
from otel_gap.alerts.model import Rule, RuleSet
from otel_gap.alerts.promql import (
    SERVICE,
    SERVICE_KEY,
    SERVICE_NAME,
    SOURCE,
    Names,
    aggregated,
    enclosed,
    equals,
    label_replace,
    quoted,
    window,
)
from otel_gap.alerts.replay import AFTER_PAGE_MINUTES, AFTER_PEER_MINUTES

_SAME_SERVICE = (SERVICE_NAME, *SERVICE_KEY[1:])


def expression(rule: Rule, rules: RuleSet) -> str:
    names = rules.names
    body = _untold(rule, rules.rules, names)
    if not (rule.is_symptom and rules.copied_labels):
        return body
    same, by = names.labels(_SAME_SERVICE), (*_SAME_SERVICE, *rules.copied_labels)
    calls = streams.OPERATIONS.count().where(equals(SOURCE, "serve")).selector(names)
    # One series for each service, or the join would fail. A service with none still has its alert.
    labelled = enclosed(f"topk by ({same}) ", f"1,\n{aggregated('group', names, by, _named(calls, names))}")
    body, copied = enclosed("", body), names.labels(rules.copied_labels)
    return f"{body}\n* on ({same}) group_left ({copied}) {labelled}\nor on ({same}) {body}"


def _named(body: str, names: Names) -> str:
    return label_replace(body, names.label(SERVICE_NAME), names.label(SERVICE), "(?s)(?:.*/)?(.+)")


def _untold(rule: Rule, rules: Sequence[Rule], names: Names) -> str:
    """The rule's condition, less what another alert of the same service has told already."""
    body = rule.condition.expression(names)
    if not rule.is_symptom:
        return body
    same, own = names.labels(_SAME_SERVICE), f"alertname={quoted(rule.name)}"
    body = _named(body, names)
    # One of the spans that meet it, and the same one for as long as it does: that one sums to 3.
    by = (*rule.condition.by, SERVICE_NAME)
    votes = aggregated("sum", names, by, f"2 * {aggregated('group', names, by, body)}\nor ALERTS{{{own}}}")
    body = enclosed(f"topk by ({same}) ", f"1,\n{votes} > 1")
    if rule.always_fires:
        return body

    # The first to fire goes on, so two that begin together cannot silence each other.
    peers = _fired(_kinds(rules, rule.severity), AFTER_PEER_MINUTES)
    body += enclosed(
        f"\nunless on ({same}) ", f"{peers}\nunless on ({same}) {_fired(own, AFTER_PEER_MINUTES)}"
    )
    if rule.severity != "critical":
        body += f"\nunless on ({same}) {_fired(_kinds(rules, 'critical'), AFTER_PAGE_MINUTES)}"
    return body


def added_labels(rule: Rule, labels: Labels) -> Labels:
    """What `expression` adds to an alert that has these attributes."""
    return {SERVICE_NAME: labels[SERVICE].rpartition("/")[2] or labels[SERVICE]} if rule.is_symptom else {}


def _kinds(rules: Sequence[Rule], severity: str) -> str:
    kinds = {rule.kind for rule in rules if rule.is_symptom and rule.severity == severity}
    return "alertname=~" + quoted(f"({'|'.join(sorted(kinds))})(_.*)?")


def _fired(matcher: str, minutes: int) -> str:
    return f'last_over_time(ALERTS{{{matcher}, alertstate="firing"}}[{window(minutes)}])'
