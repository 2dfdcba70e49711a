"""A healthy host with two NUMA nodes, a PCIe switch and an RDMA port."""

import re

import gpuinfo
from tests.driver.support import (
    MARKS,
    POD_USER,
    assert_undisturbed,
    parse_findings,
    read_inventory,
    run_default_commands,
    select_labels,
)
from tools.driver_guest import Hardware

pytestmark = MARKS
HARDWARE = Hardware(gpu_count=2, numa_node_count=2, has_switch=True, has_rdma_nic=True)


def test_default_commands_queue_no_gpu_work(guest, record_property):
    with assert_undisturbed(guest):
        outputs = run_default_commands(guest, record_property)
    assert parse_findings(outputs["doctor"]) == []
    kinds = ("product", "count", "vram", "cu-count", "compute-memory-partition", "xgmi", "healthy")
    expected = ("MI300X", "2", "192G", "304", "spx_nps1", "true", "true")
    assert select_labels(outputs["dry-run"], *kinds) == select_labels(outputs["once"], *kinds) == expected


def test_inventory_describes_the_model_without_asking_the_firmware(guest, kernel):
    for gpu in guest.gpus:
        gpu.take_access_counts()
    inventory = read_inventory(guest, "--links")
    if kernel == "stable":  # newer drivers poll the SMU themselves
        assert [gpu.take_access_counts().smu_messages for gpu in guest.gpus] == [0, 0]
    assert inventory.problems == ()
    assert [(gpu.address, gpu.numa_node, gpu.oam_id) for gpu in inventory.gpus] == [
        (address, index, index) for index, address in enumerate(guest.addresses)
    ]
    for gpu in inventory.gpus:
        assert (gpu.product_name, gpu.gfx_target, gpu.board_type) == (
            "AMD Instinct MI300X OAM",
            "gfx942",
            "oam",
        )
        [partition] = gpu.partitions
        assert (partition.vram_bytes >> 20, partition.cu_count, partition.xcc_count) == (196592, 304, 8)
        peers = [link.to_gpu for link in partition.links if link.kind == "xgmi"]
        assert peers == [address for address in guest.addresses if address != gpu.address]
    assert len({gpu.serial_number for gpu in inventory.gpus}) == 2


def test_nic_distances_follow_the_pci_tree(guest):
    inventory = read_inventory(guest, "--links")
    assert [[(nic.address, nic.distance) for nic in gpu.nics] for gpu in inventory.gpus] == [
        [(guest.nic_address, "PIX")],
        [(guest.nic_address, "SYS")],
    ]


def test_snapshot_replays_the_host(guest, tmp_path):
    guest.run("gpuinfo snapshot /tmp/snapshot", user=POD_USER)
    (tmp_path / "snapshot").write_bytes(guest.read_file("/tmp/snapshot"))
    identifiers = {"serial_number": True, "unique_id": True, "hive_id": True, "partitions": {0: {"uuid"}}}
    live, replayed = read_inventory(guest, "--links"), gpuinfo.discover(tmp_path / "snapshot", links=True)
    assert [gpu.model_dump(exclude=identifiers) for gpu in replayed.gpus] == [
        gpu.model_dump(exclude=identifiers) for gpu in live.gpus
    ]
    assert gpuinfo.diagnose(tmp_path / "snapshot").findings == ()


def test_feature_versions_on_request_match_debugfs_and_queue_jobs(guest):
    text = guest.read_file(f"/sys/kernel/debug/dri/{guest.addresses[0]}/amdgpu_firmware_info").decode()
    rows = re.findall(r"^(\w+) feature version: (\d+),.* firmware version: (0x\w+)", text, re.MULTILINE)
    expected = {block: (int(version, 16), int(feature)) for block, feature, version in rows}
    guest.gpus[0].take_access_counts()
    firmware = read_inventory(guest, "--dev-root /dev", user=0).gpus[0].firmware
    assert guest.gpus[0].take_access_counts().copy_jobs > 0
    assert len(firmware) == 10
    assert {item.block: (item.version, item.feature) for item in firmware}.items() <= expected.items()
    assert f"MEC.feat.{expected['MEC'][1]}=2" in guest.run("k8s-node-labeller --dry-run -firmware").stdout
