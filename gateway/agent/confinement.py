"""Opens a session's files, and keeps a sandboxed session inside its root.

A path is first resolved and checked, then opened a folder at a time with no symlink followed. A
link that is swapped in between the two therefore fails the opening instead of leading out.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gateway.agent.workplace import Workplace

_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
_PATH_MAX = 4096


def resolve(place: Workplace, path: str | Path, *, follow: bool = True) -> Path:
    """Where the path leads. Without `follow`, a symlink at its end stands for itself."""
    text = str(path)
    if "\0" in text or len(text) > _PATH_MAX:
        raise OSError(errno.EINVAL, "Not a valid path", text[:80])
    if text == "~" or text.startswith("~/"):
        text = f"{place.root if place.sandboxed else Path.home()}{text[1:]}"
    whole = place.root / text
    try:
        if follow or whole.name == "..":
            found = Path(os.path.realpath(whole))
        else:
            found = Path(os.path.realpath(whole.parent), whole.name)
    except RecursionError:
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), text) from None
    if place.sandboxed and not found.is_relative_to(place.root):
        raise PermissionError(errno.EACCES, f"Leads outside the sandbox, {place.root}", text)
    return found


@contextmanager
def opened_folder(place: Workplace, folder: Path) -> Iterator[int]:
    """A descriptor of a folder that `resolve` gave."""
    start = place.root if place.sandboxed else folder
    if not folder.is_relative_to(start):  # the parent of the root itself
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(start))
    descriptor = os.open(start, _FOLDER)
    try:
        for name in folder.relative_to(start).parts:
            outer = descriptor
            descriptor = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=outer)
            os.close(outer)
        yield descriptor
    finally:
        os.close(descriptor)


def require_regular(status: os.stat_result, path: str | Path) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(path))
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), str(path))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Is a pipe, socket or device, not a regular file", str(path))


@contextmanager
def opened_file(place: Workplace, path: str | Path) -> Iterator[BinaryIO]:
    """A regular file, for reading."""
    found = resolve(place, path)
    name = found.name or "."
    with opened_folder(place, found.parent) as folder:
        # Looked at beforehand too, since merely opening a pipe or a device has effects.
        require_regular(os.stat(name, dir_fd=folder, follow_symlinks=False), path)
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        require_regular(os.fstat(descriptor), path)
        with os.fdopen(descriptor, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(descriptor)


def read_bytes(place: Workplace, path: str | Path, limit: int) -> bytes:
    """At most the first `limit` bytes of a regular file. Raises OSError."""
    with opened_file(place, path) as file:
        return file.read(limit)
