"""Zip and tar archives, read as folders are. Nothing is unpacked under a member's own name."""

import lzma
import os
import shutil
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, BinaryIO, cast

from otel_gap.sources import limits
from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.paths import File
from otel_gap.sources.streams import CHUNK_BYTES, Stream

_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_SPREADSHEET_PARTS = frozenset(("[Content_Types].xml", "META-INF/manifest.xml"))
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, ValueError, OverflowError, RecursionError, NotImplementedError),
)

Member = tuple[str, int, Callable[[], IO[bytes] | None]]  # its name, its size, and how to open it


def is_archive(head: bytes) -> bool:
    return head.startswith(_ZIP) or head[257:263] in (b"ustar\0", b"ustar ")


@dataclass(frozen=True)
class Archive:
    """A zip or tar file, whose members are read one by one."""

    stream: Stream
    file: BinaryIO | None  # where the stream is a file on disk, byte for byte

    def members(self, archive_name: str) -> Iterator[File]:
        """Its files, but no hidden ones and no links. Each can be opened only until the next is asked for."""
        is_empty = True
        for name, size, open_member in self._zip() if self.stream.head.startswith(_ZIP) else self._tar():
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            if not any(part.startswith(".") or part == "__MACOSX" for part in parts):
                is_empty = False
                opener = partial(self._open, open_member)
                yield File(
                    "/".join([archive_name, *parts]), False, size, opener, expansion=self.stream.expansion
                )
        if is_empty:
            raise NotTraces("it is an archive with no file in it but hidden ones and links")

    @contextmanager
    def _open(self, open_member: Callable[[], IO[bytes] | None]) -> Iterator[BinaryIO]:
        yield cast(BinaryIO, Stream(self._chunks(open_member), self.stream.tear, self.stream.expansion))

    def _chunks(self, open_member: Callable[[], IO[bytes] | None]) -> Iterator[bytes]:
        try:
            with cast(IO[bytes], open_member()) as member:
                yield from iter(partial(member.read, CHUNK_BYTES), b"")
        except _DAMAGE as error:
            raise NotTraces(f"it is cut off or damaged ({error})") from None

    def _zip(self) -> Iterator[Member]:
        with ExitStack() as stack:
            if (file := self.file) is None:  # its index is at its end
                file = cast(BinaryIO, stack.enter_context(tempfile.TemporaryFile(prefix="otel-gap-")))
                shutil.copyfileobj(self.stream, file, CHUNK_BYTES)
            else:
                self.stream.expansion.stored = os.fstat(file.fileno()).st_size
            try:
                archive = stack.enter_context(zipfile.ZipFile(file))
            except _DAMAGE as error:
                raise NotTraces(f"it is not a whole zip archive ({error})") from None
            members = [each for each in archive.infolist() if not each.filename.endswith("/")]
            if any(each.filename in _SPREADSHEET_PARTS for each in members):
                raise NotTraces("it is a spreadsheet or another office document: save it as CSV")
            if any(each.flag_bits & 1 for each in members):
                raise NotTraces("it is an encrypted zip archive: unpack it first")
            if any(each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in members):
                # For the other methods, `zipfile` puts no bound on what one read expands to.
                raise NotTraces("it is a zip archive whose method is not deflate: unpack it first")
            _check_count(len(members))
            self.stream.expansion.add(sum(each.file_size for each in members))  # no member gives more
            yield from ((each.filename, each.file_size, partial(archive.open, each)) for each in members)

    def _tar(self) -> Iterator[Member]:
        try:
            with tarfile.open(fileobj=cast(Any, _EndingStream(self.stream)), mode="r|") as archive:
                for count, member in enumerate(iter(archive.next, None), 1):
                    _check_count(count)
                    cast(Any, archive).members.clear()  # it would keep every header
                    if member.issparse():
                        self.stream.expansion.add(member.size)
                    if member.isfile():
                        yield member.name, member.size, partial(archive.extractfile, member)
        except _DAMAGE as error:
            self.stream.tear(f"it is cut off or damaged ({error})")


class _EndingStream:
    """`tarfile` skips a member by reading as much as its header claims, however long ago the data ended."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._empty_reads = stream, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._empty_reads += not data
        if self._empty_reads > 2:
            raise EOFError("unexpected end of data")
        return data


def _check_count(members: int) -> None:
    if members > limits.ARCHIVE_MEMBERS:
        raise Unreadable(f"it has more than the limit of {limits.ARCHIVE_MEMBERS:,} members: unpack it first")
