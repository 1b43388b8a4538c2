"""Opens a dump, whatever its format."""

import gzip
import json
import re
import sys
import zlib
from pathlib import Path

from otel_gap.errors import InputError
from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.jvm import read_jvm
from otel_gap.threads.readers.python import read_faulthandler, read_py_spy, read_py_spy_json

LARGEST = 256 * 2**20  # bytes, after decompression
_LONGEST_LINE = 2000  # characters; no line of a dump comes near, and a log's can
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOG_FIELDS = ("log", "message", "MESSAGE", "msg", "textPayload")


def read_file(name: str) -> list[Snapshot]:
    """The dumps in a file, or in standard input for `-`."""
    path = Path(name)
    try:
        if name == "-":
            data = sys.stdin.buffer.read(LARGEST + 1)
        else:
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                data = file.read(LARGEST + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > LARGEST:
        raise InputError(f"{name} is larger than {LARGEST >> 20} MB: cut the dump out of the log")
    # `jstack > dump.txt` in Windows PowerShell writes UTF-16, which this knows by its first bytes.
    text = data.decode(json.detect_encoding(data), "replace")
    return read_text(text, "standard input" if name == "-" else name, path.parent)


def read_text(text: str, name: str, folder: Path) -> list[Snapshot]:
    """`folder` is where a Python dump's source files may be."""
    snapshots = read_py_spy_json(text, folder) if text.lstrip().startswith("[") else []
    if not snapshots:
        lines = _lines(text)
        snapshots = read_jvm(lines) or read_faulthandler(lines, folder) or read_py_spy(lines, folder)
    if not snapshots and '"owns_gil"' in text:
        raise InputError(f"{name} is not the JSON that py-spy dump --json writes: it was cut or edited")
    if not snapshots:
        raise InputError(
            f"{name} holds no thread dump: give the output of jstack -l, jcmd PID Thread.print -l, "
            "py-spy dump or faulthandler"
        )
    for snapshot in snapshots:
        snapshot.warnings = [f"{name}: {warning}" for warning in snapshot.warnings]
    return snapshots


def _lines(text: str) -> list[str]:
    if text.startswith('{"') or '\n{"' in text:
        text = "\n".join(map(_log_message, text.split("\n")))
    # Syslog spells a tab out, and a web page makes spaces unbreakable.
    text = _COLOUR.sub("", text).replace("#011", "\t").replace("\xa0", " ")
    return [line[:_LONGEST_LINE].rstrip() for line in text.splitlines()]


def _log_message(line: str) -> str:
    """The text in a record of a JSON log, such as Docker's; any other line as it is."""
    try:
        record = json.loads(line) if line.startswith('{"') else {}
    except (ValueError, RecursionError):
        return line
    return next((record[key] for key in _LOG_FIELDS if isinstance(record.get(key), str)), line)
