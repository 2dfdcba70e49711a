"""The files, links and directories of a sysfs tree, before they are written."""

import posixpath
from collections.abc import Mapping
from typing import NamedTuple


class Symlink(NamedTuple):
    target: str


class Fifo(NamedTuple):
    """A file whose read blocks, as that of a sysfs file does while the driver waits for the firmware."""


DIRECTORY = None
Entry = str | bytes | Symlink | Fifo | None


class Entries(dict[str, Entry]):
    """Maps each path to its file content, a Symlink, a Fifo or DIRECTORY."""

    def add_files(self, directory: str, values: Mapping[str, object]) -> None:
        """Add a file to `directory` for each name in `values`, except where the value is None."""
        files = {name: value for name, value in values.items() if value is not None}
        self.update({f"{directory}/{name}": f"{value}\n" for name, value in files.items()})

    def add_link(self, path: str, target: str) -> None:
        """Add a link at `path`, and create `target` as a directory if it doesn't exist."""
        self.setdefault(target, DIRECTORY)
        self.add_dangling_link(path, target)

    def add_dangling_link(self, path: str, target: str) -> None:
        """Add a link at `path` without creating `target`."""
        self[path] = Symlink(posixpath.relpath(f"/{target}", posixpath.dirname(f"/{path}")))

    def remove_tree(self, path: str) -> None:
        """Remove `path` and every entry below it."""
        for key in [key for key in self if f"{key}/".startswith(f"{path}/")]:
            del self[key]
