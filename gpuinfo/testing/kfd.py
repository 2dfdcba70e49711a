"""KFD's topology: a node for each CPU, and one for each partition."""

import zlib
from typing import NamedTuple

from gpuinfo.testing.amdgpu import MIB
from gpuinfo.testing.boards import Description, count_partitions
from gpuinfo.testing.entries import Entries
from gpuinfo.testing.pci import compute_serial

TOPOLOGY = "devices/virtual/kfd/kfd/topology"
CPU_NODES = 2

# These keys pad a node's properties file to its real size, which affects benchmarks.
_FILLER_KEYS = """mem_banks_count caches_count io_links_count p2p_links_count cpu_core_id_base simd_id_base
max_waves_per_simd gds_size_in_kb num_gws array_count simd_arrays_per_engine cu_per_simd_array
max_slots_scratch_cu num_sdma_engines num_sdma_xgmi_engines num_sdma_queues_per_engine num_cp_queues
local_mem_size fw_version capability debug_prop sdma_fw_version max_engine_clk_ccompute capability2 cwsr_size
ctl_stack_size"""
_LINK_FILLER_KEYS = """version_major version_minor min_latency max_latency min_bandwidth
recommended_transfer_size recommended_sdma_engine_id_mask flags"""


class KfdNode(NamedTuple):
    gpu: Description
    partition: int
    render_minor: int


def add_topology(entries: Entries, nodes: list[KfdNode], machine: Description) -> None:
    """Add the CPU nodes and the GPU `nodes` to `entries`, with their links if `machine` enables them."""
    entries.add_link("class/kfd/kfd", "devices/virtual/kfd/kfd")
    for number in range(CPU_NODES):
        _add_properties(entries, f"{TOPOLOGY}/nodes/{number}", {"cpu_cores_count": 48, "simd_count": 0})
        entries.add_files(f"{TOPOLOGY}/nodes/{number}", {"gpu_id": 0})
    for number, node in enumerate(nodes, CPU_NODES):
        directory, gpu, partitions = f"{TOPOLOGY}/nodes/{number}", node.gpu, count_partitions(node.gpu)
        _add_properties(entries, directory, _build_properties(node))
        checksum = zlib.crc32(f"{gpu['address']} {node.partition} of {partitions}".encode())
        entries.add_files(directory, {"gpu_id": checksum % 0xFFFF + 1})
        size = gpu["kfd_mib" if "kfd_mib" in gpu else "vram_mib"] * MIB // partitions
        bank = {"heap_type": 1, "size_in_bytes": size, "flags": 0, "width": 8192, "mem_clk_max": 1300}
        _add_properties(entries, f"{directory}/mem_banks/0", bank)
        if machine.get("links"):
            _add_links(entries, number, node, nodes)
    entries.add_files(TOPOLOGY, {"generation_id": machine.get("generation", 1)})


def _add_properties(entries: Entries, directory: str, values: Description) -> None:
    lines = (f"{key} {value}\n" for key, value in values.items() if value is not False)
    entries[f"{directory}/properties"] = "".join(lines)


def _build_properties(node: KfdNode) -> dict[str, object]:
    gpu, partitions = node.gpu, count_partitions(node.gpu)
    domain, bus, slot, function = (int(part, 16) for part in gpu["address"].replace(".", ":").split(":"))
    return {
        "cpu_cores_count": 0,
        "simd_count": gpu["cus"] * gpu["simd_per_cu"] // partitions,
        **dict.fromkeys(_FILLER_KEYS.split(), 8),
        "lds_size_in_kb": gpu["lds_kib"],
        "wave_front_size": gpu["wavefront_size"],
        "max_engine_clk_fcompute": gpu["clock_mhz"],
        "simd_per_cu": gpu["simd_per_cu"],
        "gfx_target_version": gpu["target"],
        "vendor_id": 0x1002,
        "device_id": int(gpu["device"], 16),
        "location_id": bus << 8 | slot << 3 | function | node.partition,
        "domain": domain,
        "drm_render_minor": node.render_minor,
        "hive_id": gpu.get("hive", 0),
        "unique_id": compute_serial(gpu["address"]),
        "num_xcc": gpu.get("xccs", 1) // partitions,
        **gpu.get("properties", {}),
    }


def _add_links(entries: Entries, number: int, node: KfdNode, nodes: list[KfdNode]) -> None:
    local_cpu = node.gpu.get("numa_node", 0)
    io_links = [(2, local_cpu, 20)]
    p2p_links = [(2, cpu, 52) for cpu in range(CPU_NODES) if cpu != local_cpu]
    for peer_number, peer in enumerate(nodes, CPU_NODES):
        if peer.gpu is node.gpu:
            io_links += [(11, peer_number, 13)] * (peer is not node)
        elif node.gpu.get("hive") and peer.gpu.get("hive") == node.gpu["hive"]:
            io_links.append((11, peer_number, 15))
        elif peer.gpu["address"][:4] == node.gpu["address"][:4]:
            p2p_links.append((2, peer_number, 40))
    for kind, rows in (("io_links", io_links), ("p2p_links", p2p_links)):
        for index, (link_type, peer_number, weight) in enumerate(rows):
            values = {"type": link_type, "node_from": number, "node_to": peer_number, "weight": weight}
            values |= {"max_bandwidth": 64000} | dict.fromkeys(_LINK_FILLER_KEYS.split(), 0)
            _add_properties(entries, f"{TOPOLOGY}/nodes/{number}/{kind}/{index}", values)
