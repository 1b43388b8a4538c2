"""Opens a dump, whatever its format."""

import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from otel_gap.errors import InputError
from otel_gap.threads.model import Snapshot
from otel_gap.threads.readers.javacore import read_javacore
from otel_gap.threads.readers.jvm import read_jvm
from otel_gap.threads.readers.jvm_json import read_actuator_json, read_jcmd_json
from otel_gap.threads.readers.python import read_faulthandler, read_py_spy, read_py_spy_json, read_pystack

MAX_BYTES = 256 * 2**20  # after decompression
_MAX_LINE = 2000  # characters; no line of a dump comes near, and a log's can
_GZIP = b"\x1f\x8b"
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_LOG_FIELDS = ("log", "message", "MESSAGE", "msg", "textPayload")
# How each JSON format starts. HTTP headers, or another dump, may come before it.
_JSON_START = re.compile(
    r'\{\s*"(?P<jcmd>threadDump)"\s*:\s*\{'
    r'|(?:\{\s*"threads"\s*:\s*)?\[\s*\{\s*"(?:(?P<spy>pid|thread_id|active)|threadName|blockedCount|blockedTime)"\s*:'
)
_JSON_MARKS = ('"threadContainers"', '"threadState"', '"owns_gil"')


def read_file(name: str) -> list[Snapshot]:
    """The dumps in a file, or in standard input for `-`."""
    path = Path(name)
    try:
        with nullcontext(sys.stdin.buffer) if name == "-" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if data.startswith(_GZIP) and len(data) <= MAX_BYTES:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{name} is larger than {MAX_BYTES >> 20} MB: cut the dump out of the log")
    # `jstack > dump.txt` in Windows PowerShell writes UTF-16, which this knows by its first bytes.
    text = data.decode(json.detect_encoding(data), "replace")
    return read_text(text, "standard input" if name == "-" else name, path.parent)


def read_text(text: str, name: str, folder: Path) -> list[Snapshot]:
    """`folder` is where a Python dump's source files may be."""
    snapshots = _read_json(text, name, folder) or _read_lines(_lines(text), folder)
    if not snapshots:
        raise InputError(
            f"{name} holds no thread dump: give the output of jstack -l, jcmd, ThreadMXBean, Spring Boot's "
            "actuator, a javacore, py-spy dump, pystack or faulthandler"
        )
    for snapshot in snapshots:
        snapshot.warnings = [f"{name}: {warning}" for warning in snapshot.warnings]
    return snapshots


def _read_lines(lines: list[str], folder: Path) -> list[Snapshot]:
    return (
        read_jvm(lines)
        or read_javacore(lines)
        or read_faulthandler(lines, folder)
        or read_pystack(lines, folder)
        or read_py_spy(lines, folder)
    )


def _read_json(text: str, name: str, folder: Path) -> list[Snapshot]:
    snapshots: list[Snapshot] = []
    end = 0 if any(mark in text for mark in _JSON_MARKS) else len(text)
    while start := _JSON_START.search(text, end):
        read: Callable[[Any], list[Snapshot]] = read_jcmd_json if start["jcmd"] else read_actuator_json
        read = partial(read_py_spy_json, folder=folder) if start["spy"] else read
        try:
            document, end = json.JSONDecoder().raw_decode(text, start.start())
            snapshots += read(document)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
            writer = "jcmd" if start["jcmd"] else "py-spy dump --json" if start["spy"] else "the actuator"
            raise InputError(f"{name} is not the JSON that {writer} writes: it was cut or edited") from None
    return [snapshot for snapshot in snapshots if snapshot.threads]


def _lines(text: str) -> list[str]:
    if text.startswith('{"') or '\n{"' in text:
        text = "\n".join(map(_log_message, text.split("\n")))
    # Syslog spells a tab out, and a web page makes spaces unbreakable.
    text = _COLOUR.sub("", text).replace("#011", "\t").replace("\xa0", " ")
    return [line[:_MAX_LINE].rstrip() for line in text.splitlines()]


def _log_message(line: str) -> str:
    """The text in a record of a JSON log, such as Docker's; any other line as it is."""
    try:
        record = json.loads(line) if line.startswith('{"') else {}
    except (ValueError, RecursionError):
        return line
    return next((record[key] for key in _LOG_FIELDS if isinstance(record.get(key), str)), line)
