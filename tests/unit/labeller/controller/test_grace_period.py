"""The labels of unsettled GPUs during the grace period."""

import pytest

from gpuinfo import Firmware
from labeller.labels.render import LabelSelection, render_labels
from labeller.state.stored_labels import flatten_labels
from tests.unit.labeller.controller.simulation import START_TIME, Simulation
from tests.unit.labeller.records import (
    UNREADABLE_BUS,
    build_bound_gpu,
    build_host,
    build_integrated_gpu,
    build_inventory,
    build_problem,
    build_unbound_gpu,
)

FEATURE = "beta.amd.com/gpu.firmware.MEC.feat."
CLASSIC = LabelSelection(frozenset(["device-id", "vram", "firmware", "driver-version"]))


def render_go_labels(reading, selection=CLASSIC):
    return render_labels(reading, selection)


def get_feature_counters(node):
    return {key.removeprefix(FEATURE): value for key, value in node.labels.items() if key.startswith(FEATURE)}


def test_each_gpu_has_its_own_grace():
    node = Simulation(build_host("abc"))
    node.step(build_host("ab", "c"))
    node.advance_clock(100)
    node.step(build_host("a", "bc"))
    assert node.gpu_states == {"a": "settled", "b": "held", "c": "held"}
    assert [gpu.unsettled_since for gpu in node.stored_state.unpack_gpus()] == [
        None,
        START_TIME + 100,
        START_TIME,
    ]
    for seconds, count in ((199.5, "3"), (0.5, "2"), (99.5, "2"), (0.5, "1")):
        node.advance_clock(seconds)
        assert (node["count"], node["physical-count"]) == (count, "3")
    assert node.gpu_states == {"a": "settled", "b": "unsettled", "c": "unsettled"}
    assert node.status.held_for == ()


def test_reload_changes_no_label_and_keeps_the_drivers_version():
    node = Simulation(build_host("ab"))
    before = node.labels
    node.step(build_host("", "ab"))
    assert (node.labels, [entry.gpu for entry in node.status.held_for]) == (before, ["a", "b"])
    node.restart(build_host("", "ab"))
    assert node.labels == before
    node.step(build_inventory("a", build_unbound_gpu("b"), version="7.0"))
    assert (node["driver-version"], node["count"], len(node.stored_state.drivers)) == ("7.0", "2", 1)
    node.step(build_host("", "ab"))
    node.advance_clock(301)
    assert node.stored_state.drivers == ()


def test_restarts_do_not_renew_the_grace():
    node = Simulation(build_host("ab"), grace=5)
    for count in ("2", "2", "1"):
        node.restart(build_host("a", "b"), grace=5)
        assert node["count"] == count
        node.now += 4


def test_clock_that_was_set_back_does_not_lengthen_the_grace():
    node = Simulation(build_host("ab"))
    node.step(build_host("a", "b"))
    node.now -= 10**6
    node.restart(build_host("a", "b"))
    node.advance_clock(301)
    assert node["count"] == "1"


def test_gpu_whose_grace_is_over_is_not_held_again_by_a_longer_one():
    node = Simulation(build_host("ab"), grace=0)
    node.step(build_host("a", "b"))
    assert node["count"] == "1"
    node.restart(build_host("a", "b"), grace=300)
    assert (node["count"], node.stored_state.unpack_gpus()[1].record.serial_number) == ("1", "SN-b")


@pytest.mark.parametrize("annotation", [{}, {"annotation": ""}], ids=["remembered", "first start"])
def test_others_are_described_as_they_are_while_one_is_without_its_driver(annotation):
    node = Simulation(build_host("ab", "z", parts=8))
    node.edit_metadata_offline(**annotation)
    node.restart(build_host("ab", "z"))
    assert (node["count"], node["vram"], node.status.held_for) == ("2", "192G", ())


def test_held_gpu_keeps_its_mode_while_another_switches():
    node = Simulation(build_host("ab"))
    node.step(
        build_inventory(
            build_bound_gpu("a", 8),
            build_bound_gpu("b", 3),
            problems=[build_problem("partitions-incomplete", "b")],
        )
    )
    assert node["count"] == "9"


def test_problem_of_the_whole_host_holds_every_gpu_and_a_permanent_one_none():
    node = Simulation(build_host("ab"))
    node.step(
        build_inventory(
            build_bound_gpu("a", 3), build_bound_gpu("b", 3), problems=[build_problem("topology-changing")]
        )
    )
    assert (node["count"], [entry.code for entry in node.status.held_for]) == ("2", ["topology-changing"])
    node.step(
        build_inventory(
            build_bound_gpu("a", 8), "b", problems=[build_problem("minor-limit", "a", passing=False)]
        )
    )
    assert node["count"] == "9"


