"""The mode and the temporary name of an atomic write. snapshot/test_save.py covers its failures."""

import os

import pytest

from gpuinfo.files import write_atomically


@pytest.mark.parametrize(
    ("old_mode", "mode", "expected"),
    [(None, None, 0o640), (None, 0o644, 0o644), (0o600, None, 0o600), (0o600, 0o644, 0o644)],
)
def test_mode_is_the_argument_then_the_old_mode_then_the_umask_default(tmp_path, old_mode, mode, expected):
    path = tmp_path / "output"
    if old_mode:
        path.touch(old_mode)
    previous_umask = os.umask(0o027)
    try:
        write_atomically(path, b"new", mode=mode)
    finally:
        os.umask(previous_umask)
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", expected)


def test_content_is_synced_in_a_hidden_file_before_the_rename(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda _: synced.extend((path.name[0], path.read_bytes()) for path in tmp_path.iterdir())
    )
    write_atomically(tmp_path / "output", b"new")
    assert (synced, os.listdir(tmp_path)) == ([(".", b"new")], ["output"])
