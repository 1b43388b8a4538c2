"""Exports to learn from, and the series that the same traffic would make."""

import json
from collections import Counter

import numpy as np
import yaml

import otel_gap
from otel_gap.conventions import BUCKET_EDGES
from tests.analysis.builders import client, server, table, trace, waiting_request
from tests.servers.prometheus import promtool

SITE = 'job="shop", span_name="POST /orders"'


def traffic(minutes, per_minute, wait_ms):
    """(second, hidden milliseconds) of each request; `wait_ms(minute, number)` is zero for a healthy one."""
    return [
        (60 * (minute + number / per_minute), wait_ms(minute, number))
        for minute in range(minutes)
        for number in range(per_minute)
    ]


def analysis_of(requests, **columns):
    traces = [
        waiting_request(wait, at=second * 1000, **columns)
        if wait
        else trace(server("POST /orders", 0, 10, client("SELECT", 1, 9)), at=second * 1000)
        for second, wait in requests
    ]
    return otel_gap.analyze(table(*traces))


def histogram(metric, labels, observations, minutes, le="{:g}".format):
    """Series as an SDK pushes them each minute: absent until the first (second, seconds) observation."""
    ends, durations = np.array(observations).T

    def values(chosen, weights=1):
        totals = ((ends <= minute * 60) * chosen * weights for minute in range(minutes + 1))
        return " ".join(
            f"{total.sum():f}" if at * 60 >= ends.min() else "_" for at, total in enumerate(totals)
        )

    name = f"otel_gap_{metric}_duration_seconds"
    return {
        f"{name}_count{{{labels}}}": values(True),
        f"{name}_sum{{{labels}}}": values(True, durations),
        **{f'{name}_bucket{{{labels}, le="{le(edge)}"}}': values(durations <= edge) for edge in BUCKET_EDGES},
    }


def series_of(requests, minutes, labels=SITE, cause="kafka-wait", **options):
    calls = [(second + wait / 1000, 0.01 + wait / 1000) for second, wait in requests]
    gaps = [(second + wait / 1000, wait / 1000) for second, wait in requests if wait]
    series = histogram("operation", labels, calls, minutes, **options)
    if gaps:
        series |= histogram("gap", f'{labels}, otel_gap_cause="{cause}"', gaps, minutes, **options)
    return series


def assert_firing(folder, series, expected, by=()):
    """At each minute given, these kinds of alert fire, each as often as it is listed, and no other.

    With labels to go `by`, an alert is listed as its kind and their values.
    """
    alerts = 'ALERTS{alertstate="firing"}'
    named = f'label_replace({alerts}, "kind", "$1", "alertname", "OtelGap([^_]+).*")'
    kinds = f'count by (kind) (label_join({named}, "kind", " ", {json.dumps(["kind", *by])[1:-1]}))'
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [
            {
                "expr": kinds,
                "eval_time": f"{minute}m",
                "exp_samples": [
                    {"labels": f'{{kind="{kind}"}}', "value": count}
                    for kind, count in Counter(firing).items()
                ],
            }
            for minute, firing in expected.items()
        ],
    }
    path = folder / "scenario.yml"
    path.write_text(
        yaml.safe_dump({"rule_files": ["rules.yml"], "evaluation_interval": "1m", "tests": [test]})
    )
    promtool("test", "rules", path)
