"""The history, recurring-fault and acknowledgements."""

import pytest

from gpuinfo import GpuVitals, Vitals
from labeller.timestamps import format_time
from tests.unit.labeller.controller.scenarios import build_readings, run_phases, start_node
from tests.unit.labeller.controller.simulation import HEALTHY_VITALS, START_TIME, Simulation, build_vitals
from tests.unit.labeller.records import UNREADABLE_BUS, build_bound_gpu, build_host, build_inventory

DAY = 24 * 3600
HOST = build_host("ab")
ERRORS = build_vitals("b", uncorrectable=1)


def fail_and_reboot(node, count=1, days_apart=3, host=HOST, **options):
    for _ in range(count):
        node.step(ERRORS)
        node.advance_clock(8)
        node.reboot()
        node.restart(host, **options)
        node.advance_clock(days_apart * DAY)


def build_recurring_node(host=HOST, **options):
    node = Simulation(host, **options)
    fail_and_reboot(node, 3, host=host, **options)
    assert node.health == ("false", "recurring-fault", "2")
    return node


def test_third_episode_in_14_days_outlasts_reboots_and_the_retention():
    node = Simulation(HOST)
    fail_and_reboot(node, 2)
    assert (node["healthy"], node.episodes) == ("true", [("SN-b", "uncorrectable-errors", False)] * 2)
    write_count = len(node.store.patches)
    node.step(ERRORS)
    assert [fault.code for fault in node.stored_state.findings] == ["uncorrectable-errors", "recurring-fault"]
    assert len(node.store.patches) == write_count + 1
    for _ in range(2):
        node.reboot()
        node.restart(HOST)
        node.advance_clock(40 * DAY)
        assert [(fault.code, fault.gpus) for fault in node.stored_state.findings] == [
            ("recurring-fault", ("b",))
        ]


def test_episodes_that_are_far_apart_are_not_recurring_and_expire():
    node = Simulation(HOST)
    fail_and_reboot(node, 5, days_apart=8)
    assert (node["healthy"], len(node.episodes)) == ("true", 3)
    node.advance_clock(30 * DAY)
    assert (node.store.current.history, node.deadline) == ("", None)


def test_errors_that_are_back_right_after_a_reboot_are_a_new_episode():
    node = Simulation(HOST, vitals=ERRORS)
    node.restart(HOST, ERRORS)
    assert len(node.episodes) == 1
    node.reboot()
    node.restart(HOST, ERRORS)
    assert [is_open for *_, is_open in node.episodes] == [False, True]


def test_one_fault_that_reboots_do_not_cure_is_one_episode():
    node = Simulation(HOST)
    for _ in range(4):
        node.reboot()
        node.restart(build_host("a"))
        node.advance_clock(600)
    node.step(HOST)
    node.advance_clock(30)
    assert (node["healthy"], node.episodes) == ("true", [("SN-b", "gpu-missing", False)])


@pytest.mark.parametrize("states", [["unreachable", "missing"], ["hung", "x4", "unreachable"]], ids=str)
def test_one_incident_with_several_errors_counts_once(states):
    node, faults = start_node(), []
    for _ in range(3):
        run_phases(node, [(state, 40) for state in states], 40 * len(states) - 1)
        run_phases(node, [("healthy", DAY)], 1)
        faults.append(node["fault"])
    assert faults == [None, None, "recurring-fault"]


def test_one_fault_is_one_episode_even_if_the_driver_loads_late():
    node = start_node()
    for _ in range(3):
        node.step(build_readings("x4")[0])
        node.step(build_readings("x4")[1])
        node.advance_clock(100)
        node.reboot()
        node.restart(build_host(unbound="ab"), Vitals(complete=True))
        node.advance_clock(100)
    run_phases(node, [("healthy", 31)], 1)
    assert (node["healthy"], node.episodes) == ("true", [("SN-b", "link-narrow", False)])


@pytest.mark.parametrize(("is_rebooted", "fault"), [(False, None), (True, "recurring-fault")])
def test_slow_reset_is_an_episode_only_if_it_takes_a_reboot(is_rebooted, fault):
    node = start_node()
    for _ in range(3):
        assert run_phases(node, [("reset", 35)], 1) == ["false"]
        if is_rebooted:
            node.reboot()
            node.restart(*build_readings("healthy"))
        run_phases(node, [("healthy", DAY)], 1)
    assert (node["fault"], len(node.episodes)) == (fault, 3 * is_rebooted)


def test_replacing_one_gpu_ends_the_recurring_fault_that_it_shared_with_its_hive():
    node = Simulation(HOST)
    for _ in range(3):
        node.step(Vitals(gpus=[GpuVitals(address=address, hang="reset") for address in "ab"], complete=True))
        node.advance_clock(60)
        node.step(HEALTHY_VITALS)
        node.advance_clock(DAY)
    assert node.stored_state.first_error.gpus == ("a", "b")
    node.restart(build_inventory("a", build_bound_gpu("b", serial_number="new", unique_id="new")))
    node.advance_clock(30)
    assert (node["healthy"], len(node.episodes)) == ("true", 6)


def test_no_serials_counts_the_episodes_of_every_gpu_at_an_address():
    node = Simulation(HOST)
    fail_and_reboot(node)
    replaced = build_inventory("a", build_bound_gpu("b", serial_number="new", unique_id="new"))
    node.restart(replaced)
    fail_and_reboot(node, host=replaced, serials=False)
    fail_and_reboot(node, host=replaced, serials=False)
    assert node["fault"] == "recurring-fault"