def test_held_gpu_being_probed_keeps_its_labels():
    node = Simulation(build_host("ab"))
    node.step(
        build_inventory("a", build_bound_gpu("b", 0), problems=[build_problem("driver-not-ready", "b")])
    )
    assert (node["count"], node["vram"]) == ("2", "192G")


def test_virtual_functions_problem_holds_its_physical_one():
    def split(*problems, functions="xy"):
        children = [
            build_unbound_gpu(name, device_id="74b5", driver="vfio-pci", iommu_group=1) for name in functions
        ]
        return build_inventory(
            build_unbound_gpu("a", driver="gim", virtual_functions=children), problems=problems
        )

    node = Simulation(split())
    node.restart(split(build_problem("gpu-busy", "x"), functions="x"))
    assert (node["count"], node["device-id"], node["mode"]) == ("2", "74b5", "vf-passthrough")


@pytest.mark.parametrize(("device", "count"), [("74a5", "1"), (None, "2")])
def test_record_of_another_model_is_not_reused(device, count):
    node = Simulation(build_host("ab"))
    node.step(build_inventory("a", build_unbound_gpu("b", device_id=device)))
    assert node["count"] == count


def test_gpu_that_returns_without_its_driver_is_not_counted():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.step(build_host("a", "b"))
    assert (node["count"], node.gpu_states["b"]) == ("1", "unsettled")


@pytest.mark.parametrize(("annotation", "count"), [(None, "1"), ("", None), ('{"version":2}', None)])
def test_gpus_that_are_gone_are_not_held(annotation, count):
    node = Simulation(build_host("abcdefgh"))
    node.edit_metadata_offline(annotation=node.store.current.annotation if annotation is None else annotation)
    node.restart(build_host("", "a"))
    assert (node["physical-count"], node["count"]) == ("1", count)


def test_driverless_gpu_on_unlabelled_node_is_labelled_immediately():
    node = Simulation(build_host())
    assert (node.labels, node.store.patches, node.status.not_ready_reason) == ({}, [], None)
    node.step(build_host("", "a"))
    assert (node["present"], node.status.held_for) == ("true", ())


def test_bus_that_cannot_be_listed_never_removes_a_label():
    node = Simulation(build_host("ab"), ignore=frozenset(["bus-unreadable", "no-driver"]))
    node.step(build_host("a", "b"))
    before = node.labels
    node.advance_clock(100)
    node.step(UNREADABLE_BUS)
    node.advance_clock(299)
    node.step(UNREADABLE_BUS)
    assert (node.status.not_ready_reason, node.status.held_for[0].message) == (None, "no bus")
    node.advance_clock(1)
    assert (node.labels, node.status.not_ready_reason, node.deadline) == (before, "no bus", None)
    node.restart(UNREADABLE_BUS)
    node.edit_metadata({"vram": None})
    assert (node.labels, node.gpu_states["b"], node.status.held_for[0].message) == (before, "held", "no bus")
    node.step(build_host("a", "b"))
    assert (node["count"], node.status.not_ready_reason) == ("1", None)


