"""healthy, fault and expected-count."""

import logging

import pytest

from gpuinfo import GpuVitals, Vitals
from gpuinfo.health.vitals import SUSPENDED
from labeller.labels.render import LabelSelection
from tests.unit.labeller.controller.simulation import HEALTHY_VITALS, START_TIME, Simulation, build_vitals
from tests.unit.labeller.records import (
    UNREADABLE_BUS,
    build_bound_gpu,
    build_host,
    build_integrated_gpu,
    build_inventory,
    build_problem,
    build_unbound_gpu,
)

UNREACHABLE = build_vitals("b", reachable=False)
KFD_CLOSED = [build_problem("kfd-closed", passing=False)]


def list_missing_serials(node):
    return [gpu.record.serial_number for gpu in node.stored_state.unpack_gpus() if gpu.state == "missing"]


def test_healthy_node_gets_labels_and_health_in_one_write_and_is_then_idle():
    node = Simulation(build_inventory("ab", problems=KFD_CLOSED))
    assert (node.health, len(node.store.patches), node.deadline) == (("true", None, "2"), 1, None)
    assert [finding.code for finding in node.stored_state.findings] == ["kfd-closed"]
    node.restart(build_inventory("ab", problems=KFD_CLOSED))
    assert len(node.store.patches) == 1


def test_missing_gpu_is_reported_immediately_and_named_after_restart():
    node = Simulation(build_host("abc"))
    node.step(build_host("ac"))
    assert (node.health, node["count"]) == (("false", "gpu-missing", "3"), "2")
    node.restart(build_host("ac"))
    [finding] = node.stored_state.findings
    assert (finding.gpus, "SN-b" in finding.message, list_missing_serials(node)) == (("b",), True, ["SN-b"])
    assert finding.remedy


def test_health_labels_stay_when_the_last_gpu_is_gone():
    node = Simulation(build_host("a"))
    node.step(build_host())
    assert (len(node.labels), node.health) == (3, ("false", "gpu-missing", "1"))
    node.edit_metadata({"expected-count": "0"})
    assert (node.labels, node.store.current.annotation) == ({}, "")


def test_health_returns_only_after_the_delay():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.step(build_host("ab"))
    node.advance_clock(20)
    node.restart(build_host("ab"))
    node.advance_clock(9.5)
    assert (node["fault"], list_missing_serials(node), node.stored_state.findings[0].gone_since) == (
        "gpu-missing",
        [],
        START_TIME,
    )
    node.advance_clock(0.5)
    assert node.health == ("true", None, "2")


def test_recurring_finding_restarts_the_clearing_delay():
    node = Simulation(build_host("ab"), vitals=UNREACHABLE, fault_delay=0)
    node.restart(build_host("ab"))
    node.advance_clock(20)
    node.step(UNREACHABLE)
    node.step(HEALTHY_VITALS)
    node.advance_clock(29)
    assert node["healthy"] == "false"


def test_label_edit_lowers_expected_count_but_not_below_present_count():
    node = Simulation(build_host("abc"))
    node.step(build_host("a"))
    node.edit_metadata({"expected-count": "2"})
    assert (node.health, len(list_missing_serials(node))) == (("false", "gpu-missing", "2"), 1)
    node.edit_metadata({"expected-count": "0"})
    assert (node.health, list_missing_serials(node)) == (("true", None, "1"), [])


def test_loss_can_be_accepted_while_the_labeller_is_down():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.edit_metadata_offline({"expected-count": "1"})
    node.restart(build_host("a"))
    assert node.health == ("true", None, "1")


def test_one_finding_names_all_missing_gpus():
    node = Simulation(build_host("abc"))
    node.step(build_host("a"))
    node.step(build_host("ab"))
    assert [finding.gpus for finding in node.stored_state.findings] == [("c",)]


