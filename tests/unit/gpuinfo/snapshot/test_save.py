"""A snapshot is written atomically."""

import os
import resource
from contextlib import contextmanager

import pytest

from gpuinfo import GpuinfoError
from gpuinfo.snapshot.save import save_snapshot


@contextmanager
def limit_file_size(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("old", [{}, {"s": b"old"}])
def test_failed_write_leaves_the_directory_unchanged(tmp_path, old):
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(GpuinfoError, match=r"can't write .*/s: File too large"), limit_file_size(100):
        save_snapshot(bytes(1000), str(tmp_path / "s"), replace=bool(old))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old


def test_replacing_keeps_the_files_mode_and_a_link_to_it(tmp_path):
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    save_snapshot(b"new", str(tmp_path / "link"), replace=True)
    assert ((tmp_path / "link").is_symlink(), (tmp_path / "private").read_bytes()) == (True, b"new")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


def test_dangling_link_is_not_written_through_unless_forced(tmp_path):
    (tmp_path / "link").symlink_to("elsewhere")
    with pytest.raises(GpuinfoError, match="exists"):
        save_snapshot(b"new", str(tmp_path / "link"), replace=False)
    assert os.listdir(tmp_path) == ["link"]


def test_concurrently_created_file_is_not_overwritten(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (tmp_path / "s").write_bytes(b"theirs"))
    with pytest.raises(GpuinfoError, match="exists"):
        save_snapshot(b"new", str(tmp_path / "s"), replace=False)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"theirs"]


def test_pipe_is_written_to_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save_snapshot(b"new", str(tmp_path / "pipe"), replace=True)
        assert (reader.read(), (tmp_path / "pipe").is_fifo()) == (b"new", True)


@pytest.mark.parametrize(("name", "cause"), [(".", "Is a directory"), ("no/such", "No such file")])
def test_invalid_path_error_names_the_cause(tmp_path, name, cause):
    with pytest.raises(GpuinfoError, match=cause):
        save_snapshot(b"new", str(tmp_path / name), replace=True)
