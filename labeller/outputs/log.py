"""Logs the changes of the desired state. A node without changes logs nothing."""

import logging
import time

from gpuinfo import Problem, ProblemCode
from labeller.logs import ErrorLog, log
from labeller.outputs.base import Output
from labeller.state.desired import DesiredState
from labeller.state.faults import Fault, FaultTable
from labeller.state.transitions import find_transitions

# On many hosts these are the normal state.
_INFO_CODES = (ProblemCode.KFD_CLOSED, ProblemCode.RENDER_NODE_CLOSED)
_PROBLEM_CODES = frozenset(code.value for code in ProblemCode)


class LogOutput(Output):
    """It starts with an empty fault table, so a restart logs the existing faults.

    With `skip_held`, it logs nothing while labels are held, which the caller reports as one error.
    """

    def __init__(self, *, skip_held: bool = False) -> None:
        self._skip_held, self._faults = skip_held, FaultTable()
        self._problems: list[Problem] = []
        self._hold_log = ErrorLog("no longer holding labels", logging.WARNING)
        self._input_error: str | None = None

    def reconcile(self, desired: DesiredState) -> None:
        held_for = desired.held_for
        if held_for and self._skip_held:
            return
        if desired.input_error not in (None, self._input_error):
            log.warning("%s", desired.input_error)
        self._input_error = desired.input_error
        self._log_problems(desired)
        self._log_faults(desired.state)
        self._hold_log.update(f"holding labels: {held_for[0]}" if held_for else None, time.monotonic())

    def _log_problems(self, desired: DesiredState) -> None:
        """Log the new problems that affect the labels, since they explain missing ones."""
        previous, problems = self._problems, desired.inventory.problems if desired.inventory else ()
        self._problems = [problem for problem in problems if problem not in desired.held_for]
        for problem in self._problems:
            if problem not in previous:
                log.log(logging.INFO if problem.code in _INFO_CODES else logging.WARNING, "%s", problem)

    def _log_faults(self, faults: FaultTable) -> None:
        previous, self._faults = self._faults, faults
        raised, _ = find_transitions(previous, faults)
        for fault in raised:
            if fault.severity == "warning" and fault.code not in _PROBLEM_CODES:
                log.warning("%s", fault.summary, extra=_build_fields([fault]))
        if errors := [fault for fault in raised if fault.severity == "error"]:
            summary = " Also ".join(error.summary for error in errors)
            log.error("unhealthy: %s", summary, extra=_build_fields(errors))
        elif (cleared := previous.first_error) and not faults.first_error:
            log.info("healthy again: no more %s on %s", cleared.code, ", ".join(cleared.gpus) or "this node")


def _build_fields(faults: list[Fault]) -> dict[str, object]:
    return {"fields": {"findings": [{"code": fault.code, "gpus": fault.gpus} for fault in faults]}}
