"""When the loop writes, waits and retries."""

import logging
import queue
import random
import threading
import time
from unittest.mock import Mock

import pytest

from gpuinfo import GpuVitals, Vitals
from gpuinfo.health.vitals import PcieLink
from labeller.cli.actions import run_until_ready
from labeller.controller.config import Config
from labeller.controller.loop import Loop
from labeller.errors import LabellerError
from labeller.labels.plan import CurrentMetadata
from labeller.labels.render import LabelSelection
from labeller.monitoring.status import Status
from labeller.outputs import metadata
from labeller.outputs.base import Output
from labeller.state.annotation import encode_state
from tests.unit.labeller.controller.simulation import (
    HEALTHY_VITALS,
    START_TIME,
    FakeMetadataOutput,
    FakeStore,
    Simulation,
)
from tests.unit.labeller.records import build_bound_gpu, build_host, build_inventory, build_problem

OPERATOR_REMOVAL = {
    f"{prefix}amd.com/gpu.{kind}": None
    for prefix in ("", "beta.")
    for kind in ("vram", "device-id", "driver-version")
} | {"beta.amd.com/gpu.vram.192G": None, "beta.amd.com/gpu.device-id.74a1": None}


@pytest.fixture(autouse=True)
def get_logs(caplog):
    random.seed(1)
    caplog.set_level(logging.INFO, "labeller")
    return lambda level: [record.message for record in caplog.records if record.levelname == level]


def reject_with(error, only_if=lambda patch: True):
    def admit(patch):
        if only_if(patch):
            raise error

    return admit


def get_counters(node):
    return node.status.writes, node.status.repairs, node.status.errors


def test_no_write_before_hardware_and_metadata_are_known():
    node = Simulation(None, {"amd.com/gpu.vram": "1G"})
    assert (node.store.patches, node.status.not_ready_reason) == ([], "waiting for the first reading")
    current, node.store.current, node.store.deadline = node.store.current, None, START_TIME + 7
    node.step(build_host("a"))
    assert (node.store.patches, node.deadline, node.store.refreshed_at) == ([], START_TIME + 7, START_TIME)
    node.store.current = current
    node.step()
    assert (node["vram"], node.status.not_ready_reason, get_counters(node)) == ("192G", None, (1, 0, 0))


def test_edit_counts_as_repair_and_hardware_change_does_not(get_logs):
    node = Simulation(build_host("a"))
    node.edit_metadata({"vram": "", "count": None})
    assert (
        get_logs("INFO")[1]
        == 'updated the store: amd.com/gpu.count: (none) -> 1, amd.com/gpu.vram: "" -> 192G'
    )
    node.step(build_host("ab"))
    node.edit_metadata({"zone/a": "b"})
    assert (get_counters(node), node.store.renewal_count) == ((3, 1, 0), 1)


def test_removed_annotations_are_repaired_during_grace_period():
    node = Simulation(build_host("ab"))
    node.step(build_host("", "ab"))
    before = node.store.current
    node.edit_metadata(annotation="", owned=frozenset())
    assert node.store.current == before
    node.step(build_host("ab", parts=8))
    assert (node["count"], node["memory"]) == ("16", "24576")


def test_failed_write_is_retried_with_backoff():
    node = Simulation(build_host())
    node.store.admit = reject_with(LabellerError("down", transient=True, retry_after=10))
    node.step(build_host("a"))
    assert (node.status.not_ready_reason, START_TIME + 10 < node.deadline <= START_TIME + 10.25) == (
        "down",
        True,
    )
    node.step(build_host("ab"))
    assert get_counters(node) == (0, 0, 1)
    node.advance_clock(10.25)
    assert (get_counters(node), node.status.out_of_sync_seconds) == ((0, 0, 2), 10.25)
    node.store.admit = lambda patch: None
    node.advance_clock(11)
    assert (node["count"], node.status.not_ready_reason, node.deadline) == ("2", None, None)


def test_a_failed_repair_waits_for_its_retry():
    node = Simulation(build_host("a"))
    node.store.admit = reject_with(LabellerError("down", transient=True, retry_after=10))
    node.edit_metadata({"vram": None})
    node.advance_clock(10)
    node.step()
    assert get_counters(node) == (1, 0, 1)


def test_backoff_ends_when_no_write_is_needed():
    node = Simulation(build_host("a"))
    vram = node["vram"]
    node.store.admit = reject_with(LabellerError("down", transient=True, retry_after=10))
    node.edit_metadata({"vram": None})
    node.advance_clock(1)
    assert node.status.not_ready_reason == "down"
    node.edit_metadata({"vram": vram})
    assert (node.status.not_ready_reason, node.deadline) == (None, None)


