from labeller.state.faults import Fault, FaultTable
from labeller.state.transitions import find_transitions


def build_table(*addresses):
    return FaultTable(findings=(Fault(code="no-driver", severity="error", gpus=addresses),))


def test_transitions_are_found_for_each_subject():
    one, two = build_table("a"), build_table("a", "b")
    assert find_transitions(one, one) == ([], [])
    assert find_transitions(one, two) == (list(two.findings), [])
    assert find_transitions(two, one) == ([], list(two.findings))
