"""How many partitions each GPU has, from records alone."""

from types import SimpleNamespace

import pytest

from gpuinfo import Gpu
from gpuinfo.discovery.partition_count import count_from_modes, count_partitions, make_bound_gpu
from gpuinfo.kernel.kfd import KfdNode, KfdTopology
from gpuinfo.kernel.pci import PciFunction

INCOMPLETE = "partitions-incomplete"


def make_gpu(name="a", mode="SPX", xccs=(), *, function=None, **fields):
    """An MI300X, with a KFD node for each of `xccs`."""
    fields = {"device_id": "74a1", "render_minor": 128, "card_minor": 1} | fields
    gpu = Gpu(address=name, compute_partition=mode, **fields)
    nodes = [KfdNode(number, {"num_xcc": xcc} if xcc else {}) for number, xcc in enumerate(xccs)]
    return make_bound_gpu(PciFunction(gpu, **{"has_gtt_file": True} | (function or {})), nodes)


def make_card(name="a", xccs=(), **fields):
    return make_gpu(name, None, xccs, device_id="744c", **fields)


def run_count(*gpus, unmatched=0, cards=(), cpus=(0,), **topology):
    sysfs = SimpleNamespace(list_directory={"class/drm": list(cards)}.__getitem__)
    counts, problems = count_partitions(sysfs, gpus, KfdTopology(cpus=list(cpus), **topology), unmatched)
    assert all(problem.passing == (problem.code == INCOMPLETE) for problem in problems)
    return [tuple(counts[bound.gpu.address]) for bound in gpus], [
        (problem.code, str(problem)) for problem in problems
    ]


@pytest.mark.parametrize(
    ("given", "expected", "max_partitions", "xcc_count", "must_have_nodes"),
    [
        ({"mode": "QPX"}, 4, None, 8, True),
        ({"mode": None}, None, None, 8, True),
        ({"mode": "CPX"}, 8, 8, 8, True),
        ({"mode": "CPX", "function": {"xcc_count": 4}}, 4, 4, 4, True),
        ({"mode": "CPX", "function": {"physical_function": "p"}}, None, 8, None, True),
        ({"mode": "CPX", "device_id": "74b5", "function": {"xcc_count": 8}}, None, 8, None, True),
        ({"mode": "DPX", "device_id": None, "function": {"gc_version": "9.4.3"}}, 2, None, None, True),
        ({"mode": "DPX", "device_id": None, "function": {"has_mode_file": True}}, 2, None, None, True),
        ({"mode": None, "device_id": "744c"}, 1, None, None, False),
        ({"mode": None, "device_id": "744c", "xccs": [1, 1], "hive_id": "7"}, 2, None, None, True),
    ],
)
def test_mode_determines_the_expected_counts(given, expected, max_partitions, xcc_count, must_have_nodes):
    gpu = make_gpu(**given)
    assert (gpu.expected_count, gpu.max_partitions, gpu.xcc_count) == (expected, max_partitions, xcc_count)
    assert gpu.must_have_nodes is must_have_nodes


def test_gpu_is_probed_once_it_has_a_render_node_and_its_last_file():
    gpus = make_gpu(), make_gpu(render_minor=None), make_gpu(function={"has_gtt_file": False})
    assert [gpu.probed for gpu in gpus] == [True, False, False]


@pytest.mark.parametrize("usable", [True, False])
def test_without_kfd_the_modes_give_the_count(usable):
    assert count_from_modes([make_gpu(mode="DPX")], usable=usable) == ({"a": (2, usable)}, [])


@pytest.mark.parametrize(
    ("gpu", "counted", "code", "message"),
    [
        (make_gpu(xccs=[8]), (1, True), None, None),
        (make_gpu(xccs=[None]), (1, True), None, None),
        (make_gpu(mode=None, xccs=[2]), (1, True), None, None),
        (make_gpu(mode="DPX", render_minor=None), (2, False), None, None),
        (make_card(render_minor=None), (1, False), None, None),
        (make_gpu(mode="DPX"), (2, False), INCOMPLETE, "it has no KFD node yet"),
        (make_card(), (1, True), "no-kfd-node", "it has no KFD node: its CU count is unknown"),
        (
            make_gpu(mode="DPX", xccs=[4]),
            (1, True),
            INCOMPLETE,
            "it has 1 KFD nodes where its mode has 2 partitions",
        ),
        (make_gpu(xccs=[4]), (1, True), INCOMPLETE, "its KFD nodes don't match its partition mode yet"),
    ],
)
def test_one_gpus_nodes(gpu, counted, code, message):
    assert run_count(gpu) == ([counted], [(code, f"a: {message}")] if code else [])


