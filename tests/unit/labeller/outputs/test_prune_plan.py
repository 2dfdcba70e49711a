import pytest

from labeller.labels.definitions import KINDS
from labeller.labels.plan import CurrentMetadata, apply_merge_patch
from labeller.outputs.prune_plan import has_annotations, plan_prune

VRAM, FAMILY, COUNT, MODE = (
    f"amd.com/gpu.{kind}" for kind in ("vram", "family", "count", "compute-memory-partition")
)
CLASSIC = {VRAM, f"beta.{VRAM}.1G", FAMILY, MODE, f"{MODE}.spx_nps1"}
OWNED = frozenset([COUNT])
LABELLING, OBSERVING = '{"version":1}', '{"version":1,"observed":{"labels":{}}}'


@pytest.mark.parametrize(
    ("owned", "annotation", "options", "expected_keys"),
    [
        (OWNED, LABELLING, {}, set()),
        (frozenset(), LABELLING, {}, {COUNT}),
        (frozenset(), "", {}, {COUNT}),
        (OWNED, "damaged", {}, set()),
        (OWNED, LABELLING, {"excluded": {"family"}}, {FAMILY}),
        (OWNED, LABELLING, {"classic_to_keep": set(KINDS)}, CLASSIC - {f"{MODE}.spx_nps1"}),
        (OWNED, LABELLING, {"classic_to_keep": {"vram"}}, {VRAM, f"beta.{VRAM}.1G"}),
        (OWNED, OBSERVING, {}, CLASSIC - {f"{MODE}.spx_nps1"}),
        (frozenset(), "damaged", {}, CLASSIC - {f"{MODE}.spx_nps1"} | {COUNT}),
    ],
)
def test_prune_keeps_the_expected_labels(owned, annotation, options, expected_keys):
    current = CurrentMetadata(dict.fromkeys([*CLASSIC, COUNT, "zone"], "1"), owned, annotation)
    patch = plan_prune(current, **{"excluded": set()} | options)
    assert apply_merge_patch(current.labels, patch.labels).keys() == expected_keys | {"zone"}
    assert (patch.owned, patch.annotation) == (set() if owned else None, "" if annotation else None)


def test_node_with_only_a_history_keeps_the_go_labellers_labels():
    current = CurrentMetadata({VRAM: "1G"}, history='{"version":1}')
    patch = plan_prune(current)
    assert (has_annotations(current), patch.labels, patch.history) == (True, {}, "")


def test_only_annotations_mark_a_labelled_node():
    nodes = [CurrentMetadata({VRAM: "1G"}), CurrentMetadata({}, OWNED), CurrentMetadata({}, annotation="x")]
    assert list(map(has_annotations, nodes)) == [False, True, True]


@pytest.mark.parametrize(
    ("mode", "kinds", "stays"),
    [
        ("vf-passthrough", {"device-id"}, True),
        ("vf-passthrough", set(), False),
        ("container", {"mode"}, True),
        ("container", {"vram"}, False),
        ("container", set(KINDS), False),
    ],
)
def test_the_mode_stays_where_the_go_labeller_writes_it(mode, kinds, stays):
    patch = plan_prune(
        CurrentMetadata({"amd.com/gpu.mode": mode}, frozenset(["amd.com/gpu.mode"])), set(), kinds
    )
    assert (not patch.labels, patch.owned) == (stays, set())
