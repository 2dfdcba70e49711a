"""The labels of a node with modelled MI300X GPUs, written without the product's code."""

import re

_FIRMWARE_BLOCKS = ("VCE", "UVD", "MC", "ME", "PFP", "CE", "RLC", "MEC", "SMC", "SDMA0")
# The driver always reports feature version 0 for these, so the labeller needs no render node for them.
_BLOCKS_WITHOUT_FEATURES = ("MC", "SMC", "UVD")

# For each compute mode: partitions of one GPU, and the CUs, SIMDs, GiB and MiB of one partition.
_PARTITIONS = {"spx": (1, 304, 1216, 192, 196592), "cpx": (8, 38, 152, 24, 24574)}


def build_expected_labels(node, mode="spx", *, gpu_count=None, has_feature_versions=False):
    """Return the labels that the default pod gives a healthy node. `gpu_count` defaults to all its GPUs."""
    gpu_count = gpu_count or len(node.guest.addresses)
    partitions_per_gpu, cu_count, simd_count, vram_gib, memory_mib = _PARTITIONS[mode]
    device_count = gpu_count * partitions_per_gpu
    text = f"""
        amd.com/gpu.arch=gfx942
        amd.com/gpu.arch.gfx942={gpu_count}
        amd.com/gpu.compute-memory-partition={mode}_nps1
        amd.com/gpu.compute-partitioning-supported=true
        amd.com/gpu.count={device_count}
        amd.com/gpu.cu-count={cu_count}
        amd.com/gpu.device-id=74a1
        amd.com/gpu.expected-count={gpu_count}
        amd.com/gpu.family=AI
        amd.com/gpu.fp8=fnuz
        amd.com/gpu.generation=CDNA3
        amd.com/gpu.healthy=true
        amd.com/gpu.integrated=false
        amd.com/gpu.memory={memory_mib}
        amd.com/gpu.memory-gib={vram_gib}
        amd.com/gpu.memory-partitioning-supported=false
        amd.com/gpu.mode=container
        amd.com/gpu.physical-count={gpu_count}
        amd.com/gpu.present=true
        amd.com/gpu.product=MI300X
        amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM
        amd.com/gpu.product.MI300X={gpu_count}
        amd.com/gpu.series=Instinct
        amd.com/gpu.series.Instinct={gpu_count}
        amd.com/gpu.simd-count={simd_count}
        amd.com/gpu.vram={vram_gib}G
        beta.amd.com/gpu.cu-count={cu_count}
        beta.amd.com/gpu.cu-count.{cu_count}={device_count}
        beta.amd.com/gpu.device-id=74a1
        beta.amd.com/gpu.device-id.74a1={gpu_count}
        beta.amd.com/gpu.family=AI
        beta.amd.com/gpu.family.AI={gpu_count}
        beta.amd.com/gpu.mode=container
        beta.amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM
        beta.amd.com/gpu.product-name.AMD_Instinct_MI300X_OAM={gpu_count}
        beta.amd.com/gpu.simd-count={simd_count}
        beta.amd.com/gpu.simd-count.{simd_count}={device_count}
        beta.amd.com/gpu.vram={vram_gib}G
        beta.amd.com/gpu.vram.{vram_gib}G={device_count}
    """
    labels = dict(line.split("=") for line in text.split())
    if gpu_count > 1:
        labels["amd.com/gpu.xgmi"] = "true"
    for block, (feature_version, version) in _read_firmware_versions(node).items():
        labels[f"beta.amd.com/gpu.firmware.{block}.fw.{version}"] = str(gpu_count)
        if has_feature_versions or block in _BLOCKS_WITHOUT_FEATURES:
            labels[f"beta.amd.com/gpu.firmware.{block}.feat.{feature_version}"] = str(gpu_count)
    return labels


def _read_firmware_versions(node):
    """The versions change with Debian's firmware package, so take them from debugfs, which no pod reads."""
    path = f"/sys/kernel/debug/dri/{node.guest.addresses[0]}/amdgpu_firmware_info"
    pattern = r"^(\w+) feature version: (\d+),.* firmware version: (0x\w+)"
    versions = {
        block: (int(feature_version), int(version, 16))
        for block, feature_version, version in re.findall(pattern, node.guest.read_file(path).decode(), re.M)
    }
    return {block: versions[block] for block in _FIRMWARE_BLOCKS}