@pytest.mark.parametrize("value", [None, "eight", "-1"])
def test_removed_or_malformed_expected_count_is_restored(value):
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.edit_metadata({"expected-count": value})
    assert node.health == ("false", "gpu-missing", "2")


@pytest.mark.parametrize(
    ("gpus", "health"), [("", ("false", "gpu-missing", "2")), ("abc", ("true", None, "3"))]
)
def test_node_template_sets_expected_count(gpus, health):
    template = {"amd.com/gpu.expected-count": "2", "amd.com/gpu.healthy": "true"}
    assert Simulation(build_host(gpus), template).health == health


def test_expect_gpus_fixes_expected_count():
    node = Simulation(build_host("abc"), {"amd.com/gpu.expected-count": "8"}, expect_gpus=2)
    assert node.health == ("true", None, "2")
    node.step(build_host("a"))
    assert node.health == ("false", "gpu-missing", "2")


def test_expected_count_is_stored_when_its_label_is_not_selected():
    only_vram = LabelSelection(frozenset(["vram"]))
    node = Simulation(build_host("ab"), selection=only_vram)
    node.restart(build_host("a"), selection=only_vram)
    assert (node.health, node.stored_state.first_error.code, node.stored_state.healthy) == (
        (None, None, None),
        "gpu-missing",
        False,
    )


def test_missing_gpu_is_matched_by_serial_after_pci_renumbering():
    node = Simulation(build_host("abc"))
    moved = [
        build_bound_gpu(new, serial_number=f"SN-{old}", unique_id=f"id-{old}") for old, new in ("ba", "cb")
    ]
    node.restart(build_inventory(*moved))
    assert list_missing_serials(node) == ["SN-a"]


def test_replaced_gpu_is_not_reported_as_missing():
    node = Simulation(build_host("abc"))
    node.restart(build_inventory(build_bound_gpu("a", serial_number="new", unique_id="new"), "b"))
    assert list_missing_serials(node) == ["SN-c"]


@pytest.mark.parametrize(
    "hiding",
    [UNREADABLE_BUS, build_inventory("a", problems=[build_problem("unidentified-device", "x", False)])],
)
def test_unidentified_device_neither_raises_nor_clears_gpu_missing(hiding):
    node = Simulation(build_host("ab"), ignore=frozenset(["bus-unreadable"]))
    node.step(hiding)
    assert node["healthy"] == "true"
    node.step(build_host("a"))
    node.step(hiding)
    node.advance_clock(100)
    assert node["fault"] == "gpu-missing"


def test_bus_that_stays_unreadable_is_a_fault():
    node = Simulation(build_host("a"))
    node.step(UNREADABLE_BUS)
    node.advance_clock(30)
    assert (node["fault"], node["count"]) == ("bus-unreadable", "1")


def test_unreachable_gpu_leaves_the_labels_after_the_fault_delay():
    node = Simulation(build_host("ab"))
    node.step(UNREACHABLE)
    node.advance_clock(20)
    node.restart(build_host("ab"), UNREACHABLE)
    node.advance_clock(9.5)
    assert (node["healthy"], node["count"]) == ("true", "2")
    node.advance_clock(0.5)
    assert (node.health, node["count"], node["physical-count"]) == (
        ("false", "gpu-unreachable", "2"),
        "1",
        "1",
    )
    assert node.stored_state.pending == ()


def test_consecutive_reset_and_partition_switch_are_not_reported():
    node = Simulation(build_host("abc"))
    node.step(UNREACHABLE)
    node.advance_clock(20)
    node.step(HEALTHY_VITALS)
    for address in "abc":
        node.step(build_inventory("abc", problems=[build_problem("partitions-incomplete", address)]))
        node.advance_clock(20)
    assert not any("amd.com/gpu.healthy" in patch.labels for patch in node.store.patches[1:])


def test_finding_names_only_the_gpus_on_which_it_has_lasted():
    node = Simulation(build_host("ab"))
    node.step(build_host("a", "b"))
    node.advance_clock(20)
    node.step(build_host("", "ab"))
    node.advance_clock(10)
    assert ([entry.gpus for entry in node.stored_state.findings], node["count"]) == ([("b",)], "2")


