"""The controller's configuration."""

from typing import NamedTuple

from labeller.labels.render import LabelSelection

GRACE_SECONDS = 300
FAULT_DELAY_SECONDS = 30
# Longer than the timeout of a read, which may itself be a finding.
CHECKS_TIMEOUT_SECONDS = 4


class Config(NamedTuple):
    selection: LabelSelection = LabelSelection()
    grace: float = GRACE_SECONDS
    fault_delay: float = FAULT_DELAY_SECONDS
    expect_gpus: int | None = None
    # Codes of findings.
    ignore: frozenset[str] = frozenset()
    skip_integrated: bool = False
    serials: bool = True
    # While a GPU is in its grace period, change no label and no fault: only store the start time.
    defer_during_grace: bool = False
    # None for a feature file.
    node_name: str | None = None
    boot_id: str | None = None
    keeps_condition: bool = False
    # How long after a reading the first health status waits for the checks.
    checks_timeout: float = CHECKS_TIMEOUT_SECONDS
