"""The alert rules and the dashboard, against promtool and against a running worker."""

import contextlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml
from prometheus_client import parser

from lab import temporal
from lab.support import process, wait
from tests.deploy import chart

ALERTS = chart.CHART / "files/alerts.yaml"
CASES = Path(__file__).with_name("alerts.test.yaml")
GROUPS = yaml.safe_load(ALERTS.read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
DASHBOARD = json.loads((chart.CHART / "files/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]


@pytest.fixture
def promtool():
    if (program := shutil.which("promtool")) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("promtool is not on PATH")

    def run(*arguments):
        result = process.run([program, *arguments], env={})
        assert result.returncode == 0, result.stdout + result.stderr

    return run


def test_the_alerts_fire_when_they_should_and_not_before(promtool):
    promtool("test", "rules", CASES)


def test_every_alert_has_a_case_in_which_it_fires():
    tests = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for test in tests for check in test.get("alert_rule_test", ())]

    assert {c["alertname"] for c in checks if c.get("exp_alerts")} == {r["alert"] for r in RULES}


def test_every_query_of_the_dashboard_parses(promtool, tmp_path):
    rules = [
        {"record": f"panel_{number}", "expr": re.sub(r"\$__(rate_interval|range)", "5m", query)}
        for number, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))

    promtool("check", "rules", tmp_path / "rules.yaml")


def test_every_alert_links_to_its_own_entry_in_the_runbook():
    runbook = (chart.ROOT / "docs/runbook.md").read_text()
    headings = re.findall(r"^#+ (\w+)$", runbook, re.MULTILINE)

    for rule in RULES:
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}"
        assert rule["alert"] in headings


def test_the_chart_ships_the_same_rules_and_dashboard():
    url = "https://docs.test/runbook"
    manifests = chart.render(
        {"prometheusRule": {"enabled": True, "runbookUrl": url}, "dashboard": {"enabled": True}}
    )
    linked = yaml.safe_load(ALERTS.read_text().replace("docs/runbook.md", url))

    assert chart.one(manifests, "PrometheusRule")["spec"] == linked
    assert json.loads(chart.one(manifests, "ConfigMap")["data"]["tokenkeeper.json"]) == DASHBOARD


def test_a_running_worker_exports_every_metric_and_label_that_they_use(scene):
    variables = [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    used = " ".join([*(rule["expr"] for rule in RULES), *QUERIES, *variables])
    metrics = set(re.findall(r"\b(?:tokenkeeper|temporal|process)_\w+", used))
    matched = {
        (name, label)
        for name, selector in re.findall(r"(\w+)\{(.*?)\}", used)
        for label in re.findall(r"(\w+)[=!]~?\"", selector)
        if label != "job"
    }
    scene.cluster.add_machine("machine")
    scene.cluster.pause()
    worker = scene.start_worker(restore_unseen=True)  # The token may expire as it starts.
    # The SDK has no count of failed workflow tasks until one fails.
    start = scene.temporal.client.start_workflow(
        "Unknown", id="unknown", task_queue="tokenkeeper.v2"
    )
    temporal.call(start)

    def missing():
        families = parser.text_string_to_metric_families(worker.metrics())
        samples = [sample for family in families for sample in family.samples]
        labelled = {(sample.name, label) for sample in samples for label in sample.labels}
        return [*(metrics - {sample.name for sample in samples}), *(matched - labelled)]

    assert len(metrics) > 10
    with contextlib.suppress(wait.WaitError):
        wait.until(lambda: not missing(), "every metric")
    assert missing() == []
