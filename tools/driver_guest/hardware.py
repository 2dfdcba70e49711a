"""The guest's CPUs, memory and PCI topology, as QEMU and kernel arguments."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tools.gpu_model import MI300X, Chip

_MEMORY_MIB = 2560
# The bus number of NUMA node N's host bridge is N times this.
_BUSES_PER_NUMA_NODE = 0x40
_MAX_NUMA_NODE_COUNT = 4
_FIRST_ROOT_PORT_SLOT = 0x10


@dataclass(frozen=True)
class Hardware:
    """The GPUs are split evenly between the NUMA nodes, each of which has one CPU.

    `has_switch` puts a PCIe switch above the first GPU. `has_rdma_nic` adds a one-port InfiniBand adapter,
    below that switch if there is one. `has_iommu` adds an IOMMU in passthrough mode, which vfio-pci needs.
    """

    chip: Chip = MI300X
    gpu_count: int = 2
    memory_partition: int = 1
    numa_node_count: int = 1
    has_switch: bool = False
    has_rdma_nic: bool = False
    has_iommu: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.numa_node_count <= min(self.gpu_count, _MAX_NUMA_NODE_COUNT):
            raise ValueError(
                f"numa_node_count={self.numa_node_count} must be at least 1, "
                f"and at most {_MAX_NUMA_NODE_COUNT} and gpu_count={self.gpu_count}"
            )

    def get_numa_node(self, gpu_index: int) -> int:
        return gpu_index * self.numa_node_count // self.gpu_count


class Topology:
    """QEMU's arguments for `hardware`, and the PCI addresses that the BIOS will assign.

    The BIOS numbers the buses depth first, in the order of the slots.
    """

    def __init__(
        self, hardware: Hardware, socket_paths: Sequence[Path], nic_socket_path: Path | None = None
    ) -> None:
        self.qemu_arguments: list[str] = []
        self.kernel_arguments = _reserve_address_space(hardware)
        self.gpu_addresses: list[str] = []
        self.nic_address: str | None = None
        self._port_count = 0
        self._last_bus_number = 0
        self._add_cpus_and_memory(hardware.numa_node_count)
        if hardware.has_iommu:
            self.qemu_arguments += ["-device", "intel-iommu,intremap=off,caching-mode=on"]
            self.kernel_arguments += ["intel_iommu=on", "iommu=pt"]
        for numa_node in range(hardware.numa_node_count):
            root_bus = self._add_host_bridge(numa_node) if hardware.numa_node_count > 1 else "pcie.0"
            for index, socket_path in enumerate(socket_paths):
                if hardware.get_numa_node(index) != numa_node:
                    continue
                switch = self._add_switch(root_bus) if index == 0 and hardware.has_switch else None
                self._add_gpu(self._add_port(root_bus, switch), socket_path)
                if index == 0 and nic_socket_path:
                    self._add_nic(self._add_port(root_bus, switch), nic_socket_path)

    def _add_cpus_and_memory(self, numa_node_count: int) -> None:
        memory_mib = _MEMORY_MIB // numa_node_count
        self.qemu_arguments += [
            # With a thread for each CPU, the guest's kernel can panic while it patches its own code.
            *("-accel", "tcg,thread=single", "-smp", f"{numa_node_count},sockets={numa_node_count}"),
            # With the hypervisor flag, amdgpu takes its passthrough path.
            *("-cpu", "Nehalem,phys-bits=46,pdpe1gb=on,hypervisor=off"),
            *("-machine", "q35", "-m", f"{memory_mib * numa_node_count}M"),
            *("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"),
        ]
        for node in range(numa_node_count):
            # The GPU model maps this memory for DMA.
            self.qemu_arguments += [
                *("-object", f"memory-backend-memfd,id=ram{node},size={memory_mib}M,share=on"),
                *("-numa", f"node,nodeid={node},cpus={node},memdev=ram{node}"),
            ]

    def _add_device(self, driver: str, **properties: object) -> None:
        self.qemu_arguments += ["-device", json.dumps({"driver": driver, **properties})]

    def _add_host_bridge(self, numa_node: int) -> str:
        name = f"host{numa_node}"
        self._last_bus_number = numa_node * _BUSES_PER_NUMA_NODE or _BUSES_PER_NUMA_NODE // 2
        slot = _FIRST_ROOT_PORT_SLOT + numa_node
        self._add_device(
            "pxb-pcie",
            id=name,
            bus="pcie.0",
            addr=f"{slot:x}",
            bus_nr=self._last_bus_number,
            numa_node=numa_node,
        )
        return name

    def _add_port(self, root_bus: str, switch: str | None = None) -> str:
        """Add a downstream port to `switch`, or else a root port to `root_bus`. Return the new bus."""
        name, slot = f"port{self._port_count}", _FIRST_ROOT_PORT_SLOT + self._port_count
        self._port_count += 1
        self._last_bus_number += 1
        properties = {"id": name, "addr": f"{slot:x}", "chassis": self._port_count}
        if switch:
            self._add_device("xio3130-downstream", bus=switch, **properties)
        else:
            link = {"x-speed": "32", "x-width": "16"}
            self._add_device("pcie-root-port", bus=root_bus, **properties, **link)
        return name

    def _add_switch(self, root_bus: str) -> str:
        self._add_device("x3130-upstream", id="switch", bus=self._add_port(root_bus))
        self._last_bus_number += 1
        return "switch"

    def _add_vfio_user_device(self, bus: str, socket_path: Path) -> None:
        socket = {"type": "unix", "path": str(socket_path)}
        self._add_device("vfio-user-pci", bus=bus, rombar=0, socket=socket)

    def _add_gpu(self, bus: str, socket_path: Path) -> None:
        self._add_vfio_user_device(bus, socket_path)
        self.gpu_addresses.append(self._format_last_address())

    def _add_nic(self, bus: str, socket_path: Path) -> None:
        self._add_vfio_user_device(bus, socket_path)
        self.nic_address = self._format_last_address()

    def _format_last_address(self) -> str:
        return f"0000:{self._last_bus_number:02x}:00.0"


def _reserve_address_space(hardware: Hardware) -> list[str]:
    """Return kernel arguments that reserve the physical addresses around the BIOS's 64-bit PCI window.

    A kernel with CONFIG_DEVICE_PRIVATE allocates 3 GB of page structures for each GPU, unless it finds no
    free address range of the size of the VRAM.
    """
    # Bridge windows above GPUs are aligned to 256 GiB and end at 16 TiB. Smaller windows follow them.
    start_gib = (
        16384 - 512 * hardware.gpu_count - (256 if hardware.has_switch and hardware.has_rdma_nic else 0)
    )
    end_gib = 16384 + 64
    return [f"memmap={start_gib - 4}G$4G", f"memmap={65536 - end_gib}G${end_gib}G"]
