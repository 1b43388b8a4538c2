"""A Prometheus rule file with its promtool tests, and the same rules as a PrometheusRule resource."""

from typing import Any

from otel_gap.alerts import incidents
from otel_gap.alerts.model import Rule, RuleSet, expanded
from otel_gap.alerts.promql import window
from otel_gap.alerts.yaml_text import yaml_text

RULES_FILE = "rules.yml"


def prometheus_files(rules: RuleSet) -> dict[str, str]:
    tests = {
        "rule_files": [RULES_FILE],
        # promtool evaluates every rule at every step of every test, so the steps are long.
        "evaluation_interval": "5m",
        "tests": [_test(rules, group, fires) for group in _together(rules) for fires in (True, False)],
    }
    return {RULES_FILE: yaml_text(_groups(rules)), "rules_test.yml": yaml_text(tests)}


def operator_files(rules: RuleSet) -> dict[str, str]:
    resource = {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "otel-gap", "labels": {"app.kubernetes.io/name": "otel-gap"}},
        "spec": _groups(rules),
    }
    return {"prometheusrule.yml": yaml_text(resource)}


def _groups(rules: RuleSet) -> dict[str, Any]:
    written = [
        {
            "alert": rule.name,
            "expr": incidents.expression(rule, rules),
            **({"for": window(rule.hold_minutes)} if rule.hold_minutes else {}),
            "labels": rules.templates(rules.labels(rule)),
            "annotations": rules.templates(rules.annotations(rule)),
        }
        for rule in rules.rules
    ]
    return {"groups": [{"name": "otel-gap", "rules": written}]}


def _together(rules: RuleSet) -> list[list[Rule]]:
    """Rules that cannot see each other's series share a test, or a large file would take promtool minutes."""

    def fits(rule: Rule, other: Rule) -> bool:
        if rule.family != other.family or not (rule.service and other.service):
            return False
        return rule.service.name.rpartition("/")[2] != other.service.name.rpartition("/")[2]

    groups: list[list[Rule]] = []
    for rule in rules.rules:
        if group := next((group for group in groups if all(fits(rule, other) for other in group)), None):
            group.append(rule)
        else:
            groups.append([rule])
    return groups


def _test(rules: RuleSet, group: list[Rule], fires: bool) -> dict[str, Any]:
    names, checks = rules.names, []
    series: dict[str, str] = {}
    for rule in group:
        condition = rule.condition
        known = {match.attribute: match.example for match in (rule.service.matches if rule.service else ())}
        known |= rule.labels
        labels = {name: known.get(name, f"some-{name.replace('.', '-')}") for name in condition.by}
        series |= condition.example(names, labels, fires)
        on_alert = {**labels, **incidents.added_labels(rule, labels)}
        alert = {
            "exp_labels": {names.label(name): value for name, value in on_alert.items() if value}
            | expanded(rules.labels(rule), labels),
            "exp_annotations": expanded(rules.annotations(rule), on_alert),
        }
        at = window(condition.met_at + rule.hold_minutes)
        checks.append({"eval_time": at, "alertname": rule.name, "exp_alerts": [alert] if fires else []})
    others = f" and {len(group) - 1} like it" if len(group) > 1 else ""
    return {
        "name": f"{group[0].name}{others}: {'firing' if fires else 'quiet'}",
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "alert_rule_test": checks,
    }
