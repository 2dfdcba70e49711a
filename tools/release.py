"""Earlier releases, taken from the repository's history for the upgrade tests."""

import subprocess
from pathlib import Path

from tools.cache import get_or_build
from tools.manifests import REPOSITORY

COMMITS = {"0.1.0": "2cc4510", "0.2.0": "8876d38"}
LATEST_VERSION = "0.2.0"


def prepare_release_tree(version: str = "0.1.0") -> Path:
    def unpack_release(directory: Path) -> None:
        result = subprocess.run(["git", "-C", REPOSITORY, "archive", COMMITS[version]], capture_output=True)
        if result.returncode:
            raise RuntimeError(f"this clone lacks release {version}; run `git fetch --unshallow`")
        subprocess.run(["tar", "-x", "-C", directory], input=result.stdout, check=True)

    return get_or_build(f"release-{version}", COMMITS[version], unpack_release)