def test_clock_rollback_delays_neither_reporting_nor_clearing():
    node = Simulation(build_host("ab"))
    for reading, healthy in ((UNREACHABLE, "false"), (HEALTHY_VITALS, "true")):
        node.step(reading)
        node.now -= 10**6
        node.restart(build_host("ab"), reading)
        node.advance_clock(30)
        assert node["healthy"] == healthy


def test_later_warning_is_debounced_and_leaves_the_node_healthy():
    node = Simulation(build_host("ab"))
    node.step(build_inventory("a", build_bound_gpu("b", 8)))
    assert node.stored_state.findings == ()
    node.advance_clock(30)
    assert (node["healthy"], [entry.code for entry in node.stored_state.findings]) == (
        "true",
        ["modes-differ"],
    )


def test_fault_label_is_first_error_even_while_it_is_being_cleared():
    node = Simulation(build_inventory("abc", problems=KFD_CLOSED))
    node.step(build_inventory("ab", problems=KFD_CLOSED))
    node.step(build_inventory("abc", problems=KFD_CLOSED), build_vitals("a", uncorrectable=1))
    assert [entry.code for entry in node.stored_state.findings] == [
        "gpu-missing",
        "uncorrectable-errors",
        "kfd-closed",
    ]


def test_new_node_with_pending_error_has_no_health_label():
    node = Simulation(build_host("a", "b"))
    assert (node.health, node.status.not_ready_reason) == ((None, None, "2"), None)
    node.advance_clock(30)
    assert node.health == ("false", "no-driver", "2")


@pytest.mark.parametrize(
    ("labelled_as", "while_pending"),
    [(build_host("ab"), (None, None, "2")), (build_host("a", "b"), ("false", "no-driver", "2"))],
)
def test_owned_health_label_stays_until_health_is_known_unless_an_error_contradicts_it(
    labelled_as, while_pending
):
    node = Simulation(labelled_as, fault_delay=0)
    before = node.health
    node.edit_metadata_offline(annotation="damaged")
    node.restart(build_host("ab"), Vitals())
    node.advance_clock(1)
    assert node.health == before
    node.step(build_host("a", "b"))
    assert node.health == while_pending


def test_check_that_blocks_delays_no_label_for_long():
    node = Simulation(build_host("a"), vitals=None)
    assert node.labels == {}
    node.advance_clock(0.1)
    assert (node["count"], node["healthy"], node.status.not_ready_reason) == (
        "1",
        None,
        "waiting for the first checks",
    )
    node.step(build_host("ab"))
    node.advance_clock(3.99)
    assert node["healthy"] is None
    node.advance_clock(0.011)
    assert (node["healthy"], node.status.not_ready_reason) == ("true", None)


def test_unhealthy_node_stays_unhealthy_while_checks_block_after_restart():
    node = Simulation(build_host("ab"), vitals=build_vitals("a", uncorrectable=5))
    assert node["fault"] == "uncorrectable-errors"
    node.restart(build_host("ab"), Vitals())
    node.advance_clock(600)
    assert (node["fault"], len(node.store.patches)) == ("uncorrectable-errors", 1)
    node.step(HEALTHY_VITALS)
    node.restart(build_host("ab"), Vitals())
    node.advance_clock(30)
    assert node["healthy"] == "true"


def test_ignored_code_is_cleared_immediately():
    node = Simulation(build_host("a"), vitals=build_vitals("a", uncorrectable=5))
    node.restart(
        build_host("a"), build_vitals("a", uncorrectable=5), ignore=frozenset(["uncorrectable-errors"])
    )
    assert node["healthy"] == "true"


