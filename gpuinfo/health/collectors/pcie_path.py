"""The PCIe links between a GPU and its CPU, and which of their widths are reliable."""

import posixpath

from gpuinfo.health.vitals import PcieLink
from gpuinfo.kernel import bus, pcie
from gpuinfo.kernel.sysfs import Sysfs


class IdleLinkError(ValueError):
    """A link is narrow, but may widen under load."""


class NoLinkError(ValueError):
    """No physical link is visible, as in a guest."""


class PciePath:
    """The GPU's own files describe a link inside the card, so every link up to the root port is read."""

    def __init__(self, sysfs: Sysfs, directory: str) -> None:
        self._sysfs = sysfs
        self._directory = directory
        self._links = self._find_links()
        # A link that is still at its maximum width costs one read.
        self._full_width_links: dict[pcie.LinkEnds, PcieLink] = {}

    def read_narrowest_link(self, *, may_idle: bool) -> PcieLink:
        """Return the narrowest link, preferring one below its maximum width.

        `may_idle` says that the GPU drops lanes to save power. Raises OSError or ValueError if no link is
        degraded and some link couldn't be evaluated.
        """
        self._links = self._links or self._find_links()  # the GPU may have been off the bus
        links, errors = [], []
        for ends in reversed(self._links):
            try:
                links.append(self._read_link(ends, may_idle))
            except (OSError, ValueError) as error:
                errors.append(error)
        narrow = [link for link in links if link.width < link.best_width]
        if errors and not narrow:
            raise errors[0]
        if not links:
            raise NoLinkError("no PCIe port is seen above it")
        return min(narrow or links, key=lambda link: link.width)

    def read_uncorrectable_count(self) -> tuple[int, list[Exception]]:
        """Return the sum of the readable AER totals, and the read errors. Each port counts separately."""
        totals = []
        errors: list[Exception] = []
        for directory in [end for ends in self._links for end in ends] or [self._directory]:
            port_errors: list[Exception] = []
            for kind in pcie.UNCORRECTABLE_KINDS:
                try:
                    totals.append(pcie.read_aer_total(self._sysfs, directory, kind))
                except (OSError, ValueError) as error:
                    port_errors.append(error)
            absent_count = sum(isinstance(error, FileNotFoundError) for error in port_errors)
            errors += [] if absent_count == len(pcie.UNCORRECTABLE_KINDS) else port_errors
        return sum(totals), errors if errors or totals else [FileNotFoundError()]

    def _find_links(self) -> list[pcie.LinkEnds]:
        return pcie.list_upstream_links(bus.resolve_device_path(self._sysfs, self._directory) or "")

    def _read_link(self, ends: pcie.LinkEnds, may_idle: bool) -> PcieLink:
        width = pcie.read_width(self._sysfs, ends.device)
        if ends in self._full_width_links and self._full_width_links[ends].width == width:
            return self._full_width_links[ends]
        best_width = pcie.read_max_width(self._sysfs, ends)
        link = PcieLink(port=posixpath.basename(ends.port), width=width, best_width=best_width)
        if width >= best_width:
            self._full_width_links[ends] = link
        elif self._is_virtualized(ends, width):
            raise NoLinkError("its link is a hypervisor's")
        elif may_idle and not pcie.is_at_max_speed(self._sysfs, ends):
            # A Radeon drops lanes to save power, but only along with speed.
            raise IdleLinkError("its link may be saving power; check it under load")
        return link

    def _is_virtualized(self, ends: pcie.LinkEnds, width: int) -> bool:
        # Both ends of a physical link report the same width.
        port_width = pcie.read_raw_width(self._sysfs, ends.port)
        return port_width not in (None, width) or pcie.is_emulated(self._sysfs, ends)
