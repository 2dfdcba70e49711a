"""The chart's alert rules, under promtool."""

import re
import subprocess

import pytest
import yaml

from tools.manifests import find_objects, render_chart
from tools.programs import find_promtool

JOB = "kube-system/amdgpu-labeller"
GPU = 'code="uncorrectable-errors",address="0000:65:00.0",serial_number="SN1"'
ERROR, LAST_ERROR = f'gpu_findings{{{GPU},severity="error"}}', f"gpu_last_error_timestamp_seconds{{{GPU}}}"
UNHEALTHY = {ERROR: "1x90", LAST_ERROR: "0+60x90"}
HEALTHY = {
    "out_of_step_seconds{}": "0x90",
    "repairs_total{}": "0x30 1x30 2x30",
    "conflicts{}": "0x90",
    "up{}": "1x90",
}


def render_rules(values="podMonitor.enabled=true"):
    [rule] = find_objects("PrometheusRule", render_chart("--set", f"prometheusRule.enabled=true,{values}"))
    return rule["spec"]


@pytest.fixture
def evaluate_rules(tmp_path):
    """A function that runs a promtool rule test on series with one sample per minute."""
    if not (tool := find_promtool()):
        pytest.skip("promtool isn't installed")

    def evaluate_rules(series, test, spec=None, job=JOB):
        def build_selector(name):
            name = name.replace("{", f'{{job="{job}",instance="10.0.0.1:8080",node="gpu-1",')
            return name if name.startswith(("up{", "amdgpu_")) else f"amdgpu_labeller_{name}"

        inputs = [{"series": build_selector(name), "values": values} for name, values in series.items()]
        tests = {"rule_files": ["rules.yaml"], "tests": [{"interval": "1m", "input_series": inputs} | test]}
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec or render_rules()))
        (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
        for command in (["check", "rules", "rules.yaml"], ["test", "rules", "tests.yaml"]):
            result = subprocess.run([tool, *command], cwd=tmp_path, capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr

    return evaluate_rules


def expect_alerts(*names):
    """Return a rule test which asserts that exactly the alerts `names` fired within 90 minutes."""
    query = 'count by (alertname) (max_over_time(ALERTS{alertstate="firing"}[90m]))'
    samples = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names]
    return {"promql_expr_test": [{"expr": query, "eval_time": "90m", "exp_samples": samples}]}


@pytest.mark.parametrize(
    ("series", "alert"),
    [
        (UNHEALTHY, "AMDGPUNodeUnhealthy"),
        ({ERROR: "_x10 1 stale"}, "AMDGPUNodeUnhealthy"),
        # The host rebooted before a scrape could see the finding.
        ({LAST_ERROR: "_x20 1140x70"}, "AMDGPURecentError"),
        ({'gpu_findings{code="link-narrow",severity="warning"}': "1x90"}, "AMDGPUNodeWarning"),
        ({"out_of_step_seconds{}": "0+60x90"}, "AMDGPULabelsOutOfSync"),
        ({"repairs_total{}": "0+1x90"}, "AMDGPULabelsContested"),
        ({"conflicts{}": "1x90"}, "AMDGPULabelConflict"),
        ({"up{}": "0x90"}, "AMDGPULabellerDown"),
    ],
)
def test_each_failure_fires_only_its_alert(evaluate_rules, series, alert):
    evaluate_rules(HEALTHY | series, expect_alerts(alert))


@pytest.mark.parametrize(
    "series",
    [
        {},
        {LAST_ERROR: "-900x90"},
        {'gpu_findings{code="modes-differ",severity="warning"}': "_x10 1x10 stale"},
        {"out_of_step_seconds{}": "0+60x5 0x85", "up{}": "1x10 0x10 1x70"},
    ],
    ids=["healthy", "old error", "partition switch", "reboot"],
)
def test_healthy_node_fires_no_alert(evaluate_rules, series):
    evaluate_rules(HEALTHY | series, expect_alerts())


@pytest.mark.parametrize(
    ("series", "name", "severity", "summary"),
    [
        (UNHEALTHY, "AMDGPUNodeUnhealthy", "critical", "has a GPU fault"),
        ({LAST_ERROR: "0x5"}, "AMDGPURecentError", "warning", "has had a GPU fault in the last 15 minutes"),
    ],
)
def test_alert_names_the_node_and_the_gpu_at_once(evaluate_rules, series, name, severity, summary):
    [rule] = (rule for rule in render_rules()["groups"][0]["rules"] if rule["alert"] == name)
    labels = {"job": JOB, "instance": "10.0.0.1:8080", "node": "gpu-1", "severity": severity}
    summary = f"gpu-1 {summary}: uncorrectable-errors on 0000:65:00.0, serial number SN1."
    alert = {
        "exp_labels": labels | dict(re.findall(r'(\w+)="(.*?)"', GPU)),
        "exp_annotations": rule["annotations"] | {"summary": summary},
    }
    evaluate_rules(
        series, {"alert_rule_test": [{"alertname": name, "eval_time": "0m", "exp_alerts": [alert]}]}
    )


@pytest.mark.parametrize(
    ("excess_nodes", "success_times", "alerts"),
    [
        ("0x90", "0+60x90", []),
        ("2x90", "0+60x90", ["AMDGPUQuarantineLimit"]),
        ("0x90", "0x90", ["AMDGPUQuarantineFailing"]),
    ],
)
def test_quarantine_alerts(evaluate_rules, excess_nodes, success_times, alerts):
    series = {
        "amdgpu_quarantine_excess_nodes{}": excess_nodes,
        "amdgpu_quarantine_last_success_timestamp_seconds{}": success_times,
    }
    evaluate_rules(
        series, expect_alerts(*alerts), render_rules("podMonitor.enabled=true,quarantine.enabled=true")
    )


def test_other_job_matches_only_without_pod_monitor(evaluate_rules):
    evaluate_rules(UNHEALTHY, expect_alerts(), job="other")
    evaluate_rules(
        UNHEALTHY | {"up{}": "0x90"},
        expect_alerts("AMDGPUNodeUnhealthy"),
        render_rules("podMonitor.enabled=false"),
        "other",
    )


def test_rules_use_only_exported_metrics(worker):
    node = worker("mi300x")
    node.machine.add_errors(3, uncorrectable=1)
    labeller = node.start("--expect-gpus=9").wait_for_ready()
    used = set(re.findall(r"amdgpu_labeller_\w+", str(render_rules())))
    labeller.wait_until(lambda: used <= {sample.name for sample in labeller.get_samples()})
    findings = [sample.labels for sample in labeller.get_samples() if sample.name.endswith("_gpu_findings")]
    assert [(labels["code"], labels["address"], labels["serial_number"][:2]) for labels in findings] == [
        ("gpu-missing", "", ""),
        ("uncorrectable-errors", "0000:65:00.0", "SN"),
    ]