def test_each_change_of_health_is_one_line_with_the_gpu_and_the_remedy(caplog):
    node = Simulation(build_host("ab"))
    caplog.set_level(logging.INFO, "labeller")
    node.step(build_host("a"))
    node.step()
    remedy = node.stored_state.findings[0].remedy
    node.step(build_host("ab"))
    node.advance_clock(60)
    unhealthy_record, healthy_record = [
        record for record in caplog.records if not record.message.startswith("updated")
    ]
    assert (unhealthy_record.levelname, unhealthy_record.fields) == (
        "ERROR",
        {"findings": [{"code": "gpu-missing", "gpus": ("b",)}]},
    )
    assert unhealthy_record.message.startswith("unhealthy: gpu-missing on b: ")
    assert unhealthy_record.message.endswith(f"SN-b. {remedy}")
    assert healthy_record.message == "healthy again: no more gpu-missing on b"


def test_no_serials_leaves_them_out_of_the_annotation_and_the_metrics():
    node = Simulation(build_host("ab"))
    node.restart(build_host("a"), serials=False)
    assert node.gpu_states == {"a": "settled", "b": "missing"}
    assert not any(
        text in node.store.current.annotation + repr(node.status.inventory) for text in ("SN-", "id-")
    )


class TestSkipIntegrated:
    DESKTOP = build_inventory("a", build_integrated_gpu("i"))

    def test_no_label_describes_the_integrated_gpu(self):
        assert Simulation(self.DESKTOP, skip_integrated=True).labels == Simulation(build_host("a")).labels

    def test_card_may_be_on_any_driver(self):
        node = Simulation(
            build_inventory(build_unbound_gpu("a", driver="vfio-pci"), build_integrated_gpu("i")),
            skip_integrated=True,
        )
        assert (node["mode"], node["arch"]) == ("pf-passthrough", "gfx942")

    def test_without_a_card_it_is_described(self):
        assert (
            Simulation(build_inventory(build_integrated_gpu("i")), skip_integrated=True)["arch"] == "gfx1036"
        )

    def test_toggling_the_option_reports_no_missing_gpu(self):
        node = Simulation(self.DESKTOP)
        node.restart(self.DESKTOP, skip_integrated=True)
        assert node.health == ("true", None, "1")
        node.restart(self.DESKTOP)
        assert node.health == ("true", None, "2")

    @pytest.mark.parametrize("kinds", [{"arch"}, {"device-id"}])
    def test_enabling_the_option_without_annotation_reports_no_missing_gpu(self, kinds):
        selection = LabelSelection(frozenset({"healthy", "fault", "expected-count", *kinds}))
        node = Simulation(self.DESKTOP, selection=selection)
        node.edit_metadata_offline(annotation="")
        node.restart(self.DESKTOP, selection=selection, skip_integrated=True)
        assert node.health == ("true", None, "1")

    @pytest.mark.parametrize("was_skipped", [False, True])
    def test_missing_card_is_reported_without_annotation(self, was_skipped):
        node = Simulation(build_inventory("ab", build_integrated_gpu("i")), skip_integrated=was_skipped)
        node.edit_metadata_offline(annotation="")
        node.restart(self.DESKTOP, skip_integrated=True)
        assert node.health == ("false", "gpu-missing", "2")

    def test_template_count_is_not_lowered_by_go_labeller_counter(self):
        labels = {"amd.com/gpu.expected-count": "2", "beta.amd.com/gpu.device-id.164e": "1"}
        assert Simulation(self.DESKTOP, labels, skip_integrated=True).health == ("false", "gpu-missing", "2")

    def test_integrated_gpu_does_not_mask_missing_card(self):
        node = Simulation(self.DESKTOP, skip_integrated=True)
        node.restart(build_inventory(build_integrated_gpu("i")), skip_integrated=True)
        assert (node.health, node["present"]) == (("false", "gpu-missing", "1"), None)


def test_removing_expect_gpus_restores_own_count():
    for gpus, health in (("ab", ("true", None, "2")), ("", (None, None, None))):
        node = Simulation(build_host(gpus), expect_gpus=8)
        assert node["fault"] == "gpu-missing"
        node.restart(build_host(gpus))
        assert node.health == health


