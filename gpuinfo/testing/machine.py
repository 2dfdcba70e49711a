"""A simulated sysfs tree that can be modified while it is being read."""

import contextlib
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from gpuinfo.testing.boards import Description, gpu, validate_keys
from gpuinfo.testing.entries import DIRECTORY, Entry, Fifo, Symlink
from gpuinfo.testing.kfd import TOPOLOGY
from gpuinfo.testing.pci import get_pci_directory
from gpuinfo.testing.tree import render_tree

# A reboot resets these.
_VOLATILE_KEYS = ("runtime_status", "errors", "fatal_errors", "aer", "hang")
_FAULT_KEYS = (
    *_VOLATILE_KEYS,
    "lost",
    "unreachable",
    "bad_pages",
    "link_width",
    "xgmi_links_down",
    "nic_state",
)


class Machine:
    """A sysfs tree at `root`, generated from `description`. Pass `root` to gpuinfo instead of /sys.

    A GPU's index is its index in `gpus`, and stays valid after `lose`. For a change that has no method, edit
    `description` or `gpus`, and then call `sync`.
    """

    def __init__(self, root: str | os.PathLike[str], description: Description) -> None:
        self.root = Path(root)
        self.description = description
        self._entries: dict[str, Entry] = {}
        self._unloaded_modules: Description = {"amdgpu": {}}
        self.sync()

    @staticmethod
    def of(root: str | os.PathLike[str], model: str, count: int = 1, **overrides: Any) -> "Machine":
        """Return a machine at `root` with `count` GPUs of board `model`, bound to amdgpu.

        `overrides` replaces keys of every GPU. OAM boards form hives of up to eight. Raises ValueError for an
        unknown board or key.
        """
        gpus = [gpu(model, f"{index // 8:04x}:{index % 8 * 0x20 + 5:02x}:00.0") for index in range(count)]
        for index, entry in enumerate(gpus):
            is_in_hive = entry.get("board_info") == "oam" and count > 1
            entry |= {"bridges": "board_info" in entry, "hive": 7001 + index // 8 if is_in_hive else 0}
            entry |= validate_keys(overrides)
        return Machine(root, {"module": {"amdgpu": {}}, "gpu": gpus})

    @property
    def gpus(self) -> list[Description]:
        return cast(list[Description], self.description.setdefault("gpu", []))

    def pci(self, index: int) -> Path:
        """Return the PCI directory of GPU `index`."""
        return self.root / get_pci_directory(self.gpus[index])

    def kfd_node(self, number: int) -> Path:
        """Return the directory of KFD topology node `number`."""
        return self.root / TOPOLOGY / "nodes" / str(number)

    def repartition(self, compute: str, indexes: Iterable[int] | None = None) -> None:
        """Set the compute mode `compute` on the GPUs in `indexes`, by default all partitionable ones.

        Raises ValueError for an unknown mode.
        """
        if compute not in ("SPX", "DPX", "TPX", "QPX", "CPX"):
            raise ValueError(f"unknown compute mode {compute!r}; choose from SPX, DPX, TPX, QPX and CPX")
        partitionable = [index for index, entry in enumerate(self.gpus) if "compute" in entry]
        for index in partitionable if indexes is None else indexes:
            self.gpus[index].pop("nodes", None)
            self.gpus[index]["compute"] = compute
        self.sync()

    def unload_driver(self) -> None:
        """Remove the kernel modules and unbind every GPU."""
        self._unloaded_modules = self.description.pop("module", self._unloaded_modules)
        for entry in self.gpus:
            entry["driver"] = ""
        self.sync()

    def load_driver(self) -> None:
        """Restore the kernel modules and bind every GPU to amdgpu."""
        self.description.setdefault("module", self._unloaded_modules)
        for entry in self.gpus:
            entry["driver"] = "amdgpu"
        self.sync()

    def change(self, index: int, **values: Any) -> None:
        """Update the description of GPU `index` with `values`. Raise ValueError for an unknown key."""
        self.gpus[index].update(validate_keys(values))
        self.sync()

    def lose(self, index: int) -> None:
        """Remove GPU `index` from the bus, and delete its directory."""
        self.change(index, lost=True)

    def make_unreachable(self, index: int) -> None:
        """Make GPU `index` unresponsive. Its directory, cached files and KFD's generation_id are kept."""
        self.gpus[index]["unreachable"] = True
        self._write_changes()

    def add_errors(
        self,
        index: int,
        *,
        uncorrectable: int = 0,
        correctable: int = 0,
        deferred: int = 0,
        block: str = "umc",
    ) -> None:
        """Add `uncorrectable`, `correctable` and `deferred` to the RAS counters of `block` on GPU `index`.

        ras/event_state counts all but the correctable errors.
        """
        entry = self.gpus[index]
        entry.setdefault("ras", "err_count")
        counts = entry.setdefault("errors", {}).setdefault(block, {})
        for kind, count in (("ue", uncorrectable), ("ce", correctable), ("de", deferred)):
            counts[kind] = counts.get(kind, 0) + count
        self._write_changes()

    def add_fatal_error(self, index: int) -> None:
        """Count a fatal error in ras/event_state of the hive of GPU `index`, and in no block."""
        self.gpus[index]["fatal_errors"] = self.gpus[index].get("fatal_errors", 0) + 1
        self._write_changes()

    def fail_reset(self, index: int) -> None:
        """Leave GPU `index` as a failed reset does on Linux 6.12."""
        self.gpus[index]["hang"] = "reset"
        self._write_changes()

    def hang_firmware(self, index: int) -> None:
        """Make each read of the gpu_metrics of GPU `index` block, until `repair` or `reboot`."""
        self.gpus[index]["hang"] = "firmware"
        self._write_changes()

    def reboot(self) -> None:
        """Reset the error counts and hangs, and write a new proc/sys/kernel/random/boot_id beside `root`."""
        boot_id_path = self.root.parent / "proc/sys/kernel/random/boot_id"
        boot_id_path.parent.mkdir(parents=True, exist_ok=True)
        boot_id_path.write_text(f"{uuid.uuid4()}\n")
        for entry in self.gpus:
            for key in _VOLATILE_KEYS:
                entry.pop(key, None)
        self.sync()

    def repair(self, index: int) -> None:
        """Restore GPU `index`: present, responsive, without errors and with all its links."""
        for key in _FAULT_KEYS:
            self.gpus[index].pop(key, None)
        self.sync()

    def sync(self) -> None:
        """Write `description` to the tree, and increment KFD's generation_id."""
        self.description["generation"] = self.description.get("generation", 0) + 1
        self._write_changes()

    def _write_changes(self) -> None:
        """Write the entries that changed. As in the kernel, each file is replaced atomically."""
        old, new = self._entries, dict(render_tree(self.description))
        new |= {parent: DIRECTORY for path in new for parent in _list_parents(path) if parent not in new}
        with contextlib.ExitStack() as stack:
            # Closing a FIFO's only writer ends the reads that block on it.
            for path in [path for path in old if isinstance(old[path], Fifo) and old[path] != new.get(path)]:
                stack.callback(os.close, os.open(self.root / path, os.O_RDWR))
            self._replace_entries(old, new)

    def _replace_entries(self, old: dict[str, Entry], new: dict[str, Entry]) -> None:
        # Remove links first and create them last, so that none dangles in between.
        removed = [path for path in old if path not in new or (old[path] is None) != (new[path] is None)]
        for path in sorted(removed, key=lambda p: (not isinstance(old[p], Symlink), p)):
            if old[path] is DIRECTORY:
                shutil.rmtree(self.root / path, ignore_errors=True)
            else:
                (self.root / path).unlink(missing_ok=True)
        self._entries = new
        changed = [path for path, entry in new.items() if path not in old or old[path] != entry]
        # Write the files that signal a change after the change itself.
        indicators = ("/generation_id", "/event_state")
        for path in sorted(changed, key=lambda p: (p.endswith(indicators), isinstance(new[p], Symlink), p)):
            self._write_entry(f"{self.root}/{path}", new[path])

    def _write_entry(self, path: str, entry: Entry) -> None:
        if entry is None:
            os.makedirs(path, exist_ok=True)
            return
        temporary_path = f"{self.root}/.tmp"
        if isinstance(entry, Symlink):
            os.symlink(entry.target, temporary_path)
        elif isinstance(entry, Fifo):
            os.mkfifo(temporary_path)
        elif isinstance(entry, bytes):
            Path(temporary_path).write_bytes(entry)
        else:
            Path(temporary_path).write_text(entry, encoding="utf-8", errors="surrogateescape")
        os.replace(temporary_path, path)


def _list_parents(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path
