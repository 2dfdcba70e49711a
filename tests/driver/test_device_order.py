"""`visible_devices` against the real ROCr and HIP."""

import json
import shlex
from pathlib import Path

import pytest

from tests.driver.support import MARKS, get_pci_directory, read_inventory
from tools.driver_guest import Hardware

pytestmark = MARKS
HARDWARE = Hardware(gpu_count=2)
WITH_ROCM = True
ROCR, HIP, CUDA = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"
SYNTAX_MASKS = [
    "",
    " ",
    "2,x,1",
    "1,99,0",
    "1,1,0",
    "0,,1",
    "1,",
    ",1",
    " 1 , 0",
    "00",
    "010",
    "0x2",
    "+1",
    "-1",
]
SYNTAX_MASKS += ["-0", "1a", '"1,0"', "1.0", "GPU-", "GPU-XX"]
COMBINED_ENVIRONMENTS = [{CUDA: "1"}, {CUDA: ""}, {HIP: "1", CUDA: "0"}, {HIP: "", CUDA: "1"}]
COMBINED_ENVIRONMENTS += [{ROCR: "2,0", HIP: "1"}, {ROCR: "2,0", HIP: "2"}, {"GPU_DEVICE_ORDINAL": "1"}]


@pytest.fixture(scope="module")
def uuids(guest):
    """Splits the first GPU in two. KFD then lists it last, so its order isn't that of the addresses."""
    guest.run(f"echo DPX > {get_pci_directory(guest, 0)}/current_compute_partition")
    guest.write_file("/tmp/compare.py", Path(__file__).with_name("compare_device_order.py").read_text())
    return [gpu.partitions[0].uuid for gpu in read_inventory(guest).gpus]


@pytest.mark.parametrize(("runtime", "variable"), [("rocr", ROCR), ("hip", HIP)])
def test_devices_match_the_runtime(guest, kernel, uuids, runtime, variable):
    split, whole = uuids
    masks = ["2,0", f"{split},0"]
    # The runtimes parse a mask alike on any kernel, so the shorter run on the stable one leaves these out.
    if kernel == "backports":
        masks += [*SYNTAX_MASKS, whole, whole.upper(), whole.lower(), whole[:12], whole[:5], f"{whole}0"]
    environments = [{}, *({variable: mask} for mask in masks)]
    environments += COMBINED_ENVIRONMENTS if (runtime, kernel) == ("hip", "backports") else []
    arguments = [runtime, getattr(guest, f"{runtime}_library"), json.dumps(environments)]
    devices = json.loads(guest.run(f"python3 /tmp/compare.py {shlex.join(arguments)}", timeout=1500).stdout)
    assert [device[1:] for device in devices["runtime"][0]][:2] == [[0, whole], [0, split]]
    assert list(zip(environments, devices["gpuinfo"], strict=True)) == list(
        zip(environments, devices["runtime"], strict=True)
    )
