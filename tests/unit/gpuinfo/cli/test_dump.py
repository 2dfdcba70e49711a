"""`gpuinfo dump` and `gpuinfo schema`."""

import csv
import io
import json

import jsonschema
import pytest
import yaml

from gpuinfo import Gpu, Inventory
from gpuinfo.render.gpu_columns import COLUMNS
from tests.unit.support import (
    A,
    B,
    deny_kfd_nodes,
    make_host,
    make_mi300x,
    make_radeon,
    read_inventory,
    run_gpuinfo,
)
from tools.samples import NAME_TABLE, NAMES

FORMATS = ["table", "json", "yaml", "csv"]
FIRST_RELEASES_COLUMNS = """host address device_id revision subsystem_vendor_id subsystem_device_id driver
product_name product series family gfx_target integrated vram_bytes vram_vendor
compute_partition memory_partition available_compute_partitions
available_memory_partitions numa_node local_cpus iommu_group card_minor render_minor
hive_id unique_id serial_number vbios_version unreadable driver_version physical_function
partitions partition_vram_bytes partition_cu_count firmware"""
TABLE = """\
HOST  ADDRESS       NAME                     ID    TARGET   DRIVER  MODE      VRAM        CUS     NUMA
n1    0000:05:00.0  AMD Instinct MI300X OAM  74a1  gfx942   amdgpu  CPX/NPS4  8 x 24 GiB  8 x 38  0
n1    0000:27:00.0  AMD Radeon RX 7900 XTX   744c  gfx1100  amdgpu  -         24 GiB      96      -
"""


def run_dump(host, output_format, *options):
    result = run_gpuinfo(
        "dump", "--format", output_format, "--amdgpu-ids", NAME_TABLE, *options, root=host.root
    )
    assert result.exit_code == 0
    return result.stdout


def read_csv_rows(host, *options):
    return list(csv.DictReader(io.StringIO(run_dump(host, "csv", *options))))


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(run_gpuinfo("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_table(machine):
    host = machine(make_host(make_mi300x(A, compute="CPX", memory="NPS4"), make_radeon(B, numa_node=-1)))
    assert run_dump(host, "table", "--host", "n1") == TABLE


def test_table_marks_estimates_and_warns_on_standard_error(machine):
    host = machine("radeon")
    with deny_kfd_nodes():
        result = run_gpuinfo("dump", root=host.root)
    assert "~24 GiB" in result.stdout
    assert "warning" not in result.stdout
    assert result.stderr.startswith("warning: 1 of KFD's GPU nodes")


def test_host_without_a_gpu_is_no_error(machine):
    assert run_dump(machine("cpu-only"), "table", "--host", "n1") == "No AMD GPU found on n1.\n"


@pytest.mark.parametrize("name", NAMES)
def test_json_follows_the_schema_and_loads_back(machine, validator, name):
    host = machine(name)
    text = run_dump(host, "json")
    validator.validate(json.loads(text))
    assert Inventory.model_validate_json(text, strict=True) == read_inventory(host)
    assert json.loads(text) == json.loads(read_inventory(host).model_dump_json(warnings="error"))


def test_schema_rejects_invalid_dump(validator):
    assert not validator.is_valid({"schema_version": 2})
    assert not validator.is_valid({"gpus": [{"address": A, "vram_bytes": "much"}]})


def test_yaml_holds_what_json_does_and_quotes_ids_that_look_like_numbers(machine, validator):
    host = machine(make_host(make_radeon(A, device="1e50", revision="09"), make_mi300x(B), links=True))
    text = run_dump(host, "yaml", "--links")
    assert yaml.safe_load(text) == json.loads(run_dump(host, "json", "--links"))
    validator.validate(yaml.safe_load(text))
    assert Inventory.model_validate(yaml.safe_load(text)) == read_inventory(host, links=True)
    assert 'device_id: "1e50"' in text


def test_csv_has_a_row_for_each_function_with_the_hosts_name(machine):
    rows = read_csv_rows(machine("vf-passthrough"), "--host", "n1")
    assert [(row["host"], row["device_id"], row["physical_function"]) for row in rows] == [
        ("n1", "74a1", ""),
        *[("n1", "74b5", A)] * 2,
    ]


def test_csv_sums_up_partitions(machine):
    (row,) = read_csv_rows(machine(make_host(make_mi300x(compute="QPX"))))
    assert (row["partitions"], row["partition_cu_count"], row["integrated"]) == ("4", "76", "false")


def test_csv_of_any_two_hosts_can_be_joined(machine):
    assert (
        len({run_dump(machine(name), "csv").splitlines()[0] for name in ("cpu-only", "desktop", "no-driver")})
        == 1
    )


@pytest.mark.parametrize("text", ["=SUM(A1)", "+1", "-1+a", "@a", "\t=a", "a;=b", 'a;"=b', "a\r=b", "a\n=b"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_text_cannot_become_a_formula(machine, text, separator):
    output = run_dump(machine(make_host(make_mi300x(board_name=text))), "csv", "--host", text)
    rows = list(csv.reader(io.StringIO(output), delimiter=separator))
    assert len(rows) == 2
    assert [cell for cell in rows[1] if cell.lstrip().startswith(tuple("=+-@"))] == []


@pytest.mark.parametrize("output_format", FORMATS)
def test_text_cannot_become_a_terminal_escape(machine, output_format):
    text = "A\x1b]0;title\x07 \x9b2J \u202e\r\x7f\udcffZ"
    host = machine(make_host(make_mi300x(board_name=text, files={"numa_node": text})))
    result = run_gpuinfo("dump", "--format", output_format, "--host", text, root=host.root)
    assert "title" in result.stdout
    assert "title" in result.stderr
    assert result.output.replace("\n", "").isprintable()


def test_released_csv_columns_keep_their_indexes(machine):
    released = FIRST_RELEASES_COLUMNS.split()
    assert run_dump(machine("radeon"), "csv").split(",")[: len(released)] == released


def test_every_field_has_a_column():
    assert Gpu.model_fields.keys() - set(COLUMNS) == {"virtual_functions"}


@pytest.mark.parametrize("choice", [["product,address"], [" PRODUCT, address,"], ["product", "address"]])
def test_chosen_columns_come_in_the_order_given(machine, choice):
    host, options = machine(make_host(make_mi300x())), [f"--columns={names}" for names in choice]
    assert run_dump(host, "csv", *options) == f"product,address\nMI300X,{A}\n"
    assert run_dump(host, "table", *options) == f"PRODUCT  ADDRESS\nMI300X   {A}\n"


def test_columns_that_sum_up_nested_records(machine):
    entries = (
        make_mi300x(A, nic="mlx5_0", firmware={"sos": 7, "mec": 0}),
        make_mi300x(B, compute="DPX", nodes=0, firmware={}),
    )
    text = run_dump(
        machine(make_host(*entries)), "table", "--columns=partitions,usable-partitions,firmware_files,nics"
    )
    assert [line.split() for line in text.splitlines()[1:]] == [
        ["1", "1", "sos=7", "mlx5_0=PIX"],
        ["2", "0", "-", "mlx5_0=PHB"],
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--columns=address,serial"], "'serial' is not one of host, address"),
        (["--columns=,"], "',' is not one of"),
        (["--columns=address", "--format=json"], "for a table or CSV"),
    ],
)
def test_invalid_columns_are_a_usage_error(options, cause):
    result = run_gpuinfo("dump", *options)
    assert (result.exit_code, cause in result.stderr) == (2, True)
