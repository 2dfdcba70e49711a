"""The masks, case by case from ROCr's and HIP's source."""

import pytest

from gpuinfo.discovery.masks import select_devices

UUIDS = ["GPU-ab00000000000001", "GPU-ab00000000000002", "GPU-0c00000000000003", None]
ALL = [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("", []),
        (" ", []),
        ("2,0", [2, 0]),
        ("3,2,1,0", [3, 2, 1, 0]),
        (" 2 ,\t0\n", [2, 0]),
        ("1,", [1]),
        ("1,,", []),
        ("1,,2", []),
        (",1", []),
        ("1,x,,2", [1]),
        ("0,1,2,3,,", ALL),
        ("1,4,2", [1]),
        ("1,-1,2", [1]),
        ("1,1,2", [1]),
        ("1,2x,0", [1]),
        ("1 2", []),
        ("1.0", []),
        ("\u0661", []),
        pytest.param("9" * 5000, [], id="long"),
        ('"1"', []),
        ("all", []),
        ("+1,0x2,03,-0", [1, 2, 3, 0]),
        ("GPU-ab00000000000002,0", [1, 0]),
        ("gpu-AB00000000000002", [1]),
        ("GPU-0", [2]),
        ("GPU-0,2,1", [2]),
        ("2,GPU-ab,0", [2]),
        ("GPU-ab000000000000021", []),
        ("GPU-XX", []),
    ],
)
def test_rocr(mask, expected):
    assert select_devices(UUIDS, {"ROCR_VISIBLE_DEVICES": mask}) == expected


@pytest.mark.parametrize(("mask", "expected"), [("010", [8]), ("10", [10]), ("0xb", [11]), ("08", [])])
def test_rocr_reads_numbers_as_c_does(mask, expected):
    assert select_devices([None] * 12, {"ROCR_VISIBLE_DEVICES": mask}) == expected


def test_rocr_needs_one_digit_of_a_uuid_even_for_a_single_device():
    assert select_devices(UUIDS[:1], {"ROCR_VISIBLE_DEVICES": "GPU-"}) == []


@pytest.mark.parametrize("variable", ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"])
@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("", []),
        ("2,0", [2, 0]),
        ("1,", [1]),
        ("1,,2", [1]),
        ("1, 2", [1]),
        ("1,1,2", [1, 2]),
        ("1,4,2", [1]),
        ("-1", []),
        ("01", []),
        ("+1", []),
        (' "2,1" ', [2, 1]),
        ('"2,1', []),
        ('""', ALL),
        ("GPU-ab00000000000002,0", [1, 0]),
        ("GPU-AB00000000000002", []),
        ("GPU-ab", [0]),
        ("GPU-XX", [3]),
        ("2,GPU-ff,0", [2]),
        ("GPU", []),
    ],
)
def test_hip(variable, mask, expected):
    assert select_devices(UUIDS, {variable: mask}) == expected


@pytest.mark.parametrize(
    ("masks", "expected"),
    [
        ({}, ALL),
        ({"ROCR": "3,1,2", "HIP": "2,0"}, [2, 3]),
        ({"ROCR": "3,1", "CUDA": "1"}, [1]),
        ({"ROCR": "3,1", "HIP": "3"}, []),
        ({"ROCR": "3,1", "HIP": "GPU-ab"}, [1]),
        ({"HIP": "1", "CUDA": "2"}, [1]),
        ({"HIP": "", "CUDA": "2"}, []),
        ({"HIP": '""', "CUDA": "2"}, [2]),
    ],
)
def test_hip_mask_applies_after_the_rocr_mask(masks, expected):
    assert (
        select_devices(UUIDS, {f"{name}_VISIBLE_DEVICES": mask for name, mask in masks.items()}) == expected
    )