def test_rejected_annotation_does_not_block_labels():
    node = Simulation(build_host())
    node.store.admit = reject_with(LabellerError("too long"), lambda patch: patch.annotation)
    node.step(build_host("a"))
    node.advance_clock(60)
    assert (node["count"], node.status.not_ready_reason, len(node.store.patches)) == ("1", "too long", 1)


def test_dropped_write_is_an_error():
    node = Simulation(build_host())
    node.store.admit = lambda patch: "drop"
    node.step(build_host("a"))
    assert (
        node.status.not_ready_reason
        == "the store accepted the patch but lacks it; look for a mutating webhook"
    )


def test_failed_renewal_clears_readiness():
    node = Simulation(build_host("a"))
    node.store.renew_labels = lambda: reject_with(LabellerError("disk full"))(None)
    node.step()
    assert node.status.not_ready_reason == "disk full"


def test_recreated_node_keeps_the_state_of_its_hardware():
    node = Simulation(build_host("ab"))
    node.step(build_host("a"))
    node.store.current, node.store.uid = CurrentMetadata({}), "second"
    node.step()
    assert (node.health, node.status.repairs) == (("false", "gpu-missing", "2"), 0)
    assert node.episodes == [("SN-b", "gpu-missing", True)]


def test_each_new_watch_error_counts_once():
    node = Simulation(build_host("a"))
    for error in (LabellerError("cut"),) * 2 + (LabellerError("cut again"), None):
        node.store.refresh = lambda now, error=error: setattr(node.store, "last_error", error)
        node.step()
        assert node.status.not_ready_reason == (error and str(error))
    assert node.status.errors == 2


def test_throttling_logs_the_manager_once_and_exempts_hardware_changes(get_logs):
    node = Simulation(build_host("a"))
    for _ in range(6):
        node.edit_metadata({"vram": None})
    assert (node["vram"], get_logs("WARNING")) == ("192G", [])
    for _ in range(8):
        node.edit_metadata({"vram": None})
        assert (node["vram"], node.status.not_ready_reason) == (None, "the labels keep being reverted")
        node.advance_clock(node.deadline - node.now)
        assert node["vram"] == "192G"
    assert get_logs("WARNING") == [
        "slowing repairs, which keep being reverted, probably by the manager of amd.com/gpu.vram"
    ]
    node.edit_metadata({"vram": None})
    node.step(build_host("ab"))
    assert (node["vram"], node.deadline) == ("192G", None)


def test_operator_removal_is_repaired_after_ten_seconds(get_logs):
    node = Simulation(build_host("a"))
    node.edit_metadata(OPERATOR_REMOVAL)
    node.step()
    node.advance_clock(9.5)
    assert node["vram"] is None
    node.advance_clock(0.5)
    assert node["vram"] == "192G"
    assert get_logs("WARNING") == []


def remove_as_operator(node, count, interval=20):
    for _ in range(count):
        node.edit_metadata(OPERATOR_REMOVAL)
        node.advance_clock(interval)


def test_labels_that_the_operator_keeps_removing_are_left_out(get_logs):
    node = Simulation(build_host("a"))
    remove_as_operator(node, 100)
    assert (node.status.repairs, node["vram"], node.status.not_ready_reason) == (2, None, None)
    assert "amd.com/gpu.vram" in node.status.conflicts
    [warning] = get_logs("WARNING")
    assert "feature.node.kubernetes.io/amd-gpu=true" in warning
    node.step(build_host("ab"))
    assert (node["count"], node["vram"]) == ("2", None)


def test_labels_return_once_the_node_has_the_label_that_the_operator_needs():
    node = Simulation(build_host("a"))
    labels = node.labels
    remove_as_operator(node, 3)
    node.edit_metadata({"example.com/rack": "a"})
    node.advance_clock(10)
    assert (node.status.repairs, node["vram"]) == (2, None)
    node.edit_metadata({"feature.node.kubernetes.io/amd-gpu": "true"})
    node.advance_clock(10)
    assert (labels.items() <= node.labels.items(), node.status.conflicts) == (True, set())


def test_occasional_operator_removals_are_all_repaired():
    node = Simulation(build_host("a"))
    remove_as_operator(node, 5, interval=601)
    assert (node.status.repairs, node["vram"]) == (5, "192G")


@pytest.mark.parametrize("other", [{"count": None}, {"amd.com/gpu.vram": "192G"}, {"amd.com/gpu.vram": "1G"}])
def test_other_removals_are_repaired_immediately(other):
    node = Simulation(build_host("a"))
    before = node.labels
    node.edit_metadata(OPERATOR_REMOVAL | other)
    assert node.labels == before


def test_a_conflict_is_logged_once_and_counted(get_logs):
    node = Simulation(build_host("a"), {"amd.com/gpu.memory": "192GB"})
    node.step()
    assert get_logs("WARNING") == ["leaving amd.com/gpu.memory=192GB as someone set it; it would be 196608"]
    assert node.status.conflicts == {"amd.com/gpu.memory"}


