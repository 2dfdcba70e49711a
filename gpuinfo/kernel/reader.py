"""Reads the files of one directory. A failed read returns None and records a Problem."""

import errno
import os
import posixpath
from collections.abc import Callable
from typing import TypeVar

from gpuinfo.kernel.sysfs import Sysfs, decode_text
from gpuinfo.records import Problem, ProblemCode, make_problem

T = TypeVar("T")

# amdgpu returns EPERM or EBUSY during a reset, and sysfs returns ENODEV during a removal.
# A snapshot replays a read that blocked as ETIMEDOUT.
_GPU_ERRNOS = {errno.EPERM, errno.EBUSY, errno.ENODEV, errno.ETIMEDOUT}
# This process has run out of a resource, which implies nothing about the GPU.
_RESOURCE_ERRNOS = {errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
TRANSIENT_ERRNOS = frozenset(_GPU_ERRNOS | _RESOURCE_ERRNOS)
TIMEOUT_MESSAGE = "a read of it has timed out, as during a partition switch"


class Reader:
    """Reads files in `directory`, and appends failures to `problems` under the PCI address `gpu`.

    `failed` and `absent` collect the names of the files that couldn't be read, and of those that don't exist.
    """

    def __init__(self, sysfs: Sysfs, directory: str, problems: list[Problem], gpu: str | None = None) -> None:
        self.sysfs = sysfs
        self.directory = directory
        self._problems = problems
        self._address = gpu
        self.failed: set[str] = set()
        self.absent: set[str] = set()

    def read(self, name: str, parse: Callable[[str], T], *, required: bool = False) -> T | None:
        """Return `parse` of the file `name`, or None. A missing file is a problem only if `required`."""
        return self._try_read(name, lambda path: parse(self.sysfs.read(path)), required)

    def read_link_name(self, name: str) -> str | None:
        """Return the basename of the target of the symlink `name`, such as a driver's name, or None."""
        target = self._try_read(name, self.sysfs.read_link)
        return target and posixpath.basename(decode_text(os.fsencode(target)).rstrip("/"))

    def list_directory(self, name: str) -> list[str] | None:
        """Return the entries of the subdirectory `name`, or None."""
        return self._try_read(name, self.sysfs.list_directory)

    def exists(self, name: str) -> bool:
        """Return whether the file `name` exists, without opening it. Only ENOENT counts as absent."""
        self._try_read(name, self.sysfs.get_inode)
        return name not in self.absent

    def is_refused(self, name: str) -> bool:
        """Read the file `name` and return whether that failed with a transient error, which is reported."""
        try:
            self.sysfs.read(f"{self.directory}/{name}")
        except OSError as error:
            return self.report_if_transient(name, error)
        return False

    def report_if_transient(self, name: str, error: OSError) -> bool:
        """Return whether `error`, from reading the file `name`, is transient, and report it if so."""
        if is_transient := error.errno in TRANSIENT_ERRNOS:
            self._report_error(name, error)
        return is_transient

    def report_timeout(self) -> None:
        """Record a transient problem for a read that timed out."""
        self.report(ProblemCode.GPU_BUSY, TIMEOUT_MESSAGE, transient=True)

    def report(self, code: ProblemCode, message: str, *, transient: bool = False) -> None:
        """Record a problem with `code` and `message`, which is `transient` if it is expected to end."""
        self._problems.append(make_problem(code, message, self._address, transient=transient))

    def _try_read(self, name: str, read: Callable[[str], T], required: bool = False) -> T | None:
        path = f"{self.directory}/{name}"
        try:
            return read(path)
        except OSError as error:
            if error.errno == errno.ENOENT and not required:
                self.absent.add(name)
                return None
            self._report_error(name, error)
        except ValueError as error:
            self.report(ProblemCode.BAD_FILE, f"can't use {path}: {error}")
        self.failed.add(name)
        return None

    def _report_error(self, name: str, error: OSError) -> None:
        transient = error.errno in TRANSIENT_ERRNOS
        if error.errno == errno.ETIMEDOUT:
            self.report_timeout()
        else:
            code = ProblemCode.GPU_BUSY if transient else ProblemCode.BAD_FILE
            self.report(code, f"can't read {self.directory}/{name}: {error.strerror}", transient=transient)
