"""A damaged file makes its field unknown and adds a problem. It never crashes or affects another GPU."""

import errno
import os
from contextlib import ExitStack

import pytest
from hypothesis import given, settings, strategies as st

import gpuinfo
from gpuinfo.api.opening import open_host
from gpuinfo.health.doctor import diagnose
from gpuinfo.kernel.sysfs import DirectorySysfs, decode_text
from gpuinfo.render.inventory import FORMATS, format_inventory
from gpuinfo.render.link_matrix import format_link_matrix
from gpuinfo.snapshot.record import take_snapshot
from labeller.labels.render import LabelSelection, render_labels
from tests.unit.support import (
    A,
    B,
    get_partition_counts,
    get_problem_codes,
    inject_errno,
    intercept_sysfs,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
)
from tools.samples import NAME_TABLE, Machine

# B comes second, so its KFD nodes are 3 and 4.
PATHS_OF_B = (f"/{B}/", "/nodes/3/", "/nodes/4/")
# Where a field has a second source, losing the first changes these.
FALLBACK_VALUES = {"product_name": "AMD Instinct MI300X", "vram_estimated": True}
DAMAGES = {
    "empty": lambda path: intercept_sysfs(f"^{path}$", lambda real: ""),
    "malformed": lambda path: intercept_sysfs(f"^{path}$", lambda real: "\ufffd?\x1b\n"),
    "unreadable": lambda path: inject_errno(f"^{path}$", errno.EIO),
}


@pytest.fixture(scope="module")
def subject(tmp_path_factory):
    entries = make_radeon(A), make_mi300x(B, compute="DPX", hive=7, numa_node=1)
    return Machine(tmp_path_factory.mktemp("damage") / "sys", make_host(*entries, links=True))


def list_accessed_paths(subject, call, **options):
    used, original = set(), getattr(DirectorySysfs, call)

    def record_call(sysfs, path):
        result = original(sysfs, path)
        used.add(path)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DirectorySysfs, call, record_call)
        read_inventory(subject, **options)
    return sorted(used)


def find_wrong_values(actual, expected, field=None):
    """The values in a dumped record that are neither expected nor unknown."""
    if isinstance(expected, dict):
        return [
            wrong
            for key in expected.keys() - {"unreadable"}
            for wrong in find_wrong_values(actual[key], expected[key], key)
        ]
    if field in ("partitions", "firmware", "firmware_files") and len(actual) == len(expected):
        return [wrong for pair in zip(actual, expected, strict=True) for wrong in find_wrong_values(*pair)]
    return [] if actual in (expected, None, FALLBACK_VALUES.get(field)) else [(field, actual)]


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_file_affects_only_its_own_fields_and_is_reported(subject, damage):
    undamaged = read_inventory(subject)
    paths = [
        path for path in list_accessed_paths(subject, "read") if any(part in path for part in PATHS_OF_B)
    ]
    assert len(paths) > 35
    for path in paths:
        with DAMAGES[damage](path):
            inventory = read_inventory(subject)
        assert inventory.gpus[0] == undamaged.gpus[0], path
        assert find_wrong_values(inventory.gpus[1].model_dump(), undamaged.gpus[1].model_dump()) == [], path
        assert inventory.settled, path
        # The kernel itself leaves these blank.
        blank_is_normal = path.endswith(("_name", "_number", "manufacturer", "unique_id", "local_cpulist"))
        is_guard = path.endswith(("current_link_width", "runtime_status", "performance_level"))
        is_exempt = (damage == "empty" and blank_is_normal) or (is_guard and inventory == undamaged)
        assert is_exempt or any(path in problem.message for problem in inventory.problems), path


@pytest.mark.parametrize("name", ["3/properties", "4/properties", "4/mem_banks/0/properties"])
def test_truncated_kfd_file_gives_no_wrong_value(subject, name):
    undamaged = read_inventory(subject)
    text = (subject.kfd_node(0).parent / name).read_text()
    ends = [index for index, character in enumerate(text) if character == "\n"]
    for length in {end + offset for end in ends[:3] + ends[-9:] for offset in (-1, 0, 1)}:
        with intercept_sysfs(f"/nodes/{name}", lambda real, length=length: real()[:length]):
            inventory = read_inventory(subject)
        assert find_wrong_values(inventory.gpus[1].model_dump(), undamaged.gpus[1].model_dump()) == [], text[
            :length
        ]
        assert inventory.settled, text[:length]
        assert inventory.problems or render_labels(inventory, LabelSelection()) == render_labels(
            undamaged, LabelSelection()
        )


@pytest.mark.parametrize("key", ["domain", "location_id"])
def test_unmatched_partition_is_still_counted(subject, key):
    with intercept_sysfs("/nodes/4/properties", lambda real: real().replace(f"{key} ", "? ")):
        inventory = read_inventory(subject)
    assert (get_partition_counts(inventory), get_problem_codes(inventory)) == ([1, 2], ["bad-file"])


def test_link_to_a_name_that_is_not_utf8_can_be_dumped(machine):
    odd = machine(make_host(make_radeon(driver=os.fsdecode(b"a\xff"))))
    assert read_inventory(odd).gpus[0].driver == "a\ufffd"
    assert 'driver: "a\\uFFFD"' in format_inventory(read_inventory(odd), "yaml")


@pytest.fixture(scope="module")
def calls(subject):
    return [
        (call, path)
        for call in ("read", "read_link", "list_directory")
        for path in list_accessed_paths(subject, call, links=True)
    ]


def draw_damage(data, call, path):
    pattern = f"^{path}$"
    errors = [errno.ENOENT, errno.EPERM, errno.EACCES, errno.EIO, errno.ENODEV, errno.EBUSY]
    damages = st.sampled_from(errors).map(lambda number: inject_errno(pattern, number, call))
    if call == "read":
        texts = st.binary(max_size=30).map(decode_text) | st.integers(0, 2**64).map("{}\n".format)
        damages |= texts.map(lambda text: intercept_sysfs(pattern, lambda real: text))
        damages |= st.integers(0, 900).map(
            lambda length: intercept_sysfs(pattern, lambda real: real()[:length])
        )
    return data.draw(damages)


@settings(max_examples=60)
@given(st.data())
def test_every_command_tolerates_damage_and_a_snapshot_reproduces_it(subject, calls, data):
    source = open_host(subject.root, amdgpu_ids=NAME_TABLE)
    damaged = data.draw(st.lists(st.sampled_from(calls), min_size=1, max_size=12, unique=True))
    with ExitStack() as stack:
        for call, path in damaged:
            if path != "bus/pci/devices":
                stack.enter_context(draw_damage(data, call, path))
        inventory, snapshot = read_inventory(subject, links=True), take_snapshot(source)
        assert all(finding.remedy for finding in diagnose(source).findings)
    assert all(format_inventory(inventory, output_format) for output_format in FORMATS)
    assert format_link_matrix(inventory)
    assert gpuinfo.Inventory.model_validate_json(format_inventory(inventory, "json")) == inventory

    (subject.root.parent / "snapshot").write_bytes(snapshot)
    replayed = gpuinfo.discover(subject.root.parent / "snapshot", links=True)
    assert render_labels(replayed, LabelSelection()) == render_labels(inventory, LabelSelection())
    assert get_problem_codes(replayed) == get_problem_codes(inventory)