def test_template_capacity_labels_are_removed_without_gpus():
    template = {f"amd.com/gpu.{kind}": "8" for kind in ("count", "physical-count", "memory", "product")}
    assert Simulation(build_host(), template).store.current == CurrentMetadata({"amd.com/gpu.product": "8"})


def test_problems_and_warnings_are_logged_once_and_a_hold_when_it_starts_and_ends(get_logs):
    problems = [build_problem("kfd-closed", passing=False), build_problem("bad-file", "a", passing=False)]
    node = Simulation(build_inventory("ab", build_bound_gpu("c", 8), problems=problems))
    node.step(
        build_inventory("ab", build_bound_gpu("c", 8), problems=[*problems, build_problem("gpu-busy", "a")])
    )
    node.step(build_inventory("ab", build_bound_gpu("c", 8), problems=problems))
    bad_file, modes, holding = get_logs("WARNING")
    assert (bad_file, holding) == ("a: it is bad-file", "holding labels: a: it is gpu-busy")
    assert modes.startswith("modes-differ on c: ")
    assert get_logs("INFO")[1:] == ["it is kfd-closed", "no longer holding labels"]


def test_observer_writes_only_the_annotation():
    selection = LabelSelection(frozenset(["vram", "count"]), frozenset(["family"]))
    node = Simulation(build_host("a"), {"amd.com/gpu.vram": "1G"}, observe=True, selection=selection)
    assert (node.labels, node.store.current.owned) == ({"amd.com/gpu.vram": "1G"}, set())
    assert node.stored_state.observed.to_desired() == (
        Simulation(build_host("a"), selection=selection).labels,
        {"family"},
        set(),
    )
    node.restart(build_host("a"))
    assert node.stored_state.observed is None


def start_observer_beside_labeller():
    """Return the observer's simulation, and the annotation that the labeller has restored."""
    node = Simulation(build_host("a"))
    labeller_annotation = node.store.current.annotation
    node.restart(build_host("a"), observe=True)
    assert node.stored_state.observed
    node.edit_metadata(annotation=labeller_annotation)
    return node, labeller_annotation


def test_observer_stops_writing_beside_a_running_labeller():
    node, _ = start_observer_beside_labeller()
    node.step(build_host("ab"))
    node.advance_clock(7)
    node.edit_metadata(annotation=Simulation(build_host("ab")).store.current.annotation)
    node.advance_clock(1000)
    assert (node.status.writes, node.status.not_ready_reason) == (1, None)
    node.edit_metadata(annotation="")
    assert node.stored_state.observed.to_desired().labels["amd.com/gpu.count"] == "2"


def test_observer_takes_over_an_annotation_that_stays_outdated():
    node, labeller_annotation = start_observer_beside_labeller()
    node.step(build_host("ab"))
    node.advance_clock(8)
    assert node.stored_state.observed.to_desired().labels["amd.com/gpu.count"] == "2"
    # A labeller with other options restores its annotation.
    node.edit_metadata(annotation=labeller_annotation)
    node.advance_clock(1000)
    assert (node.status.writes, node.status.not_ready_reason) == (2, None)


def test_observer_takes_over_an_unchanged_annotation_after_half_an_hour():
    node, _ = start_observer_beside_labeller()
    for seconds, is_observed in ((1799, False), (1, True)):
        node.advance_clock(seconds)
        node.step()
        assert bool(node.stored_state.observed) == is_observed


@pytest.mark.parametrize("observe", [False, True])
def test_another_release_on_the_node_is_reverted_at_most_every_half_hour(observe):
    node = Simulation(build_host("a"), observe=observe)
    other_annotation = encode_state(
        node.stored_state.copy_with(pod_account="infra/other", keeps_condition=True)
    )
    for seconds, repair_count in ((0, 0), (1799, 0), (1, 1), (1799, 1)):
        node.advance_clock(seconds)
        node.edit_metadata(annotation=other_annotation)
        assert (node.status.repairs, node.status.not_ready_reason) == (repair_count, None)


def test_each_narrow_link_is_stored_with_its_own_width():
    links = {address: PcieLink(port="p", width=8, best_width=16) for address in "abcdefgh"}
    links["a"] = PcieLink(port="p", width=4, best_width=16)
    vitals = Vitals(
        gpus=[GpuVitals(address=address, link=link) for address, link in links.items()], complete=True
    )
    node = Simulation(build_host("abcdefgh"), vitals=vitals, fault_delay=0)
    widths = {gpu: " is x4" in fault.message for fault in node.stored_state.findings for gpu in fault.gpus}
    assert widths == {address: address == "a" for address in links}


