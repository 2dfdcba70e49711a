import json

import pytest

from gpuinfo.cli.commands.compare import MAX_FILE_BYTES
from gpuinfo.cli.dump_parser import MAX_ENTRY_COUNTS
from gpuinfo.records import Inventory
from gpuinfo.testing import Machine
from tests.unit.support import run_gpuinfo
from tools.samples import FIXTURES


@pytest.fixture
def dump(tmp_path):
    (directory := tmp_path / "dumps").mkdir()

    def make(name, count=2, host=None, edit=lambda machine: None, **overrides):
        edit(machine := Machine.of(tmp_path / name, "mi300x", count, **overrides))
        text = run_gpuinfo("dump", "--format=json", f"--host={host or name}", root=machine.root).stdout
        (file := directory / f"{name}.json").write_text(text)
        return file

    return make


def get_findings(*arguments):
    result = run_gpuinfo("compare", "--format=json", *arguments)
    entries = json.loads(result.stdout)["findings"]
    return result.exit_code, [(entry["code"], *entry["nodes"]) for entry in entries]


def test_directory_of_dumps_is_compared(dump):
    directory = dump("a").parent
    dump("b")
    assert run_gpuinfo("compare", directory).stdout == "Checked 2 nodes: nothing is wrong.\n"
    dump("c", vbios="odd")
    dump("d", 1)
    dump("e", 0)
    (directory / "._a.json").write_bytes(b"\0\5")
    (directory / "notes.txt").write_text("text")
    assert get_findings(directory) == (0, [("fewer-gpus", "d"), ("odd-vbios", "c"), ("no-gpus", "e")])
    assert get_findings(directory, "--ignore=no-gpus", "--ignore=odd-vbios") == (0, [("fewer-gpus", "d")])


def test_error_in_a_dump_exits_1(dump):
    assert get_findings(dump("a", 3, edit=lambda machine: machine.change(0, hive=0))) == (
        1,
        [("outside-hive", "a")],
    )


def test_duplicate_host_names_are_replaced_by_paths_and_files_are_deduplicated(dump):
    files = [dump(name, count, "localhost") for name, count in (("a", 2), ("b", 2), ("c", 1))]
    assert get_findings(*files, files[2], files[2].parent) == (0, [("fewer-gpus", str(files[2]))])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_dump_with_bom_and_crlf_is_read(dump, encoding):
    file = dump("odd", 1)
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert get_findings(dump("a"), file) == (0, [("fewer-gpus", "odd")])


def test_version_1_dump_is_read():
    status, found = get_findings(FIXTURES / "stored" / "dump-v1.json")
    assert (status, [code for code, _ in found if code in ("unreadable-dump", "no-gpus")]) == (0, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n", "the file is empty"),
        (b"HOST  GPU\n", "not one JSON document: Expecting value on line 1"),
        (b"{}\n{}\n", "not one JSON document: Extra data on line 2"),
        (b'{"schema_version": 1 "gpus": []}', "not one JSON document: Expecting ',' delimiter"),
        (b"{}", "JSON, but not a dump"),
        (b"[]", "JSON, but not a dump"),
        (b'{"schema_version": 2}', "from a newer gpuinfo"),
        (b'{"schema_version": 1, "gpus": [{}]}', "a wrong value at gpus.0.address"),
        (b'"\xe9"', "invalid UTF-8"),
        (b'f\xfcr Admins\n{"schema_version": 1}', "text before the dump"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(b" " * (MAX_FILE_BYTES + 1), "larger than 16 MiB", id="huge"),
        (None, "can't be read: No such file"),
    ],
)
def test_invalid_file_is_an_error_and_other_files_are_compared(dump, tmp_path, content, cause):
    if content:
        (tmp_path / "bad").write_bytes(content)
    result = run_gpuinfo("compare", dump("a"), dump("b", 1), tmp_path / "bad")
    _, error, warning, *_ = result.stdout.splitlines()
    assert result.exit_code == 1
    assert error.split()[:3] == ["error", "unreadable-dump", str(tmp_path / "bad")]
    assert cause in error
    assert "fewer-gpus" in warning