@pytest.mark.parametrize(("fixed", "afterwards"), [(8, "3"), (2, "2")])
def test_gpu_missing_outlasts_expect_gpus_unless_that_accepted_it(fixed, afterwards):
    node = Simulation(build_host("abc"), expect_gpus=fixed)
    node.step(build_host("ab"))
    node.restart(build_host("ab"))
    assert node["expected-count"] == afterwards


def test_expect_gpus_with_skip_integrated_reports_no_missing_gpu():
    node = Simulation(TestSkipIntegrated.DESKTOP, expect_gpus=2)
    node.restart(TestSkipIntegrated.DESKTOP, skip_integrated=True)
    assert node.health == ("true", None, "1")


@pytest.mark.parametrize(("value", "count"), [("4096", "4096"), ("4097", "1")])
def test_expected_count_above_the_limit_is_ignored(value, count):
    assert Simulation(build_host("a"), {"amd.com/gpu.expected-count": value})["expected-count"] == count


def test_annotation_of_another_node_is_ignored():
    node = Simulation(build_host("ab"), node_name="small")
    node.edit_metadata_offline(
        annotation=Simulation(build_host("abc"), node_name="large").store.current.annotation
    )
    node.restart(build_host("ab"), node_name="small")
    assert (node.health, node.stored_state.node) == (("true", None, "2"), "small")
    node.restart(build_host("a"), node_name="small")
    assert list_missing_serials(node) == ["SN-b"]


def test_driver_reload_after_pci_renumbering_keeps_labels():
    node = Simulation(build_host("abc"))
    node.restart(
        build_inventory(
            *(
                build_bound_gpu(new, serial_number=f"SN-{old}", unique_id=f"id-{old}")
                for old, new in ("ba", "cb")
            )
        )
    )
    node.step(build_host("", "ab"))
    writes = len(node.store.patches)
    node.edit_metadata({"zone/a": "b"})
    assert (node["count"], list_missing_serials(node), len(node.store.patches)) == ("2", ["SN-a"], writes)


def test_missing_passthrough_gpu_is_named():
    node = Simulation(build_host("ab"))
    node.step(build_inventory("a", build_unbound_gpu("b", driver="vfio-pci")))
    node.step(build_host("a"))
    assert list_missing_serials(node) == ["SN-b"]


def test_gpu_with_alternating_codes_is_reported_when_a_code_returns():
    node, health_values = Simulation(build_host("ab")), []
    for _ in range(9):
        for reading in (
            build_host("a", "b"),
            build_inventory("ab", problems=[build_problem("driver-not-ready", "b")]),
        ):
            node.step(reading)
            health_values.append(node["healthy"])
            node.advance_clock(20)
    assert health_values == ["true"] * 2 + ["false"] * 16


def test_short_grace_does_not_shorten_the_fault_delay():
    node = Simulation(build_host("ab"), grace=1)
    node.step(build_host("a", "b"))
    node.advance_clock(20)
    node.edit_metadata({"zone/a": "b"})
    assert node["healthy"] == "true"


def test_unhealthy_node_stays_unhealthy_during_driver_reload():
    node = Simulation(build_host("ab"), vitals=build_vitals("a", uncorrectable=5))
    for reading in (
        build_host("", "ab"),
        build_inventory("ab", problems=[build_problem("driver-not-ready", gpu) for gpu in "ab"]),
    ):
        node.step(reading, Vitals(complete=True))
        node.advance_clock(25)
        assert (node["fault"], node.stored_state.findings[0].since) == ("uncorrectable-errors", START_TIME)


def test_health_does_not_return_while_another_error_is_pending():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.step(build_host("ab"))
    node.advance_clock(20)
    node.step(UNREACHABLE)
    node.advance_clock(29)
    assert node["fault"] == "gpu-missing"
    node.advance_clock(1)
    assert node["fault"] == "gpu-unreachable"


