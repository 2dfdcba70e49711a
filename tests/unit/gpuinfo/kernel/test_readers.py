"""The kernel readers, each on just the files of its interface."""

import pytest

from gpuinfo.kernel import bus, drm, infiniband, kfd, pci
from gpuinfo.kernel.reader import Reader
from gpuinfo.kernel.sysfs import READ_LIMIT, DirectorySysfs
from tests.unit.support import A

GPU = f"devices/pci0000:00/0000:00:01.1/{A}"
ENTRY = f"{bus.DEVICES}/{A}"


@pytest.fixture
def sysfs(fs):
    def build(files=(), links=()):
        for path, text in dict(files).items():
            fs.create_file(f"/sys/{path}", contents=text)
        for path, target in dict(links).items():
            fs.create_symlink(f"/sys/{path}", target)
        return DirectorySysfs("/sys")

    return build


def test_bus_lists_functions_and_resolves_their_paths(sysfs):
    tree = sysfs({f"{bus.DEVICES}/README": ""}, {ENTRY: f"../../../{GPU}"})
    assert bus.list_functions(tree) == {A: ENTRY}
    assert [bus.resolve_device_path(tree, directory) for directory in (ENTRY, GPU)] == [GPU, GPU]
    assert (bus.get_root_bus(GPU), bus.get_addresses(GPU)) == ("pci0000:00", ["0000:00:01.1", A])


@pytest.mark.parametrize("target", [A, f"/elsewhere/{A}", f"../../../../{GPU}"])
def test_link_that_does_not_lead_below_devices_gives_no_path(sysfs, target):
    assert bus.resolve_device_path(sysfs(links={ENTRY: target}), ENTRY) is None


def test_card_is_found_beside_its_render_node(sysfs):
    parent = "devices/platform/amdgpu_xcp_70"
    links = {"class/drm/renderD193": f"../../{parent}/drm/renderD193"}
    links[f"{parent}/drm/renderD193/device"] = "../../../amdgpu_xcp_70"
    tree = sysfs({f"{parent}/drm/card192/dev": "226:192\n"}, links)
    assert (drm.find_card_minor(tree, 193), drm.find_card_minor(tree, 194)) == (192, None)


def test_rdma_devices_name_their_parents(sysfs):
    links = {"class/infiniband/mlx5_0": f"../../{GPU}/infiniband/mlx5_0"}
    links["class/infiniband/rxe0"] = "../../devices/virtual/infiniband/rxe0"
    assert infiniband.read_parents(sysfs(links=links)) == {"mlx5_0": A, "rxe0": "virtual"}


def test_kfd_separates_cpu_nodes_and_sorts_nodes_numerically(sysfs):
    files = {f"{kfd.NODES}/0/properties": "simd_count 0\n", f"{kfd.NODES}/9/gpu_id": "4242\n"}
    for number in (10, 9):
        files[f"{kfd.NODES}/{number}/properties"] = "simd_count 8\nsimd_per_cu 2\ndrm_render_minor 128\n"
        files[f"{kfd.NODES}/{number}/mem_banks/0/properties"] = "size_in_bytes 1024\n"
    problems = []
    topology = kfd.read_topology(sysfs(files), problems, links=False)
    nodes = [(node.number, node.gpu_id, node.vram_bytes) for node in topology.nodes]
    assert (topology.cpus, nodes, problems) == ([0], [(9, 4242, 1024), (10, None, 1024)], [])


def test_pci_reader_returns_file_values_without_inference(sysfs):
    ids = {"vendor": "0x1002\n", "class": "0x120000\n", "device": "0x74a1\n", "revision": "0x00\n"}
    tree = sysfs({f"{GPU}/{name}": text for name, text in ids.items()}, {f"{GPU}/driver": "../amdgpu"})
    problems = []
    files = Reader(tree, GPU, problems)
    function = pci.read_driver_files(files, pci.read_core_files(files, A))
    assert function == pci.PciFunction(pci.Gpu(address=A, device_id="74a1", revision="00", driver="amdgpu"))
    assert problems == []


def test_only_read_all_goes_past_the_first_request(sysfs):
    tree = sysfs({"table": "x" * (2 * READ_LIMIT + 1)})
    assert (len(tree.read("table")), len(tree.read_all("table"))) == (READ_LIMIT, 2 * READ_LIMIT + 1)