class TestFirstStart:
    def test_existing_labels_are_reused_until_the_last_gpu_settles(self):
        inherited = render_go_labels(build_host("abc"))
        node = Simulation(build_host("", "abc"), inherited)
        for reading in (build_host("", "abc"), build_host("ab", "c")):
            node.restart(reading)
            node.edit_metadata({"vram": "1G"})
            assert node.labels.items() >= inherited.items()
            assert (node["count"], node["product"], node["physical-count"]) == (None, "MI300X", "3")
            assert (node.gpu_states["c"], node.status.held_for[-1].gpu) == ("inherited", "c")
        node.step(build_host("abc"))
        assert (node["count"], node.stored_state.inherited) == ("3", {})

    def test_existing_labels_are_reused_only_for_the_grace_period(self):
        node = Simulation(build_host("a", "b"), render_go_labels(build_host("ab")))
        node.advance_clock(299)
        assert node["beta.amd.com/gpu.vram.192G"] == "2"
        node.advance_clock(1)
        assert node["beta.amd.com/gpu.vram.192G"] == "1"

    def test_tracked_kinds_are_reused_except_physical_count(self):
        node = Simulation(build_host("ab"))
        node.edit_metadata_offline(annotation="")
        node.restart(build_host("a", "bc"))
        assert (node["count"], node["arch.gfx942"], node["physical-count"]) == ("2", "2", "3")
        assert (
            flatten_labels(node.stored_state.inherited)
            .keys()
            .isdisjoint({"amd.com/gpu.healthy", "amd.com/gpu.expected-count"})
        )

    @pytest.mark.parametrize(
        ("labelled_as", "kinds", "is_reused"),
        [
            (build_host("ab"), ["vram"], True),
            (build_host("ab"), ["driver-version"], True),
            (build_host("a"), ["vram", "device-id"], False),
            (build_host("abc"), ["device-id"], False),
            (build_host("ab", parts=8), ["vram", "device-id"], False),
            (build_host("ab"), ["arch"], False),
        ],
    )
    def test_only_plausible_labels_are_reused(self, labelled_as, kinds, is_reused):
        node = Simulation(
            build_host("a", "b"), render_go_labels(labelled_as, LabelSelection(frozenset(kinds)))
        )
        assert bool(node.status.held_for) == is_reused

    def test_labels_of_fewer_gpus_than_are_settled_are_not_reused(self):
        assert Simulation(build_host("ab", "c"), render_go_labels(build_host("a"))).status.held_for == ()

    def test_virtual_functions_may_outnumber_the_gpus(self):
        node = Simulation(build_host())
        labels = {"beta.amd.com/gpu.device-id.74b5": "8", "amd.com/gpu.mode": "vf-passthrough"}
        node.edit_metadata_offline(labels, owned=frozenset(["amd.com/gpu.mode"]))
        node.restart(build_host("", "a"), selection=LabelSelection(frozenset(["device-id"])))
        assert node.labels == labels

    def test_unselected_kinds_are_not_reused(self):
        node = Simulation(
            build_host("", "a"),
            render_go_labels(build_host("a")),
            selection=LabelSelection(frozenset(["driver-version"])),
        )
        assert node.labels == {"amd.com/gpu.driver-version": "6.1"}


class TestFeatureVersions:
    def test_cached_features_are_kept_while_firmware_is_unchanged(self):
        node = Simulation(build_host("abc"))
        node.restart(
            build_inventory(
                build_bound_gpu("a", feature=None), build_bound_gpu("b", feature=None, version=178)
            )
        )
        assert get_feature_counters(node) == {"49": "1"}
        node.step(build_host("ab", feature=50))
        assert get_feature_counters(node) == {"50": "2"}

    def test_feature_label_of_another_manager_is_removed(self):
        node = Simulation(build_host("ab", feature=None))
        node.edit_metadata({f"{FEATURE}999": "2"})
        assert get_feature_counters(node) == {}
        node.edit_metadata_offline({f"{FEATURE}999": "2"})
        node.restart(build_host("ab", feature=None))
        assert get_feature_counters(node) == {}

    def test_go_labeller_features_are_kept_while_firmware_is_unchanged(self):
        node = Simulation(
            build_host("", "abc"), render_go_labels(build_host("abc")) | {f"{FEATURE}999": "77"}
        )
        node.advance_clock(301)
        node.restart(build_host("abc", feature=None))
        assert get_feature_counters(node) == {"49": "3"}
        node.restart(build_host("ab", feature=None))
        assert get_feature_counters(node) == {"49": "2"}
        assert all(".firmware." in key for key in flatten_labels(node.stored_state.inherited))
        node.step(build_host("ab", feature=None, version=178))
        assert (get_feature_counters(node), node.stored_state.inherited) == ({}, {})

    def test_features_of_mixed_gpus_are_kept_only_while_all_are_present(self):
        node = Simulation(
            build_inventory(
                build_bound_gpu("a", feature=None), build_bound_gpu("b", feature=None, version=5)
            ),
            render_go_labels(build_inventory("a", build_bound_gpu("b", feature=7, version=5))),
        )
        assert get_feature_counters(node) == {"49": "1", "7": "1"}
        node.step(build_host("a", feature=None))
        assert get_feature_counters(node) == {}

    def test_ambiguous_stale_features_are_removed(self):
        stale = render_go_labels(build_host("ab", feature=48, version=150))
        assert (
            get_feature_counters(
                Simulation(build_host("ab", feature=None), stale | render_go_labels(build_host("ab")))
            )
            == {}
        )
        same_feature = render_go_labels(build_host("ab", version=150)) | render_go_labels(build_host("ab"))
        assert get_feature_counters(Simulation(build_host("ab", feature=None), same_feature)) == {"49": "2"}

    def test_readable_feature_overrides_existing_labels(self):
        node = Simulation(
            build_inventory(build_bound_gpu("a", feature=50), build_bound_gpu("b", feature=None)),
            render_go_labels(build_host("ab")),
        )
        assert get_feature_counters(node) == {"50": "1"}


