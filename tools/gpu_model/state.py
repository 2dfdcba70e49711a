"""The state that the blocks of one GPU share."""

from dataclasses import dataclass, field

from tools.gpu_model.chips import Chip


@dataclass(frozen=True)
class Board:
    """One GPU's identity. `index` is both its socket id and its node id in the XGMI hive of `gpu_count`."""

    chip: Chip
    index: int
    gpu_count: int

    @property
    def serial_number(self) -> str:
        return f"6922510011{self.index:02d}"

    @property
    def vram_base_offset(self) -> int:
        """The start of this GPU's VRAM in the physical address space of the hive."""
        return self.index * self.chip.hbm_size

    def get_die_serial_number(self, die_index: int) -> int:
        """Return the serial number of a die, counting the AIDs first. That of AID 0 is sysfs's unique_id."""
        return 0xA510_0000_C0DE_0000 + self.index * 0x1111_0000_0001 + (die_index << 8)


@dataclass
class AccessCounts:
    """What the guest asked of one GPU. A job is one doorbell write; a reset is one request for it."""

    config_accesses: int = 0
    register_accesses: int = 0
    smu_messages: int = 0
    copy_jobs: int = 0
    compute_jobs: int = 0
    resets: int = 0


@dataclass
class AccessCounter:
    """Holds the counts of the current interval."""

    counts: AccessCounts = field(default_factory=AccessCounts)

    def take_counts(self) -> AccessCounts:
        counts, self.counts = self.counts, AccessCounts()
        return counts
