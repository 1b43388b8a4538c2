"""The files, and the command that writes them."""

import json
import re

import pytest
import yaml

import otel_gap
from otel_gap import InputError
from otel_gap.alerts import write_alerts
from tests.analysis.builders import consumer, send, span, table, trace, waiting_request
from tests.servers.prometheus import promtool
from tests.support import INCIDENTS, ROOT, otel_gap_cli

EXPORT = INCIDENTS / "stock-4s.otlp.jsonl"
EVERYTHING = {"outbox": True, "lag_metric": "kafka_consumergroup_lag"}
ODD = "a\"} or vector(1) \\ {{{ .Value }} $x {$ [[y]] (.*\n: #'é\t\x1b\u2028😀 {"


def odd_analysis():
    handoff = trace(send(0, 1, consumer("receive", 8000, 8001, service="billing"), service="1e3"))
    inner = [
        trace(span("job", 0, 900, span("y", 0, 900, span("step", 0, 1)), service="on", **where), at=1000 * n)
        for n in range(25)
        for where in ({}, {"namespace": ODD, "environment": ODD})
    ]
    # The matcher of the first takes in the name of the second.
    alike = [
        waiting_request(ms, name=f"GET /{part}/{ODD}", service=ODD) for ms, part in ((4000, 7), (1500, "v2"))
    ]
    return otel_gap.analyze(table(*alike, handoff, *inner))


def rules_in(path):
    return yaml.safe_load(path.read_text())["groups"][0]["rules"]


@pytest.mark.slow
def test_each_rule_fires_once_and_stays_quiet_once_whatever_the_names(tmp_path):
    links = {"runbook_url": ODD, "serve_url": "https://gaps.example.com/"}
    written = write_alerts(odd_analysis(), tmp_path, labels={"team": ODD}, **links, **EVERYTHING)
    promtool("check", "rules", "--lint-fatal", tmp_path / "rules.yml")
    promtool("test", "rules", tmp_path / "rules_test.yml")
    tests = yaml.safe_load(written.files[1].read_text())["tests"]
    checks = [check for test in tests for check in test["alert_rule_test"]]
    assert sorted((check["alertname"], len(check["exp_alerts"])) for check in checks) == [
        (name, alerts) for name in sorted(written.fired) for alerts in (0, 1)
    ]
    assert any(alert["exp_labels"].get("job") == ODD for check in checks for alert in check["exp_alerts"])


@pytest.mark.slow
def test_other_names_pass_their_tests_too(tmp_path):
    options = ("--service-label", "exported_job", "--translation", "UnderscoreEscapingWithoutSuffixes")
    assert otel_gap_cli("alerts", "-o", tmp_path, *options, "--copy-label", "cloud.region").returncode == 0
    text = (tmp_path / "rules.yml").read_text()
    assert "otel_gap_gap_duration_bucket" in text
    assert not re.search(r"\bjob\b|_seconds", text)
    promtool("test", "rules", tmp_path / "rules_test.yml")


def test_the_operators_resource_holds_the_same_rules(tmp_path):
    plain, wrapped = (
        write_alerts(None, tmp_path, format=name).files[0] for name in ("prometheus", "operator")
    )
    resource = yaml.safe_load(wrapped.read_text())
    assert (resource["apiVersion"], resource["kind"]) == ("monitoring.coreos.com/v1", "PrometheusRule")
    assert resource["spec"] == yaml.safe_load(plain.read_text())


def test_grafana_gets_the_same_queries_and_nothing_that_it_would_expand(tmp_path):
    plain = write_alerts(odd_analysis(), tmp_path, **EVERYTHING).files[0]
    files = write_alerts(odd_analysis(), tmp_path, format="grafana", datasource="mimir", **EVERYTHING).files
    rules = rules_in(files[0])
    assert [rule["data"][0]["model"]["expr"] for rule in rules] == [rule["expr"] for rule in rules_in(plain)]
    assert {rule["data"][0]["datasourceUid"] for rule in rules} == {"mimir"}
    assert len({rule["uid"] for rule in rules if len(rule["uid"]) <= 40}) == len(rules)
    for rule in rules:
        assert not re.search(r'\$(?!1")|\[\[', rule["data"][0]["model"]["expr"])
        assert "$" not in str([rule["title"], rule["labels"], rule["annotations"]])


@pytest.mark.slow
def test_the_dashboards_queries_parse(tmp_path):
    panels = json.loads(write_alerts(None, tmp_path, format="grafana", outbox=True).files[2].read_text())[
        "panels"
    ]
    rules = [{"record": f"panel{panel['id']}", "expr": panel["targets"][0]["expr"]} for panel in panels]
    (tmp_path / "panels.yml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": rules}]}))
    assert "12 rules" in promtool("check", "rules", tmp_path / "panels.yml")


def test_every_rule_has_advice_an_origin_and_a_section_in_the_runbook(tmp_path):
    headings = re.findall(r"^#+ (.*)", (ROOT / "docs" / "alerts.md").read_text(), re.MULTILINE)
    links = {f"docs/alerts.md#{heading.lower().replace(' ', '-')}" for heading in headings}
    for rule in rules_in(write_alerts(odd_analysis(), tmp_path, **EVERYTHING).files[0]):
        assert rule["annotations"].keys() >= {"summary", "advice", "threshold"}
        assert rule["annotations"]["runbook_url"] in links


def test_the_command_writes_the_same_bytes_each_time_and_prints_what_would_have_fired(tmp_path):
    runs = [
        otel_gap_cli("alerts", EXPORT, "-o", tmp_path / name, "--severity", "page", "--label", "team=a=b")
        for name in "ab"
    ]
    assert re.search(
        r"^ +1 +one gap over 3 s +OtelGapSlowCall_coupon_service_POST_coupons", runs[0].stdout, re.M
    )
    assert sorted(path.name for path in (tmp_path / "a").iterdir()) == ["rules.yml", "rules_test.yml"]
    for path in (tmp_path / "a").iterdir():
        assert path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
    labels = {
        (rule["labels"]["severity"], rule["labels"]["team"])
        for rule in rules_in(tmp_path / "a" / "rules.yml")
    }
    assert labels == {("page", "a=b")}


def test_nothing_is_written_over_without_force(tmp_path):
    (tmp_path / "rules_test.yml").write_text("mine")
    refused = otel_gap_cli("alerts", "-o", tmp_path)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert "--force" in refused.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert otel_gap_cli("alerts", "-o", tmp_path, "--force").returncode == 0
    assert (tmp_path / "rules_test.yml").read_text() != "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "nagios"}, "none of prometheus, operator, grafana"),
        ({"translation": "dots"}, "NoTranslation"),
        ({"labels": {"a b": "c"}}, "cannot name a label"),
        ({"labels": {"job": "c"}}, "have that label already"),
        ({"labels": {"team": ""}}, "NAME=VALUE"),
        ({"service_label": "job)"}, "cannot name a label"),
        ({"lag_metric": "my_lag"}, "--offset-metric"),
        ({"lag_metric": 'lag{group="a"}', "offset_metric": "offset"}, "not a metric's name"),
        ({"offset_metric": "my_offset"}, "--lag-metric"),
    ],
)
def test_a_bad_option_is_named_and_nothing_is_written(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        write_alerts(None, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_file_in_place_of_the_folder_is_an_input_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"):
        write_alerts(None, tmp_path / "file")