def test_new_driverless_gpu_takes_nothing_from_the_others():
    node = Simulation(build_host("ab", feature=None), render_go_labels(build_host("ab")))
    before = node.labels
    node.step(build_host("ab", "c", feature=None))
    assert node.labels == before | {"amd.com/gpu.physical-count": "3", "amd.com/gpu.expected-count": "3"}


def test_reboot_starts_the_grace_and_the_fault_delay_again():
    node = Simulation(build_host("ab"))
    node.step(build_host("", "ab"))
    node.now += 400
    node.reboot(0)
    node.restart(build_host("", "ab"))
    assert (node["count"], node["healthy"]) == ("2", None)
    node.now += 400
    node.restart(build_host("", "ab"))
    assert (node["count"], node["healthy"]) == (None, "false")


def test_physical_count_above_the_bus_rules_out_the_nodes_labels():
    node = Simulation(
        None, render_go_labels(build_host("ab"), LabelSelection(frozenset(["vram", "physical-count"])))
    )
    node.edit_metadata_offline(owned=frozenset(["amd.com/gpu.physical-count"]))
    node.restart(build_host("", "a"))
    assert node["vram"] is None


def test_labels_are_reused_while_only_one_model_is_settled():
    node = Simulation(
        build_inventory(build_integrated_gpu("i"), build_unbound_gpu("a")),
        render_go_labels(build_inventory("a", build_integrated_gpu("i"))),
    )
    assert node["device-id.74a1"] == "1"


@pytest.mark.parametrize("reading", [build_host("", "a"), UNREADABLE_BUS])
def test_excluded_kind_is_left_alone_while_labels_are_reused(reading):
    node = Simulation(build_host("a"))
    node.edit_metadata_offline(annotation=node.store.current.annotation if reading is UNREADABLE_BUS else "")
    node.restart(reading, selection=LabelSelection(excluded=frozenset(["vram"])))
    node.edit_metadata({"vram": "mine"})
    assert (node["vram"], node.status.not_ready_reason) == ("mine", None)


def test_each_block_inherits_its_own_feature_versions():
    blocks = ["CE", "ME", "MEC", "PFP", "RLC"]

    def reading(readable):
        firmware = [
            Firmware(block=block, version=1, feature=7 if block in readable else None) for block in blocks
        ]
        return build_inventory(build_bound_gpu("a", firmware=firmware))

    for readable in blocks:
        node = Simulation(reading([readable]), render_go_labels(reading(blocks)))
        assert node.labels.items() >= render_go_labels(reading(blocks)).items()


def test_replacement_does_not_get_serial_of_missing_card():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    for driver in (None, "vfio-pci"):
        node.step(build_inventory("a", build_unbound_gpu("b", driver=driver)))
        assert [gpu.record.serial_number for gpu in node.stored_state.unpack_gpus()] == ["SN-a", None]


def test_reboot_that_renumbers_the_bus_keeps_the_labels():
    node = Simulation(build_host("abcd"))
    before = dict(node.labels)
    node.now += 1000
    node.reboot(0)
    node.restart(build_host(unbound="cdef"))
    del before["amd.com/gpu.healthy"]
    assert (node.labels, node.gpu_states) == (before, dict.fromkeys("cdef", "held"))
    assert {gpu.record.serial_number for gpu in node.stored_state.unpack_gpus()} == {None}


def test_gpu_that_comes_back_has_its_old_feature_versions():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.step(build_inventory("a", build_bound_gpu("b", feature=None)))
    assert node["beta.amd.com/gpu.firmware.MEC.feat.49"] == "2"


def test_gpu_that_is_passed_through_keeps_its_ids():
    node = Simulation(build_host("a"))
    node.step(build_inventory(build_unbound_gpu("a", driver="vfio-pci")))
    assert [(gpu.record.serial_number, gpu.record.unique_id) for gpu in node.stored_state.unpack_gpus()] == [
        ("SN-a", "id-a")
    ]
