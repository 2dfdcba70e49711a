"""Chip facts, as data. A new chip is one line in one of these tables."""

from typing import NamedTuple


class Chip(NamedTuple):
    family: str | None = None
    gfx_target: str | None = None
    integrated: bool | None = None


CARD, APU = False, True

# The kernel's AMDGPU_FAMILY_* numbers.
FAMILIES = {
    110: "SI",
    120: "CI",
    125: "KV",
    130: "VI",
    135: "CZ",
    141: "AI",
    142: "RV",
    143: "NV",
    144: "VGH",
    145: "GC_11_0_0",
    146: "YC",
    148: "GC_11_0_1",
    149: "GC_10_3_6",
    150: "GC_11_5_0",
    151: "GC_10_3_7",
    152: "GC_12_0_0",
    154: "GC_11_5_4",
}

# By the version of the graphics core (GC). The target can't be spelled from its digits.
BY_GC_VERSION = {
    "9.0.1": Chip("AI", "gfx900", CARD),
    "9.1.0": Chip("RV", "gfx902", APU),
    "9.2.1": Chip("AI", "gfx904", CARD),
    "9.2.2": Chip("RV", "gfx902", APU),
    "9.3.0": Chip("RV", "gfx90c", APU),
    "9.4.0": Chip("AI", "gfx906", CARD),
    "9.4.1": Chip("AI", "gfx908", CARD),
    "9.4.2": Chip("AI", "gfx90a", CARD),
    "9.4.3": Chip("AI", "gfx942", CARD),
    "9.4.4": Chip("AI", "gfx942", CARD),
    "9.5.0": Chip("AI", "gfx950", CARD),
    "10.1.1": Chip("NV", "gfx1012", CARD),
    "10.1.2": Chip("NV", "gfx1011", CARD),
    "10.1.3": Chip("NV", "gfx1013", APU),
    "10.1.4": Chip("NV", "gfx1013", APU),
    "10.1.10": Chip("NV", "gfx1010", CARD),
    "10.3.0": Chip("NV", "gfx1030", CARD),
    "10.3.1": Chip("VGH", "gfx1033", APU),
    "10.3.2": Chip("NV", "gfx1031", CARD),
    "10.3.3": Chip("YC", "gfx1035", APU),
    "10.3.4": Chip("NV", "gfx1032", CARD),
    "10.3.5": Chip("NV", "gfx1034", CARD),
    "10.3.6": Chip("GC_10_3_6", "gfx1036", APU),
    "10.3.7": Chip("GC_10_3_7", "gfx1036", APU),
    "11.0.0": Chip("GC_11_0_0", "gfx1100", CARD),
    "11.0.1": Chip("GC_11_0_1", "gfx1103", APU),
    "11.0.2": Chip("GC_11_0_0", "gfx1102", CARD),
    "11.0.3": Chip("GC_11_0_0", "gfx1101", CARD),
    "11.0.4": Chip("GC_11_0_1", "gfx1103", APU),
    "11.5.0": Chip("GC_11_5_0", "gfx1150", APU),
    "11.5.1": Chip("GC_11_5_0", "gfx1151", APU),
    "11.5.2": Chip("GC_11_5_0", "gfx1152", APU),
    "11.5.3": Chip("GC_11_5_0", "gfx1153", APU),
    "11.5.4": Chip("GC_11_5_0", "gfx1154", APU),
    "11.5.6": Chip("GC_11_5_0", "gfx1154", APU),
    "11.7.0": Chip("GC_11_5_4", "gfx1170", APU),
    "11.7.1": Chip("GC_11_5_4", "gfx1171", APU),
    "12.0.0": Chip("GC_12_0_0", "gfx1200", CARD),
    "12.0.1": Chip("GC_12_0_0", "gfx1201", CARD),
    "12.1.0": Chip("GC_12_0_0", "gfx1250", CARD),
}

