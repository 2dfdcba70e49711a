"""Generates files from the code and the chart. Run this module to rewrite them."""

import re
import subprocess
from pathlib import Path

import yaml

from gpuinfo.health.registry import CHECKS
from labeller.labels.definitions import (
    HISTORY_ANNOTATION,
    INVENTORY_ANNOTATION,
    KEY_PATTERN,
    KINDS,
    OWNED_ANNOTATION,
)
from tools.programs import find_program

REPOSITORY = Path(__file__).parents[1]
DEPLOY = REPOSITORY / "deploy"
CHART = DEPLOY / "chart"
LABEL_REFERENCE = REPOSITORY / "docs" / "labels.md"


def render_chart(*arguments, chart=CHART):
    command = [find_program("helm"), "template", "amdgpu-labeller", chart, "-n", "kube-system", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def find_objects(kind, manifests):
    return [item for item in yaml.safe_load_all(manifests) if item and item["kind"] == kind]


def get_pod_spec(manifests):
    [daemon_set] = find_objects("DaemonSet", manifests)
    return daemon_set["spec"]["template"]["spec"]


def _render_code_constants():
    constants = {
        "annotationLimits": {OWNED_ANNOTATION: 4096, INVENTORY_ANNOTATION: 16384, HISTORY_ANNOTATION: 8192},
        "keyPattern": KEY_PATTERN,
        "kinds": list(KINDS),
        "findingCodes": list(CHECKS),
    }
    return "# Made from the code by `make manifests`.\n" + yaml.safe_dump(constants, sort_keys=False)


def _render_label_reference():
    def format_modes(kind):
        return "any" if None in kind.modes else "all three" if len(kind.modes) > 1 else kind.modes[0]

    rows = [
        f"| `{name}` | {kind.form.value} | {kind.summary} | {format_modes(kind)} |"
        for name, kind in KINDS.items()
    ]
    table = "\n".join(["| kind | form | value | modes |", "| --- | --- | --- | --- |", *rows])
    return re.sub(r"^\| kind \|.*(\n\|.*)+", table, LABEL_REFERENCE.read_text(), flags=re.M)


def _render_plain_manifest(*names):
    text = "".join(render_chart("--show-only", f"templates/{name}.yaml") for name in names)
    text = re.sub(r"^(# Source: .*)?\n", "", text, flags=re.M)
    return "# Made from the chart by `make manifests`.\n" + text


GENERATED = {
    LABEL_REFERENCE: _render_label_reference,
    CHART / "from-code.yaml": _render_code_constants,
    # The policy comes first, so that the token never has permissions without it.
    DEPLOY / "rbac.yaml": lambda: _render_plain_manifest("policy", "rbac"),
    DEPLOY / "labeller-ds.yaml": lambda: _render_plain_manifest("daemonset"),
}

if __name__ == "__main__":
    for path, render in GENERATED.items():
        path.write_text(render())
