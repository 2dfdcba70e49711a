"""The generation and the FP8 encoding of each compiler target, as data. A target with no row has no label."""

from gpuinfo import Gpu

# LLVM's AMDGPUUsage groups the targets. It lists gfx1250 under RDNA 4, but ROCm calls it CDNA 5.
# Neither names the generation of gfx1251.
_TARGETS_BY_GENERATION = {
    "GCN2": "gfx700 gfx701 gfx702",
    "GCN3": "gfx801 gfx802 gfx805 gfx810",
    "GCN5": "gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c",
    "CDNA1": "gfx908",
    "CDNA2": "gfx90a",
    "CDNA3": "gfx940 gfx941 gfx942",
    "CDNA4": "gfx950",
    "CDNA5": "gfx1250",
    "RDNA1": "gfx1010 gfx1011 gfx1012 gfx1013",
    "RDNA2": "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036",
    "RDNA3": "gfx1100 gfx1101 gfx1102 gfx1103",
    "RDNA3.5": "gfx1150 gfx1151 gfx1152 gfx1153 gfx1154",
    "RDNA4m": "gfx1170 gfx1171 gfx1172",
    "RDNA4": "gfx1200 gfx1201",
}

# For the chips that KFD doesn't support, which have no target. In VI, that is Iceland alone.
_GENERATION_BY_FAMILY = {"SI": "GCN1", "CI": "GCN2", "KV": "GCN2", "VI": "GCN3", "CZ": "GCN3"}

# Fiji (GCN3) and Polaris (GCN4) share a target.
_FIJI_AND_POLARIS_TARGET = "gfx803"
_FIJI_ID_PREFIX = "730"

# Targets whose MFMA or WMMA instructions take FP8. In LLVM's AMDGPU.td, those with
# FeatureOCPFP8ConversionInsts use the OCP encoding.
_TARGETS_BY_FP8_ENCODING = {
    "fnuz": "gfx940 gfx941 gfx942",
    "ocp": "gfx950 gfx1170 gfx1171 gfx1172 gfx1200 gfx1201 gfx1250 gfx1251",
}


def _index_by_target(table: dict[str, str]) -> dict[str, str]:
    return {target: value for value, targets in table.items() for target in targets.split()}


_GENERATION_BY_TARGET = _index_by_target(_TARGETS_BY_GENERATION)
_FP8_ENCODING_BY_TARGET = _index_by_target(_TARGETS_BY_FP8_ENCODING)


def get_generation(gpu: Gpu) -> str | None:
    """Return the architecture generation of `gpu`, such as CDNA3, or None if it is unknown."""
    if gpu.gfx_target is None:
        return _GENERATION_BY_FAMILY.get(gpu.family or "")
    if gpu.gfx_target == _FIJI_AND_POLARIS_TARGET and gpu.device_id:
        return "GCN3" if gpu.device_id.startswith(_FIJI_ID_PREFIX) else "GCN4"
    return _GENERATION_BY_TARGET.get(gpu.gfx_target)


def get_fp8_encoding(gpu: Gpu) -> str | None:
    """Return fnuz or ocp, or None if the matrix units of `gpu` take no FP8 or its target is unknown."""
    return _FP8_ENCODING_BY_TARGET.get(gpu.gfx_target or "")
