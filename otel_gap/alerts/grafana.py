"""Grafana's provisioning files: the alert rules, a dashboard, and the provider that loads it."""

import hashlib
import json
from typing import Any

from otel_gap.alerts import incidents, streams
from otel_gap.alerts.model import Rule, RuleSet
from otel_gap.alerts.promql import SERVICE_KEY, SOURCE, Names, SeriesSelector, aggregated, enclosed, window
from otel_gap.alerts.yaml_text import yaml_text
from otel_gap.conventions import CAUSE, DESTINATION, ERROR_TYPE, OUTBOX_STORE, SPAN_NAME

_FOLDER = "otel-gap"
_EXPRESSION = "__expr__"


def grafana_files(rules: RuleSet, datasource: str, outbox: bool) -> dict[str, str]:
    group = {
        "orgId": 1,
        "name": "otel-gap",
        "folder": _FOLDER,
        "interval": "1m",
        "rules": [_rule(rules, rule, datasource) for rule in rules.rules],
    }
    provider = {
        "name": "otel-gap",
        "folder": _FOLDER,
        "type": "file",
        "options": {"path": "/etc/grafana/provisioning/dashboards/otel-gap"},
    }
    dashboard = _dashboard(rules.names, datasource, outbox)
    return {
        "alerting/otel-gap.yml": yaml_text({"apiVersion": 1, "groups": [group]}),
        "dashboards/otel-gap.yml": yaml_text({"apiVersion": 1, "providers": [provider]}),
        "dashboards/otel-gap/dashboard.json": json.dumps(dashboard, indent=2) + "\n",
    }


def _rule(rules: RuleSet, rule: Rule, datasource: str) -> dict[str, Any]:
    query = {"expr": incidents.expression(rule, rules), "instant": True, "range": False}
    # The query returns a series only when it should fire, and its value may be zero.
    any_value = {"type": "math", "expression": "is_number($A) || is_nan($A) || is_inf($A)"}
    return {
        "uid": f"otel-gap-{hashlib.sha256(rule.name.encode()).hexdigest()[:16]}",
        "title": rule.name,
        "condition": "B",
        "data": [
            {
                "refId": name,
                "datasourceUid": source,
                "relativeTimeRange": {"from": 600, "to": 0},
                "model": {"refId": name, **model},
            }
            for name, source, model in (("A", datasource, query), ("B", _EXPRESSION, any_value))
        ],
        "noDataState": "OK",
        "execErrState": "Error",
        "for": window(rule.hold_minutes),
        "labels": rules.templates(rules.labels(rule)),
        "annotations": rules.templates(rules.annotations(rule)),
    }


def _dashboard(names: Names, datasource: str, outbox: bool) -> dict[str, Any]:
    def rate(stream: SeriesSelector, *by: str) -> str:
        each = aggregated("sum", names, (*SERVICE_KEY, *by, SOURCE), f"rate({stream.selector(names)}[5m])")
        return aggregated("max", names, (*SERVICE_KEY, *by), each)

    def p99(stream: SeriesSelector, *by: str) -> str:
        return enclosed("histogram_quantile", f"0.99,\n{rate(stream.buckets(), *by, 'le')}")

    def level(stream: SeriesSelector, *by: str) -> str:
        return aggregated("max", names, (*SERVICE_KEY, *by), stream.selector(names))

    panels = [
        ("Hidden time each second, by cause", "s", rate(streams.HIDDEN.sum(), SPAN_NAME, CAUSE)),
        ("Gap p99", "s", p99(streams.GAPS, SPAN_NAME)),
        ("Operations", "ops", rate(streams.OPERATIONS.count(), SPAN_NAME)),
        ("Operation p99", "s", p99(streams.OPERATIONS, SPAN_NAME)),
        ("Kafka delivery p99", "s", p99(streams.DELIVERIES, DESTINATION)),
        ("Failed deliveries", "ops", rate(streams.FAILED_DELIVERIES, DESTINATION, ERROR_TYPE)),
        ("Age of the oldest stall", "s", level(streams.STALL_AGE)),
        ("Threads behind a stall", "short", level(streams.STALL_THREADS)),
    ]
    if outbox:
        panels += [
            ("Outbox backlog", "short", level(streams.OUTBOX_BACKLOG, OUTBOX_STORE)),
            ("Age of the outbox's oldest message", "s", level(streams.OUTBOX_OLDEST_AGE)),
            ("Outbox confirmations", "ops", rate(streams.OUTBOX_SETTLED, OUTBOX_STORE)),
            ("Outbox dead letters", "short", level(streams.OUTBOX_DEAD_LETTERS)),
        ]
    return {
        "uid": "otel-gap",
        "title": "Hidden time",
        "tags": ["otel-gap"],
        "schemaVersion": 39,
        "time": {"from": "now-6h", "to": "now"},
        "panels": [
            {
                "id": index + 1,
                "type": "timeseries",
                "title": title,
                "datasource": {"type": "prometheus", "uid": datasource},
                "gridPos": {"x": index % 2 * 12, "y": index // 2 * 8, "w": 12, "h": 8},
                "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
                "targets": [{"refId": "A", "expr": query}],
            }
            for index, (title, unit, query) in enumerate(panels)
        ],
    }
