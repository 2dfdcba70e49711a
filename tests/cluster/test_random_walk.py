"""After any event sequence, the labels converge to a dry run's, except for the Node's stored state."""

import random
import time

import pytest

from labeller.labels.definitions import INVENTORY_ANNOTATION, OWNED_ANNOTATION
from labeller.state.annotation import decode_state
from tools.process import get_hardware_flags, run_labeller
from tools.samples import parse_labels

OPTIONS = ("--grace=2", "--fault-delay=1")
MACHINES = ("mi300x", "mi300x-cpx", "mi250", "desktop", "vf-passthrough")
# Edits that are never kept as manual values: classic kinds, and capacities above any machine's.
EDITS = [
    *({key: value} for key in ("amd.com/gpu.vram", "beta.amd.com/gpu.vram.7G") for value in (None, "77")),
    *({f"amd.com/gpu.{kind}": value} for kind in ("count", "physical-count") for value in (None, "999")),
    *({f"amd.com/gpu.{kind}": None} for kind in ("healthy", "fault", "arch", "memory", "expected-count")),
    {"amd.com/gpu.healthy": "true"},
    {"amd.com/gpu.expected-count": "1"},
    {"beta.amd.com/gpu.firmware.MEC.feat.999": "77"},
]
ANNOTATION_EDITS = [
    *({INVENTORY_ANNOTATION: text} for text in (None, "{", '{"version":2}')),
    *({OWNED_ANNOTATION: text} for text in (None, "amd.com/gpu.rack")),
]


def change_hardware(machine, rng):
    index = rng.randrange(len(machine.gpus))
    is_on_amdgpu = "gim" not in machine.description.get("module", {})
    match rng.choice(
        [
            "replace",
            *["lose", "unreachable", "errors", "repair", "unbind", "repartition", "reload"] * is_on_amdgpu,
        ]
    ):
        case "replace":
            machine.load_sample(rng.choice(MACHINES))
        case "lose":
            machine.lose(index)
        case "unreachable":
            machine.make_unreachable(index)
        case "errors":
            machine.add_errors(index, uncorrectable=1)
            machine.sync()
        case "repair":
            machine.repair(index)
        case "unbind":
            machine.change(index, driver="")
        case "repartition" if "compute" in machine.gpus[index]:
            machine.change(index, compute=rng.choice(["SPX", "CPX"]), nodes=rng.choice([0, 1, 8]))
        case "reload":
            machine.unload_driver()
            time.sleep(rng.choice([0, 2]))
            machine.load_driver()


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_labels_converge(worker, isolated_cluster, seed):
    isolated_cluster.install()
    node, rng = worker(labels={"amd.com/gpu.rack": "r7"}, cluster=isolated_cluster), random.Random(seed)
    node.start(*OPTIONS).wait_for_ready()

    def get_label_difference():
        labels = isolated_cluster.get_labels(node.name)
        expected = labels.get("amd.com/gpu.expected-count", "0")
        dry_run = run_labeller("--dry-run", f"--expect-gpus={expected}", *get_hardware_flags(node.machine))
        return labels.items() ^ (parse_labels(dry_run.stdout) | {"amd.com/gpu.rack": "r7"}).items()

    for round_index in range(3):
        for step in range(12):
            match (
                "server"
                if (round_index, step) == (1, 6)
                else rng.choice(["hardware"] * 3 + ["label", "annotation", "stop"])
            ):
                case "hardware":
                    change_hardware(node.machine, rng)
                case "label":
                    node.set_labels(rng.choice(EDITS))
                case "annotation":
                    node.annotate(rng.choice(ANNOTATION_EDITS))
                case "stop":
                    node.labeller.process.kill()
                    change_hardware(node.machine, rng)
                    node.annotate(rng.choice([{}, *ANNOTATION_EDITS]))
                    node.start(*OPTIONS)
                case "server":
                    isolated_cluster.plane.kill_api_server()
                    change_hardware(node.machine, rng)
                    isolated_cluster.plane.start_api_server()
            time.sleep(rng.choice([0, 0.1, 0.5, 1.5]))
        try:
            node.labeller.wait_until(
                lambda: not get_label_difference() and node.labeller.get("/readyz")[0] == 200
            )
        except AssertionError:
            assert not get_label_difference(), node.labeller.log
            raise
        state = decode_state(node.annotations[INVENTORY_ANNOTATION])
        assert sum(gpu.state != "missing" for gpu in state.unpack_gpus()) <= state.expected_count <= 8
    # Once the pending polls and delays have expired, there are no more writes.
    time.sleep(8)
    writes = len(node.proxy.writes)
    isolated_cluster.set_labels(node.name, {"zone": "a"})
    time.sleep(2)
    assert len(node.proxy.writes) == writes
