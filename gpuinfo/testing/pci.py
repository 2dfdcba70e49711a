"""The driver-independent sysfs files of PCI functions: ids, bridges, links and power state."""

import zlib

from gpuinfo.testing.boards import Description
from gpuinfo.testing.entries import Entries

_BRIDGE = {"vendor": "1022", "class": "060400", "driver": "pcieport"}
_NIC = {"vendor": "15b3", "device": "1021", "class": "020700", "driver": "mlx5_core"}
_AER_TOTALS = {"correctable": "COR", "nonfatal": "NONFATAL", "fatal": "FATAL"}


def compute_serial(address: str) -> int:
    """Return a deterministic serial number for the PCI `address`."""
    return 0xA5 << 56 | zlib.crc32(address.encode())


def get_pci_directory(function: Description) -> str:
    """Return the directory of `function`, relative to the sysfs root."""
    path = [*_list_bridges(function), function["address"]]
    return "/".join([f"devices/pci{path[0].rpartition(':')[0]}", *path])


def _offset_address(function: Description, bus_offset: int, slot: str = "00.0") -> str:
    domain, bus, _ = function["address"].split(":")
    return f"{domain}:{(int(bus, 16) + bus_offset) % 256:02x}:{slot}"


def _list_bridges(function: Description) -> list[str]:
    """Return the bridges above `function`, root port first. The last two are the card's own switch."""
    if "behind" in function:
        return list(function["behind"])
    card = [_offset_address(function, -2), _offset_address(function, -1)]
    if function.get("nic"):
        shared_switch = [_offset_address(function, -4), _offset_address(function, -3)]
        return [_offset_address(function, -5, "01.1"), *shared_switch, *card]
    return [_offset_address(function, -3, "01.1"), *card] if function.get("bridges") else []


def add_function(entries: Entries, function: Description) -> None:
    """Add `function` to `entries`, with its upstream bridges and the NIC that shares its switch."""
    bridges = _list_bridges(function)
    numa = {"numa_node": function.get("numa_node", 0)}
    slot_link = {key: function[key] for key in ("link_width", "slot_width", "aer") if key in function}
    reachability = {"unreachable": function.get("unreachable")}
    # The slot's link ends at the card's upstream port; the link below that is inside the card.
    root_port = slot_link | {"max_link_width": function.get("slot_width", 16)}
    states = {-3: root_port, -2: slot_link | reachability, -1: reachability}
    has_switch = len(bridges) >= 3 and function["vendor"] == "1002"
    for depth, address in enumerate(bridges):
        state = states.get(depth - len(bridges), {}) if has_switch else {}
        _add_device(entries, _BRIDGE | numa | state | {"address": address, "behind": bridges[:depth]})
    endpoint = {key: function[key] for key in function.keys() - slot_link} if has_switch else function
    _add_device(entries, endpoint)
    if (name := function.get("nic")) and function.get("nic_state") != "gone":
        nic = _NIC | numa | {"address": _offset_address(function, 1), "rdma": name}
        nic |= {"rdma_state": function.get("nic_state", "active")}
        add_function(entries, nic | {"behind": [*bridges[:2], _offset_address(function, -3, "01.0")]})


def _add_device(entries: Entries, function: Description) -> None:
    address, directory = function["address"], get_pci_directory(function)
    ids = {"vendor": function["vendor"], "device": function.get("device", "0001")}
    ids |= {"subsystem_vendor": ids["vendor"], "subsystem_device": ids["device"]}
    ids |= {"class": function["class"], "revision": function.get("revision", "00")}
    entries.add_files(directory, {name: f"0x{value}" for name, value in ids.items()})
    entries.add_files(directory, {"numa_node": function.get("numa_node", 0), "local_cpulist": "0-47"})
    entries.add_files(directory, _build_link_files(function))
    entries.add_link(f"bus/pci/devices/{address}", directory)
    entries.add_link(f"{directory}/iommu_group", f"kernel/iommu_groups/{compute_serial(address) % 4096}")
    if driver := function.get("driver"):
        entries.add_link(f"{directory}/driver", f"bus/pci/drivers/{driver}")
        entries.add_link(f"bus/pci/drivers/{driver}/{address}", directory)
    if name := function.get("rdma"):
        device = f"{directory}/infiniband/{name}"
        state = {"active": "4: ACTIVE", "down": "1: DOWN"}[function.get("rdma_state", "active")]
        port = {"link_layer": "InfiniBand", "state": state, "rate": "400 Gb/sec (4X NDR)"}
        entries.add_files(f"{device}/ports/1", port)
        entries.add_link(f"{device}/device", directory)
        entries.add_link(f"class/infiniband/{name}", device)


def _build_link_files(function: Description) -> dict[str, object]:
    speed, max_width = "32.0 GT/s PCIe", function.get("max_link_width", 16)
    files = {
        "power/runtime_status": function.get("runtime_status", "active"),
        "power/control": function.get("power_control", "on"),
        "max_link_speed": speed,
        "max_link_width": max_width,
        "current_link_speed": speed,
        "current_link_width": function.get("link_width", min(max_width, function.get("slot_width", 16))),
    }
    if function.get("unreachable"):  # the configuration space reads as all ones
        files |= {"current_link_speed": "Unknown", "current_link_width": 63, "max_link_width": 63}
    elif function.get("guest") or function.get("physfn"):
        files |= {"current_link_speed": "Unknown", "current_link_width": 0}
    for kind, total in _AER_TOTALS.items():
        count = function.get("aer", {}).get(kind, 0)
        files[f"aer_dev_{kind}"] = f"Undefined {count}\nTOTAL_ERR_{total} {count}"
    return files
