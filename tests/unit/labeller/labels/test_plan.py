import pytest
from hypothesis import given, strategies as st

from labeller.labels.definitions import get_kind
from labeller.labels.plan import CurrentMetadata, Patch, plan_patch

MEMORY, VRAM = "amd.com/gpu.memory", "amd.com/gpu.vram"
OWNED_KEYS = [MEMORY, VRAM, "amd.com/gpu.arch", "beta.amd.com/gpu.mode", "beta.amd.com/gpu.vram.8G"]
FOREIGN_KEYS = ["amd.com/gpu", "amd.com/gpu.rack", "amd.com/gpu.memory.type", "beta.amd.com/gpu.arch", "zone"]
VALUES = st.sampled_from(["1", "2", ""])


def apply_patch(current, patch):
    labels = {key: value for key, value in {**current.labels, **patch.labels}.items() if value is not None}
    return CurrentMetadata(labels, current.owned if patch.owned is None else patch.owned)


@given(
    st.builds(
        CurrentMetadata,
        st.dictionaries(st.sampled_from(OWNED_KEYS + FOREIGN_KEYS), VALUES),
        st.frozensets(st.sampled_from(OWNED_KEYS + FOREIGN_KEYS)),
    ),
    st.dictionaries(st.sampled_from(OWNED_KEYS), VALUES),
    st.frozensets(st.sampled_from(["vram", "memory"])),
)
def test_one_patch_converges_and_touches_only_owned_keys(current, desired, excluded):
    patch = plan_patch(current, desired, excluded)
    after = apply_patch(current, patch)
    assert plan_patch(after, desired, excluded).is_empty
    for key in patch.labels:
        assert key in OWNED_KEYS
        assert get_kind(key).name not in excluded
        assert (
            not get_kind(key).tracked
            or key in current.owned
            or key not in current.labels
            or (key, current.labels[key]) == (MEMORY, "2")
            or desired[key] == ""
        )
    for key, value in desired.items():
        assert after.labels.get(key) == value or key in patch.conflicts or get_kind(key).name in excluded


def test_listed_key_is_repaired_or_removed():
    current = CurrentMetadata({MEMORY: "5"}, frozenset({MEMORY}))
    assert plan_patch(current, {MEMORY: "8"}) == Patch({MEMORY: "8"})
    assert plan_patch(current, {}) == Patch({MEMORY: None}, set())
    assert plan_patch(current, {}, {"memory"}).is_empty


def test_key_in_managed_fields_is_owned_without_the_annotation():
    assert plan_patch(CurrentMetadata({MEMORY: "5"}, written={MEMORY}), {MEMORY: "8"}) == Patch(
        {MEMORY: "8"}, {MEMORY}
    )


def test_unlisted_key_is_adopted_if_it_agrees_and_else_left():
    assert plan_patch(CurrentMetadata({MEMORY: "8"}), {MEMORY: "8"}) == Patch({}, {MEMORY})
    assert plan_patch(CurrentMetadata({MEMORY: "192GB"}), {MEMORY: "8"}) == Patch({}, None, {MEMORY})
    assert plan_patch(CurrentMetadata({MEMORY: "9"}), {}).is_empty


@pytest.mark.parametrize(
    ("kind", "value", "truth", "result"),
    [
        *((kind, "8", "7", "7") for kind in ("count", "physical-count", "memory", "memory-gib")),
        ("count", "10", "9", "9"),
        ("count", "6", "7", "6"),
        ("count", "07", "7", "07"),
        ("count", "1", None, None),
        ("count", "0", None, "0"),
        ("product", "8", "7", "8"),
        ("healthy", "true", "false", "false"),
        ("healthy", "false", "true", "false"),
        ("expected-count", "4", "8", "8"),
        ("expected-count", "four", "8", "four"),
    ],
)
def test_only_overstated_values_of_other_managers_are_overwritten(kind, value, truth, result):
    current, key = CurrentMetadata({f"amd.com/gpu.{kind}": value}), f"amd.com/gpu.{kind}"
    patch = plan_patch(current, {key: truth}) if truth else plan_patch(current, {}, zero={key})
    assert apply_patch(current, patch).labels.get(key) == result
    assert bool(patch.conflicts) == (truth not in (None, result))


@pytest.mark.parametrize(
    ("patch", "is_in"),
    [
        (Patch({VRAM: "1", MEMORY: None}, frozenset("a"), annotation="text"), True),
        (Patch({}), True),
        (Patch({VRAM: None}), False),
        (Patch({}, frozenset()), False),
        (Patch({}, annotation=""), False),
    ],
)
def test_is_in_detects_whether_a_patch_was_applied(patch, is_in):
    assert patch.is_in(CurrentMetadata({VRAM: "1"}, frozenset("a"), "text")) == is_in


def test_excluded_key_is_owned_only_while_the_node_has_it():
    owned = frozenset({"amd.com/gpu.memory", "amd.com/gpu.count"})
    current = CurrentMetadata({"amd.com/gpu.count": "8"}, owned)
    assert plan_patch(current, {}, {"memory", "count"}) == Patch({}, frozenset({"amd.com/gpu.count"}))