def test_blocked_read_does_not_retain_fault_of_another_gpu():
    both = Vitals(
        gpus=[GpuVitals(address=address, reachable=address == "c") for address in "abc"], complete=True
    )
    node = Simulation(build_host("abc"), vitals=both, fault_delay=0)
    node.restart(build_host("abc"), Vitals(gpus=[GpuVitals(address="b")]))
    node.advance_clock(31)
    assert ([finding.gpus for finding in node.stored_state.findings], node["count"]) == ([("a",)], "2")


def test_after_a_reboot_an_error_must_be_seen_again():
    node = Simulation(build_host("ab"), vitals=build_vitals("a", uncorrectable=5))
    node.reboot()
    node.restart(build_host("ab"), Vitals())
    node.advance_clock(29)
    assert node["healthy"] == "false"
    node.advance_clock(2)
    assert node["healthy"] == "true"


def test_bus_that_is_unreadable_from_the_start_is_a_fault_too():
    node = Simulation(build_host("a"))
    node.restart(UNREADABLE_BUS)
    node.advance_clock(30)
    assert (node["fault"], node["count"], node.stored_state.first_error.code) == (
        "bus-unreadable",
        "1",
        "bus-unreadable",
    )
    go_only = Simulation(UNREADABLE_BUS, {"amd.com/gpu.vram": "1G"})
    go_only.advance_clock(30)
    assert go_only.store.patches == []


def test_only_errors_have_a_since_timestamp():
    node = Simulation(build_inventory("abc", problems=KFD_CLOSED))
    node.step(build_inventory("ab", problems=KFD_CLOSED))
    node.advance_clock(5)
    node.step(build_vitals("a", uncorrectable=1))
    assert [finding.since for finding in node.stored_state.findings] == [START_TIME, START_TIME + 5, None]


def test_error_goes_before_a_warning_that_is_earlier_in_the_table():
    node = Simulation(build_inventory("a", build_bound_gpu("b", 8), build_unbound_gpu("c")), fault_delay=0)
    assert [finding.code for finding in node.stored_state.findings] == ["no-driver", "modes-differ"]


def test_board_without_serial_is_matched_by_unique_id():
    def board(address, unique_id):
        return build_bound_gpu(address, serial_number=None, unique_id=unique_id)

    node = Simulation(build_inventory(board("a", "1"), board("b", "2")))
    node.restart(build_inventory(board("a", "2")))
    assert [(gpu.record.unique_id, gpu.state) for gpu in node.stored_state.unpack_gpus()] == [
        ("2", "settled"),
        ("1", "missing"),
    ]


def test_unreachable_virtual_function_is_unlabelled_and_leaks_no_serial():
    gpu = build_bound_gpu("a", virtual_functions=[build_bound_gpu("b"), build_bound_gpu("c")])
    node = Simulation(build_inventory(gpu), vitals=UNREACHABLE, fault_delay=0, serials=False)
    assert (node["count"], node["physical-count"], "SN-" in repr(node.status.inventory)) == ("2", "1", False)


def test_problems_of_unreachable_gpu_do_not_affect_other_gpus():
    probing = [build_problem("driver-not-ready", "a")]
    assert (
        Simulation(build_inventory("abc", problems=probing), vitals=UNREACHABLE, fault_delay=0)["count"]
        == "1"
    )


@pytest.mark.parametrize("seconds", [295, 400])
def test_time_without_an_ignored_driver_does_not_shorten_the_fault_delay(seconds):
    node = Simulation(build_host("ab"), ignore=frozenset({"no-driver"}))
    node.step(build_host(unbound="ab"))
    node.advance_clock(seconds)
    node.step(build_inventory("ab", problems=[build_problem("driver-not-ready", "b")]))
    node.advance_clock(29)
    node.edit_metadata({"zone/a": "b"})
    assert node["healthy"] == "true"
    node.advance_clock(2)
    assert node["fault"] == "driver-not-ready"