def test_once_defers_labels_until_grace_period_ends(get_logs):
    node = Simulation(build_host("ab"))
    before = node.labels
    node.restart(build_host("a", "b"), once=True, fault_delay=0)
    assert (node.labels, len(node.status.held_for), get_logs("WARNING") + get_logs("ERROR")) == (
        before,
        1,
        [],
    )
    node.now += 300
    node.restart(build_host("a", "b"), once=True, fault_delay=0)
    assert (node["count"], node["fault"], node.status.held_for) == ("1", "no-driver", ())


class RecordingOutput(Output):
    def __init__(self, *errors):
        self.errors, self.call_count = list(errors), 0

    def reconcile(self, desired):
        self.call_count += 1
        if self.errors:
            raise self.errors.pop()


def test_failing_output_backs_off_without_delaying_the_others():
    failing, healthy = RecordingOutput(LabellerError("forbidden", retry_after=10)), RecordingOutput()
    node = Simulation(build_host("a"), extra_outputs=[failing, healthy])
    node.step(build_host("ab"))
    assert (node["count"], node.status.not_ready_reason) == ("2", "forbidden")
    assert (failing.call_count, healthy.call_count) == (1, 2)
    node.advance_clock(10.25)
    assert (failing.call_count, node.status.not_ready_reason, node.deadline) == (2, None, None)


def test_output_backoff_does_not_hide_an_earlier_grace_deadline():
    output = RecordingOutput(LabellerError("forbidden", retry_after=10))
    node = Simulation(build_host("a"), extra_outputs=[output], grace=5)
    node.step(build_host("", "a"))
    assert node.deadline == START_TIME + 5


def test_step_without_changes_plans_once(monkeypatch):
    node = Simulation(build_host("a"))
    monkeypatch.setattr(metadata, "plan_metadata", planner := Mock(wraps=metadata.plan_metadata))
    node.step()
    assert planner.call_count == 1


@pytest.mark.timeout(20)
class TestThreads:
    @pytest.fixture(autouse=True)
    def _loop(self):
        self.store, self.status, self.stop = FakeStore({}), Status(time.time), threading.Event()
        self.loop = Loop(self.store, [FakeMetadataOutput(self.store, self.status)], Config(), self.status)

    @staticmethod
    def source(emit):
        emit(HEALTHY_VITALS)
        emit(build_host("a"))

    def test_run_logs_write_error_and_recovery(self, get_logs):
        errors = [LabellerError("down", transient=True)]

        def admit(patch):
            if errors:
                raise errors.pop()
            self.stop.set()

        self.store.admit = admit
        self.loop.run(self.source, self.stop)
        assert (self.store.current.labels["amd.com/gpu.count"], self.status.is_alive) == ("1", True)
        assert (get_logs("ERROR"), get_logs("INFO")[-1]) == (
            ["down"],
            "writes to the store are no longer failing",
        )

    def test_run_logs_watch_error_and_recovery(self, get_logs):
        errors, callbacks = [None, LabellerError("cut")], queue.SimpleQueue()

        def refresh(now):
            self.store.last_error = errors.pop()
            callbacks.get()() if errors else self.stop.set()

        self.store.watch, self.store.refresh = callbacks.put, refresh
        self.loop.run(lambda emit: None, self.stop)
        assert (get_logs("ERROR"), get_logs("INFO")) == (["cut"], ["watching the store again"])

    def test_thread_exception_ends_the_loop(self):
        self.store.watch = lambda notify: 1 / 0
        with pytest.raises(ZeroDivisionError):
            self.loop.run(lambda emit: None, self.stop)

    def test_once_retries_transient_error(self):
        self.store.admit = reject_with(
            LabellerError("down", transient=True), lambda _: not self.status.errors
        )
        run_until_ready(self.loop, self.source, self.status, self.stop)
        assert (self.status.writes, self.status.errors) == (1, 1)

    @pytest.mark.parametrize(
        "error", [LabellerError("no"), LabellerError("later", transient=True, retry_after=6)]
    )
    def test_once_raises_permanent_or_long_error(self, error):
        self.store.admit = reject_with(error)
        with pytest.raises(LabellerError) as raised:
            run_until_ready(self.loop, self.source, self.status, self.stop)
        assert (raised.value, self.status.errors) == (error, 1)


def test_deferred_once_keeps_health_status_and_label_ownership():
    labelled_node, go_node = (
        Simulation(build_host("ab")),
        Simulation(None, {"amd.com/gpu.driver-version": "6.1"}),
    )
    for node in (labelled_node, go_node):
        node.restart(build_host("a", "b"), once=True, fault_delay=0)
    assert (
        labelled_node.stored_state.healthy,
        labelled_node.stored_state.observed,
        bool(go_node.stored_state.observed),
    ) == (
        True,
        None,
        True,
    )
    labelled_node.edit_metadata_offline(owned=frozenset())
    labelled_node.restart(build_host("a", "b"), once=True, fault_delay=0)
    assert labelled_node.stored_state.observed is None
