"""The files that a path, a folder or a glob stands for."""

import glob
import os
import stat
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple

from otel_gap.errors import InputError
from otel_gap.sources.streams import Expansion


class File(NamedTuple):
    """A file on disk, or anything else that has a name and bytes, such as a member of an archive."""

    name: str
    named: bool  # by the user, rather than found in a folder or by a glob
    size: int | None
    open: Callable[[], AbstractContextManager[BinaryIO]]
    path: str | None = None  # where it is on disk
    identity: Hashable = None  # the same for two paths of one file
    expansion: Expansion | None = None  # that of the archive which it is in


def _file(path: str, status: os.stat_result, *, named: bool) -> File:
    size = status.st_size if stat.S_ISREG(status.st_mode) else None
    identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
    return File(path, named, size, lambda: open(path, "rb"), path, identity)


def _regular(path: str) -> Iterator[File]:
    try:
        status = os.stat(path)
    except OSError:  # a broken link, or a file that was rotated away
        return
    if stat.S_ISREG(status.st_mode):
        yield _file(path, status, named=False)


def _walk(folder: str, warnings: list[str]) -> Iterator[File]:
    def report(error: OSError) -> None:
        warnings.append(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=report):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        prefix = os.path.join(parent, "")
        for name in sorted(names):
            if not name.startswith("."):
                yield from _regular(prefix + name)


def expand(source: str, warnings: list[str]) -> list[File]:
    path = source if os.path.lexists(source) else os.path.expanduser(source)
    if os.path.isdir(path):
        files = list(_walk(path, warnings))
    elif os.path.exists(path):
        return [_file(path, os.stat(path), named=True)]
    elif glob.escape(path) == path:
        raise InputError(f"{source}: no such file or folder")
    else:
        files = []
        for match in sorted(glob.glob(path, recursive=True)):
            files += _walk(match, warnings) if os.path.isdir(match) else _regular(match)
    if not files:
        raise InputError(f"{source}: no file is there")
    return files