def test_episode_has_what_an_rma_needs():
    node = Simulation(build_inventory("a", build_bound_gpu("b", part_number="102-G3", oam_id=5)))
    node.step(ERRORS)
    node.advance_clock(100)
    node.step(HEALTHY_VITALS)
    node.advance_clock(30)
    [gpu] = node.status.state.history.gpus
    [episode] = gpu.episodes
    assert (gpu.address, gpu.serial_number, gpu.part_number, gpu.oam_id) == ("b", "SN-b", "102-G3", 5)
    assert (episode.first_seen, episode.last_seen, "umc" in episode.message) == (
        START_TIME,
        START_TIME + 130,
        True,
    )


def test_errors_of_the_driver_and_episodes_of_other_gpus_do_not_count():
    node = Simulation(HOST)
    fail_and_reboot(node, 2)
    for reading in (build_host("a", "b"), HOST, build_vitals("a", uncorrectable=1), HEALTHY_VITALS):
        node.step(reading)
        node.advance_clock(700)
    assert (node["healthy"], len(node.episodes)) == ("true", 3)


def test_recurring_fault_follows_the_serial_number_and_ends_with_a_replacement():
    node = build_recurring_node()
    node.reboot()
    moved = build_bound_gpu("c", serial_number="SN-b", unique_id="id-b")
    node.restart(build_inventory("a", moved))
    node.advance_clock(30)
    assert node.stored_state.first_error.gpus == ("c",)
    node.reboot()
    node.restart(build_inventory("a", build_bound_gpu("b", serial_number="new", unique_id="new")))
    node.advance_clock(30)
    assert (node["healthy"], len(node.episodes)) == ("true", 3)


@pytest.mark.parametrize(
    ("reading", "vitals"), [(build_host(unbound="ab"), Vitals()), (UNREADABLE_BUS, None)]
)
def test_recurring_fault_stays_while_the_gpu_cannot_be_identified(reading, vitals):
    node = build_recurring_node()
    node.reboot()
    node.restart(reading, vitals)
    node.advance_clock(1000)
    assert node["fault"] == "recurring-fault"


def test_recurring_fault_needs_only_the_history():
    node = build_recurring_node()
    node.advance_clock(40 * DAY)
    node.edit_metadata_offline(annotation="")
    node.restart(HOST)
    assert node["fault"] == "recurring-fault"


@pytest.mark.parametrize("offset", [0, -3600, 1000 * DAY])
def test_acknowledgement_ends_recurring_fault_at_once_and_covers_no_later_episode(offset):
    node = build_recurring_node()
    node.edit_metadata(acknowledged=format_time(node.now + offset))
    assert (node["healthy"], len(node.episodes)) == ("true", 3)
    node.advance_clock(1)
    fail_and_reboot(node, 2)
    assert node["healthy"] == "true"
    fail_and_reboot(node)
    assert node["fault"] == "recurring-fault"


def test_acknowledgement_outlasts_its_annotation_and_clears_no_current_error():
    node = build_recurring_node()
    node.step(ERRORS)
    node.edit_metadata(acknowledged=format_time(node.now))
    node.edit_metadata(acknowledged="")
    node.restart(HOST, ERRORS)
    assert [fault.code for fault in node.stored_state.findings] == ["uncorrectable-errors"]


def test_acknowledgement_that_is_no_time_is_logged_once(caplog):
    node = build_recurring_node()
    node.edit_metadata(acknowledged="yes")
    node.edit_metadata({"zone/a": "b"})
    assert (node["fault"], caplog.text.count("acknowledged='yes': use a time")) == ("recurring-fault", 1)


def test_acknowledgement_accepts_a_lost_hive():
    node = Simulation(build_host("ab", hive_id="7"))
    node.step(HOST)
    node.advance_clock(30)
    node.restart(HOST)
    node.advance_clock(3600)
    assert node["fault"] == "outside-hive"
    node.edit_metadata(acknowledged=format_time(node.now))
    node.advance_clock(30)
    assert node["healthy"] == "true"


def test_no_serials_keeps_the_history_by_address():
    node = Simulation(HOST)
    node.step(build_host("a"))
    assert node.store.current.history.count("SN-b") == 2
    node.restart(HOST, serials=False)
    node.advance_clock(700)
    fail_and_reboot(node, 2, serials=False)
    assert (node["fault"], {gpu for gpu, *_ in node.episodes}) == ("recurring-fault", {"b"})
    writes = "".join(f"{patch.annotation}{patch.history}" for patch in node.store.patches[2:])
    assert ("SN-" in writes, "id-" in writes) == (False, False)


def test_history_of_another_node_is_ignored():
    node = build_recurring_node(node_name="first")
    node.restart(HOST, node_name="second")
    assert (node["healthy"], node.store.current.history) == ("true", "")


def test_history_from_a_newer_release_stays_until_there_is_an_episode():
    node = Simulation(HOST)
    node.edit_metadata_offline(history='{"version":2}')
    node.restart(HOST)
    assert (node.store.current.history, len(node.store.patches)) == ('{"version":2}', 1)
    node.step(ERRORS)
    assert len(node.episodes) == 1


@pytest.mark.parametrize(("text", "serials"), [('{"version":2}', False), ("damaged", True)])
def test_unreadable_history_is_removed_if_it_is_damaged_or_may_have_serials(text, serials):
    node = Simulation(HOST)
    node.edit_metadata_offline(history=text)
    node.restart(HOST, serials=serials)
    assert node.store.current.history == ""


def test_edited_history_is_repaired():
    node = build_recurring_node()
    node.edit_metadata(history="")
    assert len(node.episodes) == 3