# Chips that the driver knows by id, whatever ip_discovery says. Ranges are inclusive.
BY_DRIVER_ID = {
    "6600-6631 6660-666f 6780-679f 6800-683f": Chip("SI", None, CARD),
    "6640-665f": Chip("CI", None, CARD),
    "67a0-67be": Chip("CI", "gfx701", CARD),
    "1304-131d": Chip("KV", "gfx700", APU),
    "9830-983f 9850-985f": Chip("KV", None, APU),
    "6900-6907": Chip("VI", None, CARD),
    "6920-6939": Chip("VI", "gfx802", CARD),
    "67c0-67ff 694c-694f 6980-699f 6fdf 7300-730f": Chip("VI", "gfx803", CARD),
    "9870-9877": Chip("CZ", "gfx801", APU),
    "98e4": Chip("CZ", None, APU),
    "6860-687f": BY_GC_VERSION["9.0.1"],
    "15d8 15dd": BY_GC_VERSION["9.1.0"],
    "69a0-69af": BY_GC_VERSION["9.2.1"],
    "15e7 1636 1638 164c": BY_GC_VERSION["9.3.0"],
    "66a0-66af": BY_GC_VERSION["9.4.0"],
    "7388-7390": BY_GC_VERSION["9.4.1"],
    "7408-7410": BY_GC_VERSION["9.4.2"],
    "74a0 74b4": Chip("AI", "gfx942", APU),  # MI300A has MI300X's GC version
    "13db 13f9-13fc 13fe 143f": BY_GC_VERSION["10.1.3"],
    "164d 1681": BY_GC_VERSION["10.3.3"],
}

# GC versions of known boards, for when no driver publishes ip_discovery.
GC_VERSION_BY_ID = {
    "74a1-74b3 74b5-74bf": "9.4.3",
    "75a0-75bf": "9.5.0",
    "7340-734f": "10.1.1",
    "7360-7362": "10.1.2",
    "7310-731f": "10.1.10",
    "73a0-73bf": "10.3.0",
    "1435 163f": "10.3.1",
    "73c0-73df": "10.3.2",
    "73e0-73ef 73ff": "10.3.4",
    "7420-743f": "10.3.5",
    "13c0 164e": "10.3.6",
    "1506": "10.3.7",
    "7448-745e": "11.0.0",
    "15bf 15c8 1900 1901": "11.0.1",
    "73f0 7480-749f": "11.0.2",
    "7460-747e": "11.0.3",
    "150e": "11.5.0",
    "1586": "11.5.1",
    "1114": "11.5.2",
    "1902": "11.5.3",
    "7590": "12.0.0",
    "7550-7551": "12.0.1",
    "75c1 75c7": "12.1.0",
}

# Mach64, Rage and Radeons before GCN, which amdgpu refuses. Servers have them as console chips.
PRE_GCN_IDS = "3100-5fff 6700-677f 6840-685f 6880-68ff 7100-72ff 7800-79ff 9400-982f 9900-99ff"

# Targets that some release of LLVM compiles for: those above, and the ones that only KFD reports.
COMPILER_TARGETS = frozenset(
    {chip.gfx_target for chip in (BY_GC_VERSION | BY_DRIVER_ID).values() if chip.gfx_target}
    | {"gfx702", "gfx805", "gfx810", "gfx909", "gfx940", "gfx941", "gfx1172", "gfx1251"}
)

# The targets of chips that can be split into partitions, and of those that only Instinct boards have.
SPLITTABLE_TARGETS = frozenset({"gfx940", "gfx941", "gfx942", "gfx950", "gfx1250", "gfx1251"})
INSTINCT_TARGETS = SPLITTABLE_TARGETS | {"gfx908", "gfx90a"}
# Older chips are on FirePro and Instinct boards as well, so they imply no series.
RADEON_TARGET_PREFIXES = ("gfx10", "gfx11", "gfx120")
