"""What other projects expect of the labels, each restated from how that project reads them."""

import re

import pytest

from tests.unit import support


@pytest.fixture
def labels(machine):
    return lambda name: support.read_labels(machine(name))


def tails(labels, stem):
    return {key.removeprefix(stem) for key in labels if key.startswith(stem)}


@pytest.mark.parametrize(
    ("name", "ids"),
    [
        ("mi300x-cpx", {"74a1"}),
        ("desktop", {"744c", "164e"}),
        ("vf-passthrough", {"74b5"}),
        ("no-driver", set()),
    ],
)
def test_dstack_parses_every_beta_device_id_counter_as_bare_hex(labels, name, ids):
    assert tails(labels(name), "beta.amd.com/gpu.device-id.") == ids


def test_kaiwo_names_a_flavor_by_product_name_and_takes_its_quota_from_the_family_counter(labels):
    found = labels("mi300x")
    assert found["amd.com/gpu.product-name"] == "AMD_Instinct_MI300X_OAM"
    assert found["beta.amd.com/gpu.family.AI"] == "8"


def test_kubeais_selector_matches(labels):
    selector = {"amd.com/gpu.device-id": "74a1", "amd.com/gpu.vram": "192G", "amd.com/gpu.family": "AI"}
    assert selector.items() <= labels("mi300x").items()


@pytest.mark.parametrize("name", ["mi250", "mi300x-cpx", "mi355x", "radeon"])
def test_amds_enterprise_suite_finds_both_prefixes_and_a_unit_on_vram(labels, name):
    found = labels(name)
    for kind in ("product-name", "device-id", "vram"):
        assert found[f"amd.com/gpu.{kind}"] == found[f"beta.amd.com/gpu.{kind}"]
    assert re.fullmatch(r"\d+G", found["amd.com/gpu.vram"])


@pytest.mark.parametrize(("name", "size"), [("mi300x", "192G"), ("mi300x-cpx", "24G")])
def test_kai_scheduler_finds_one_vram_key_with_a_digit(labels, name, size):
    assert {
        found[0]
        for tail in tails(labels(name), "beta.amd.com/gpu.vram")
        if (found := re.search(r"\d.*", tail))
    } == {size}


def test_llm_d_and_kaito_find_a_product_a_count_a_target_and_whole_mib(labels):
    found = [labels("mi300x")[f"amd.com/gpu.{kind}"] for kind in ("product", "count", "arch", "memory")]
    assert found == ["MI300X", "8", "gfx942", "196592"]