def test_unreachable_fault_is_retained_while_gpu_is_suspended():
    node = Simulation(build_host("ab"), vitals=UNREACHABLE, fault_delay=0)
    node.step(build_vitals("b", not_checked={"reachable": SUSPENDED}))
    node.advance_clock(600)
    assert (node["fault"], node["count"]) == ("gpu-unreachable", "1")
    node.step(HEALTHY_VITALS)
    assert (node["fault"], node["count"]) == (None, "2")


def test_annotation_names_the_node_when_first_gpu_arrives_later():
    node = Simulation(build_inventory(), node_name="n1")
    node.step(build_host("a"))
    assert node.stored_state.node == "n1"


def test_first_health_status_waits_for_checks_of_late_driver():
    node = Simulation(build_host(unbound="ab"), vitals=Vitals(complete=True))
    node.advance_clock(10)
    node.step(build_host("ab"))
    assert node["healthy"] is None
    node.step(HEALTHY_VITALS)
    assert node["healthy"] == "true"


@pytest.mark.parametrize("driver", [None, "vfio-pci"])
def test_unreachable_gpu_stays_so_off_amdgpu_until_it_responds(driver):
    node = Simulation(build_host("ab"))
    node.step(UNREACHABLE)
    node.advance_clock(30)
    unbound = build_inventory("a", build_unbound_gpu("b", driver=driver))
    # A restarted monitor doesn't read a GPU that isn't on amdgpu.
    for vitals in (UNREACHABLE, Vitals(gpus=[GpuVitals(address="a")], complete=True)):
        node.restart(unbound, vitals, ignore=frozenset(["no-driver"]))
        node.advance_clock(600)
        assert (node["fault"], node["count"], node["physical-count"]) == ("gpu-unreachable", "1", "1")
    node.step(build_vitals("b", reachable=True))
    node.advance_clock(30)
    assert node["healthy"] == "true"


def test_later_readings_do_not_delay_the_first_write():
    node = Simulation(build_host("a"), vitals=None)
    node.advance_clock(0.09)
    node.step(build_host("ab"))
    node.advance_clock(0.02)
    assert node["count"] == "2"


def build_scan_with_unreachable_gpu():
    dead = build_bound_gpu(
        "b", compute_partition=None, memory_partition=None, unreadable=["compute_partition"]
    )
    return build_inventory("a", dead, problems=[build_problem("gpu-unreachable", "b")])


def test_gpu_that_is_unreachable_at_first_start_is_never_counted():
    node = Simulation(build_scan_with_unreachable_gpu(), vitals=UNREACHABLE)
    assert (node["count"], node["compute-memory-partition"], node["healthy"]) == ("1", "spx_nps1", None)
    node.advance_clock(30)
    assert (node["count"], node.health) == ("1", ("false", "gpu-unreachable", "2"))


@pytest.mark.parametrize("has_annotation", [True, False])
def test_existing_labels_count_an_unreachable_gpu_only_for_the_fault_delay(has_annotation):
    node = Simulation(build_host("ab"))
    if not has_annotation:
        node.edit_metadata_offline(annotation="")
    node.restart(build_scan_with_unreachable_gpu(), UNREACHABLE)
    node.advance_clock(29)
    assert (node["count"], node["compute-memory-partition"]) == ("2", "spx_nps1")
    node.advance_clock(1)
    assert (node["count"], node["compute-memory-partition"], node["healthy"]) == ("1", "spx_nps1", "false")


def test_once_reports_an_unreachable_gpu_without_waiting_for_the_grace_period():
    node = Simulation(build_host("ab"))
    node.restart(build_scan_with_unreachable_gpu(), UNREACHABLE, once=True, fault_delay=0)
    assert (node["count"], node["fault"], node.status.held_for) == ("1", "gpu-unreachable", ())
