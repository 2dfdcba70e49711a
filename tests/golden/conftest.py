import os
from pathlib import Path

import pytest


@pytest.fixture
def assert_golden():
    """Compare text with a file in expected/. With UPDATE_GOLDEN=1, write that file first."""

    def compare(name, text):
        path = Path(__file__).with_name("expected") / f"{name}.txt"
        if os.environ.get("UPDATE_GOLDEN"):
            path.write_text(text)
        assert text.splitlines() == path.read_text().splitlines()

    return compare
