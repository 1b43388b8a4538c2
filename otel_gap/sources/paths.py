"""The files that a path, a folder or a glob stands for."""

import glob
import os
from collections.abc import Iterator
from typing import NamedTuple

from otel_gap.errors import InputError


class File(NamedTuple):
    path: str
    named: bool  # by the user, rather than found in a folder or by a glob


def _walk(folder: str, warnings: list[str]) -> Iterator[File]:
    def report(error: OSError) -> None:
        warnings.append(f"{error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=report):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = [os.path.join(parent, name) for name in sorted(names) if not name.startswith(".")]
        yield from (File(path, named=False) for path in paths if os.path.isfile(path))


def expand(source: str, warnings: list[str]) -> list[File]:
    path = source if os.path.lexists(source) else os.path.expanduser(source)
    if os.path.isdir(path):
        files = list(_walk(path, warnings))
    elif os.path.exists(path):
        return [File(path, named=True)]
    elif glob.escape(path) == path:
        raise InputError(f"{source}: no such file or folder")
    else:
        files = []
        for match in sorted(glob.glob(path, recursive=True)):
            if os.path.isdir(match):
                files += _walk(match, warnings)
            elif os.path.isfile(match):
                files.append(File(match, named=False))
    if not files:
        raise InputError(f"{source}: no file is there")
    return files