@pytest.mark.parametrize(
    ("minors", "cards", "code"),
    [
        ({"card_minor": 57}, [], "minor-limit"),
        ({"render_minor": 185}, [], "minor-limit"),
        ({"card_minor": 57}, ["card192"], INCOMPLETE),
        ({"card_minor": 56}, [], INCOMPLETE),
        ({"card_minor": None}, [], INCOMPLETE),
        ({"card_minor": 57, "render_minor": None}, [], INCOMPLETE),
    ],
)
def test_partition_is_lost_to_the_minor_limit_only_where_the_minors_end(minors, cards, code):
    ((actual, message),) = run_count(make_gpu(mode="CPX", xccs=[1] * 7, **minors), cards=cards)[1]
    assert (actual, message.endswith("partitions: the kernel is out of DRM minors")) == (
        code,
        code != INCOMPLETE,
    )


def test_only_the_last_gpu_and_only_a_shortfall_meet_the_minor_limit():
    short = {"mode": "CPX", "xccs": [1] * 7, "card_minor": 57}
    problems = run_count(make_gpu("b", render_minor=136, **short), make_gpu("a", **short))[1]
    assert [(code, text[0]) for code, text in problems] == [(INCOMPLETE, "a"), ("minor-limit", "b")]
    assert run_count(make_gpu(xccs=[4, 4], card_minor=62))[1][0][0] == INCOMPLETE


@pytest.mark.parametrize("unreadable", [{"denied_count": 1}, {"malformed_count": 1}, {"unmatched": 1}])
def test_unreadable_node_completes_the_partition_count(unreadable):
    assert run_count(make_gpu(mode="DPX", xccs=[4]), **unreadable) == ([(2, True)], [])


def test_unreadable_nodes_are_assigned_first_to_gpus_that_require_nodes():
    gpus = make_gpu("a", render_minor=None), make_card("b"), make_gpu("c", render_minor=136)
    assert run_count(*gpus, denied_count=1) == (
        [(1, False), (1, True), (1, True)],
        [("no-kfd-node", "b: it has no KFD node: its CU count is unknown")],
    )
    assert run_count(*gpus, denied_count=2) == ([(1, False), (1, True), (1, True)], [])


@pytest.mark.parametrize(
    ("topology", "surplus"),
    [
        ({"denied_count": 2}, 2),
        ({"denied_count": 1, "malformed_count": 1, "unmatched": 1}, 3),
        ({"malformed_count": 1, "unmatched": 1}, None),
        ({"denied_count": 2, "cpus": []}, None),
    ],
)
def test_surplus_of_nodes_is_a_problem_only_if_they_are_surely_gpus(topology, surplus):
    problem = INCOMPLETE, f"KFD has {surplus} more nodes than the partition modes account for"
    assert run_count(make_gpu(xccs=[8]), **topology) == ([(1, True)], [problem] if surplus else [])


@pytest.mark.parametrize(
    ("modes", "topology", "numbers"),
    [
        ([None], {"denied_count": 4}, [4]),
        ([None], {"malformed_count": 4}, [None]),
        ([None, None], {"denied_count": 4}, [None, None]),
        (["CPX", "CPX"], {"denied_count": 16}, [8, 8]),
        (["CPX", "CPX"], {"denied_count": 15}, [None, None]),
        (["CPX", None], {"denied_count": 8}, [None, None]),
        (["CPX", None], {"denied_count": 9}, [None, None]),
    ],
)
def test_surplus_is_assigned_to_gpus_of_unknown_mode_only_if_unambiguous(modes, topology, numbers):
    guests = [
        make_gpu(str(n), mode, device_id="74b5", function={"xcc_count": 8}) for n, mode in enumerate(modes)
    ]
    assert run_count(*guests, **topology) == ([(number, True) for number in numbers], [])
