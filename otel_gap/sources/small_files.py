"""Decodes many small JSON files as one block. Read one by one, each would cost more than its spans do."""

import codecs
import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from otel_gap.sources import streams
from otel_gap.sources.documents import Documents
from otel_gap.sources.limits import MIB, Unreadable
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.paths import File
from otel_gap.sources.spans import BAD_JSON, DecodedSpans
from otel_gap.sources.streams import CHUNK_BYTES, Expansion, Stream

_MAX_BYTES = MIB
_MAX_EXPANDED_BYTES = 8 * MIB
_MAX_FILES = 2000  # of a group


class FileGroup(NamedTuple):
    """Small files that are decoded together."""

    files: list[File]
    contents: list[str | bytes]  # each file's path, or its text where it is not on disk
    size: int


def is_small(file: File) -> bool:
    return file.size is not None and file.size <= _MAX_BYTES


def groups(files: Iterable[File]) -> Iterator[FileGroup]:
    members: list[File] = []
    contents: list[str | bytes] = []
    size = 0
    for file in files:
        if file.path is None:
            file, text = _loaded(file)
            contents.append(text)
            size += len(text)
        else:
            contents.append(file.path)
        members.append(file)
        size += file.size or 0
        if size >= CHUNK_BYTES or len(members) >= _MAX_FILES:
            yield FileGroup(members, contents, size)
            members, contents, size = [], [], 0
    if members:
        yield FileGroup(members, contents, size)


def _loaded(file: File) -> tuple[File, bytes]:
    """The file in memory, since a member of a tar archive cannot be opened later, and its text."""
    try:
        with file.open() as opened:
            data = opened.read()
    except (OSError, Unreadable) as error:
        return file._replace(open=partial(_fail, error)), b""
    return file._replace(open=partial(io.BytesIO, data)), _text(data, file.expansion)


def _fail(error: Exception) -> NoReturn:
    raise error


def _text(data: bytes, expansion: Expansion | None = None) -> bytes:
    """Empty if it is too large after all, or torn."""
    if streams.is_compressed(data):
        tears: list[str] = []
        try:
            data = streams.decompressed(Stream(iter([data]), tears.append, expansion)).read(
                _MAX_EXPANDED_BYTES
            )
        except Unreadable:
            return b""
        if tears or len(data) == _MAX_EXPANDED_BYTES:
            return b""
    return data.removeprefix(codecs.BOM_UTF8)


def decode(block: tuple[list[str | bytes], int], options: ReadOptions) -> tuple[DecodedSpans, list[bool]]:
    """The spans of a group's faultless JSON files, and which files those are.

    The others are left to be read alone, so that each warning has its file and line.
    """
    contents, _ = block
    decoded = DecodedSpans(options)
    documents = Documents(decoded)
    with suppress(Unreadable):
        taken = [_take(content, documents, decoded) for content in contents]
        decoded.flush()
        if decoded.has_spans() and not (decoded.skipped.count or decoded.warnings):
            return decoded, taken
    return DecodedSpans(), [False] * len(contents)


def _take(content: str | bytes, documents: Documents, decoded: DecodedSpans) -> bool:
    decoded.recognised = False
    try:
        if isinstance(content, str):
            with open(content, "rb", buffering=0) as file:
                content = _text(file.readall())
        documents.add(content)
    except (OSError, *BAD_JSON):
        return False
    return decoded.recognised
