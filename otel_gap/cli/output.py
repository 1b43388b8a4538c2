"""Results go to standard output or a file; warnings go to standard error."""

import sys
from collections.abc import Iterable
from pathlib import Path

from otel_gap.errors import InputError
from otel_gap.report.terminal import printable


def write_result(text: str, path: Path | None = None) -> None:
    if path is None:
        encoding = sys.stdout.encoding
        sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
        sys.stdout.flush()
        return
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def refuse_to_overwrite(path: Path | None, inputs: Iterable[str]) -> None:
    """A slip of the keyboard must not cost the user an export."""
    if path and path.is_file() and any(Path(name).is_file() and path.samefile(name) for name in inputs):
        raise InputError(f"{path} is also an input: give -o another path")


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
