"""`make test-matrix`: run the tests on the oldest and newest supported Python and Kubernetes."""

import os
import subprocess
import sys

from tools import programs
from tools.manifests import REPOSITORY

# Pairs of (Python version, Kubernetes version).
MATRIX = (("3.10", "1.30"), ("3.15", "1.34"))


def run_tests(python, kubernetes):
    print(f"\n== Python {python}, Kubernetes {kubernetes}", flush=True)
    interpreter = programs.prepare_bin_directory((f"python {python}.*",)) / "python3"
    command = ["make", "pytest", f"PYTHON={interpreter}", f"VENV=.venv-{python}"]
    environment = os.environ | {"KUBERNETES_VERSION": kubernetes}
    return subprocess.run(command, cwd=REPOSITORY, env=environment).returncode == 0


if __name__ == "__main__":
    failed = [
        f"Python {python} with {kubernetes}"
        for python, kubernetes in MATRIX
        if not run_tests(python, kubernetes)
    ]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
