"""Writes the commands' results to standard output or a file, and their warnings to standard error."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from otel_gap.errors import InputError
from otel_gap.report.terminal import printable


def write_result(text: str, path: Path | None = None) -> None:
    if path is None:
        _write_standard_output(text)
        return
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _write_standard_output(text: str) -> None:
    encoding = sys.stdout.encoding
    try:
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        # A reader such as `head` may leave early. Typer would exit with 1, which means a long gap.
        if not isinstance(error, BrokenPipeError):
            raise InputError(f"cannot write to standard output: {error.strerror}") from None


def refuse_to_overwrite(path: Path | None, inputs: Iterable[str]) -> None:
    """A slip of the keyboard must not cost the user an export."""
    # Not `Path.is_file`, which raises for a name that is too long.
    if path and os.path.isfile(path) and any(os.path.isfile(name) and path.samefile(name) for name in inputs):
        raise InputError(f"{path} is also an input: give -o another path")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """A function that shows what a long run is doing, if standard error is a terminal."""
    shown = False

    def show(status: str) -> None:
        nonlocal shown
        if sys.stderr.isatty():
            shown = True
            print(f"\r{status:<40}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if shown:
            print(f"\r{'':<40}\r", end="", file=sys.stderr, flush=True)
