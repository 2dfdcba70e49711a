"""Completes each GPU's record from its PCI directory, its KFD nodes, its render node and the catalog."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuinfo.catalog import chips, identity
from gpuinfo.catalog.chips import Chip
from gpuinfo.discovery.host import Host
from gpuinfo.discovery.kfd_matching import get_kfd_location
from gpuinfo.discovery.partition_count import BoundGpu, PartitionCount
from gpuinfo.discovery.partitions import PartitionBuilder
from gpuinfo.kernel import bus, drm
from gpuinfo.kernel.pci import PciFunction
from gpuinfo.records import Firmware, Gpu, Partition, Problem, ProblemCode, make_problem, skip_validation

_EMPTY_DEVICE_INFO = drm.DeviceInfo({})
_make_firmware = skip_validation(Firmware)


@dataclass
class Assembler:
    """Builds the Gpu records of one scan, and appends to `problems`."""

    host: Host
    # By PCI address.
    directories: dict[str, str]
    builder: PartitionBuilder
    problems: list[Problem]
    driver_has_board_info: bool

    def build_other_gpu(self, function: PciFunction) -> Gpu:
        """Return the record of `function`, which has no driver or one other than amdgpu."""
        gpu = function.gpu
        if gpu.driver is None and function.physical_function is None:
            self._report(gpu, ProblemCode.NO_DRIVER, "no driver is bound to it", transient=True)
        return self._build_gpu(function, identity.identify_chip(gpu.device_id, None), ())

    def build_bound_gpu(self, function: PciFunction, bound: BoundGpu, count: PartitionCount) -> Gpu:
        """Return the record of `function` on amdgpu, with `count` partitions from the nodes of `bound`."""
        gpu = function.gpu
        chip = self._identify_chip(function, bound)
        if not bound.probed:
            message = "amdgpu hasn't finished setting it up"
            self._report(gpu, ProblemCode.DRIVER_NOT_READY, message, transient=True)
        elif chip.family is None:
            message = f"device {gpu.device_id} (GC {function.gc_version}) is of no known family"
            self._report(gpu, ProblemCode.UNKNOWN_CHIP, message)
        partitions = self.builder.build_partitions(bound, count, integrated=chip.integrated)
        gpu = self._build_gpu(function, chip, partitions)
        return _add_kfd_hive_id(gpu, bound) if function.has_lost_hive_directory else gpu

    def _identify_chip(self, function: PciFunction, bound: BoundGpu) -> Chip:
        """Use the driver's values for a chip that is newer than the catalog."""
        device_info = function.device_info or _EMPTY_DEVICE_INFO
        cataloged = identity.identify_chip(function.gpu.device_id, function.gc_version)
        integrated = device_info.integrated if cataloged.integrated is None else cataloged.integrated
        if integrated is None and bound.probed and self.driver_has_board_info:
            integrated = not function.has_board_info  # only discrete cards have the file
        kfd_target = next((node.gfx_target for node in bound.nodes if node.gfx_target), None)
        family = cataloged.family or chips.FAMILIES.get(device_info.family or 0)
        return Chip(family, identity.select_gfx_target(kfd_target, cataloged.gfx_target), integrated)

    def _build_gpu(self, function: PciFunction, chip: Chip, partitions: tuple[Partition, ...]) -> Gpu:
        gpu, versions = function.gpu, function.firmware_versions
        model = identity.identify_model(
            gpu.device_id,
            gpu.revision,
            chip,
            board_name=gpu.product_name,
            table_name=self.host.name_table.get((gpu.device_id or "", gpu.revision or "")),
            cu_count=partitions[0].cu_count if len(partitions) == 1 else None,
        )
        path = bus.resolve_device_path(self.host.sysfs, self.directories[gpu.address])
        files = (_make_firmware(block=stem, version=version) for stem, version in (versions or {}).items())
        board_type = identity.get_board_type(gpu.device_id, chip, gpu.product_name)
        fields = {
            "board_type": board_type or function.board_type,
            "pcie_root": path and bus.get_root_bus(path),
            "partitions": partitions,
            "firmware": tuple(_merge_firmware(versions, function.device_info or _EMPTY_DEVICE_INFO)),
            "firmware_files": tuple(files),
        }
        return gpu.model_copy(update=chip._asdict() | model._asdict() | fields)

    def _report(self, gpu: Gpu, code: ProblemCode, message: str, *, transient: bool = False) -> None:
        self.problems.append(make_problem(code, message, gpu.address, transient=transient))


def _add_kfd_hive_id(gpu: Gpu, bound: BoundGpu) -> Gpu:
    """Return `gpu` with the hive id of its KFD nodes, or with that field marked unreadable."""
    hive_id = bound.nodes[0].properties.get("hive_id") if bound.nodes else None
    # With use_xgmi_p2p=0, KFD gives a split GPU its PCI location as a hive id.
    if hive_id and hive_id != get_kfd_location(gpu.address)[1]:
        return gpu.model_copy(update={"hive_id": str(hive_id)})
    return gpu.model_copy(update={"unreadable": (*gpu.unreadable, "hive_id")})


def _merge_firmware(versions: dict[str, int | None] | None, info: drm.DeviceInfo) -> Iterator[Firmware]:
    if versions is None and not info.firmware:
        return
    for name, block in drm.FIRMWARE_BLOCKS.items():
        # Newer kernels omit the file of a version that is 0. Without the directory, no version is known.
        version = None if versions is None else versions.get(block.file_stem, 0)
        queried_version, feature = info.firmware.get(name, (None, None if block.has_features else 0))
        version = queried_version if version is None else version
        yield _make_firmware(block=name, version=version, feature=feature)
