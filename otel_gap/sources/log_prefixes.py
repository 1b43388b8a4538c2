"""Takes off what Docker, Kubernetes and syslog put around each line of a program's output.

It knows `docker compose logs`, `docker service logs`, `kubectl logs --prefix`, `--timestamps`, Docker's
`json-file` driver, CRI files, `journalctl` and colour codes. Lines that the runtime cut into parts are
joined.
"""

import re
from collections.abc import Iterator

from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from otel_gap.sources import limits

_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,40}[mK]")
_TIME = rb"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:?\d\d)"
_PREFIX = re.compile(
    rb"""(?:
        (?:%(time)s\ )?(?P<compose>[\w.@-]{1,200})\ {1,200}\|(?:\ |$)
      | \[(?P<kubectl>pod/[^\]\s]{1,400})\](?:\ |$)
      | (?:%(time)s|[A-Z][a-z]{2}\ [\ \d]\d\ [\d:.]{8,15})\ (?P<syslog>(?:[\w.-]{1,200}\ )?[\w.@/-]{1,200}
            \[[\w.-]{1,40}\]):(?:\ |$)
    )?(?:%(time)s(?:\ (?P<cri>stdout|stderr)\ (?P<part>[FP]))?(?:\ |$))?"""
    % {b"time": _TIME},
    re.VERBOSE,
)
_JSON_FILE = b'{"log":'
_SAMPLED_LINES = 200


class _JsonFileEntry(Struct):
    """One line of Docker's `json-file` log."""

    log: str
    stream: str = ""


_decode_entry = Decoder(_JsonFileEntry).decode


def has_prefixes(text: bytes) -> bool:
    """Whether one of the first lines has a prefix."""
    for line in _COLOUR.sub(b"", text[: 64 * 1024]).split(b"\n", _SAMPLED_LINES)[:_SAMPLED_LINES]:
        if line.startswith(_JSON_FILE) or ((match := _PREFIX.match(line)) and match.end()):
            return True
    return False


def _split(line: bytes) -> tuple[bytes, bytes, bool]:
    """Who wrote the line, what they wrote, and whether the line ends there."""
    if line.startswith(_JSON_FILE):
        try:
            entry = _decode_entry(line)
        except (DecodeError, UnicodeError, RecursionError):
            return b"", line, True
        return entry.stream.encode(), entry.log.encode().rstrip(b"\r\n"), entry.log.endswith("\n")
    match = _PREFIX.match(line)
    assert match  # every part of it is optional
    writer = match["compose"] or match["kubectl"] or match["syslog"] or match["cri"] or b""
    return writer, line[match.end() :], match["part"] != b"P"


class PrefixRemover:
    """Gives back the lines as each container wrote them. Runtimes cut long lines into parts of 16 KiB."""

    def __init__(self) -> None:
        self._unfinished: dict[bytes, bytearray] = {}

    def remove(self, line: bytes) -> tuple[bytes, bytes | None]:
        """The line's writer and its text, which is None until its last part comes."""
        if line.startswith((b" ", b"\t")) and not self._unfinished:  # most lines, and no prefix begins so
            return b"", _without_colours(line).rstrip(b"\r")
        writer, text, is_whole = _split(_without_colours(line).rstrip(b"\r"))
        if not is_whole:
            parts = self._unfinished.setdefault(writer, bytearray())
            parts += text
            if len(parts) > limits.RECORD_BYTES:
                raise limits.record_too_large()
            return writer, None
        if writer in self._unfinished:
            text = bytes(self._unfinished.pop(writer)) + text
        return writer, _without_colours(text)

    def unfinished(self) -> Iterator[tuple[bytes, bytes]]:
        for writer, parts in self._unfinished.items():
            yield writer, bytes(parts)


def _without_colours(line: bytes) -> bytes:
    return _COLOUR.sub(b"", line) if b"\x1b" in line else line