def get_error_message(file):
    [finding] = json.loads(run_gpuinfo("compare", "--format=json", file).stdout)["findings"]
    assert finding["code"] == "unreadable-dump"
    return finding["message"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gpus": [{}] * 1_000_000}, "more than 200,000 JSON objects and arrays"),
        ({"gpus": [0] * 1_000_000}, "more than 256 entries in gpus"),
        ({"gpus": [{"address": "a"}] * 257}, "more than 256 entries in gpus"),
        ({"gpus": [{"partitions": [{}] * 1025}] * 2}, "more than 2,048 entries in partitions"),
        ({"gpus": [{"partitions": [{"links": [0] * 1001}] * 100}]}, "more than 100,000 entries in links"),
        ({"problems": [{}] * 4097}, "more than 4,096 entries in problems"),
        ({"gpus": [{"virtual_functions": [{}] * 2049}]}, "more than 2,048 entries in virtual_functions"),
        ({"gpus": [{"virtual_functions": [{"virtual_functions": [{}]}]}]}, "virtual functions of its own"),
        ({"gpus": [{"address": "a", "vram_bytes": 10**400}]}, "an integer of more than 64 bits"),
        ({"host": "h" * 4097}, "a string of more than 4,096 characters"),
        ({"gpus": [{"unreadable": ["u" * 4097]}]}, "a string of more than 4,096 characters"),
    ],
)
def test_dump_beyond_a_limit_is_rejected(tmp_path, fields, cause):
    (file := tmp_path / "large.json").write_text(json.dumps({"schema_version": 1, **fields}))
    assert cause in get_error_message(file)


def test_every_list_in_the_schema_has_a_limit():
    schema = Inventory.model_json_schema()
    fields = (
        field
        for record in (schema, *schema["$defs"].values())
        for field in record.get("properties", {}).items()
    )
    assert {name for name, field in fields if '"array"' in json.dumps(field)} == MAX_ENTRY_COUNTS.keys()


def test_dump_of_64_partitions_with_links_is_read(tmp_path):
    machine = Machine.of(tmp_path / "sys", "mi300x", 8, compute="CPX")
    machine.description["links"] = True
    machine.sync()
    text = run_gpuinfo("dump", "--format=json", "--links", root=machine.root).stdout
    partitions = [partition for gpu in json.loads(text)["gpus"] for partition in gpu["partitions"]]
    assert (len(partitions), min(len(partition["links"]) for partition in partitions) >= 63) == (64, True)
    (file := tmp_path / "cpx.json").write_text(text)
    assert get_findings(file) == (0, [])


@pytest.mark.parametrize(
    ("template", "prefix", "cause"),
    [
        (
            "Authorized use only\n\n%s",
            "",
            "before the dump, such as an ssh banner or srun's messages: 'Authorized use only'",
        ),
        ("srun: job 7 queued\n%ssrun: done\n", "", "text before the dump"),
        ("[motd] {notice}\n%s", "", "text before the dump"),
        ("2026-01-31 maintenance\n%s", "", "text before the dump"),
        (
            "%sConnection to a closed.\n",
            "",
            "after the dump, such as an ssh banner or srun's messages: 'Connection to a closed.'",
        ),
        ("%s", "gpu01: ", "lines have the prefix 'gpu01:', as from pdsh"),
        ("banner\n%s", " 0: ", "lines have the prefix '0:'"),
        ("%s", "gpu01\t", "lines have the prefix 'gpu01'"),
        ('%s{"schema_version": 1}', "", "several dumps"),
        ("%.300s", "", "the dump is truncated at line"),
        ("%.0sssh: connection refused\n", "", "on line 1: 'ssh: connection refused'"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_text_around_a_dump_is_named_as_the_cause(tmp_path, template, prefix, cause, newline):
    lines = (FIXTURES / "stored" / "dump-v1.json").read_text().splitlines(keepends=True)
    (file := tmp_path / "a.json").write_text(
        template % "".join(prefix + line for line in lines), newline=newline
    )
    assert cause in get_error_message(file)


def test_directory_without_dumps_is_an_error(tmp_path):
    result = run_gpuinfo("compare", tmp_path)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "holds no .json file" in result.stderr


def test_unknown_code_to_ignore_is_an_error(dump):
    result = run_gpuinfo("compare", "--ignore=odd_mode", dump("a"))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "'odd_mode' is no finding's code" in result.stderr
