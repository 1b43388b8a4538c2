"""Every source in turn, as batches of the span table."""

import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

import pyarrow as pa

from otel_gap import processes
from otel_gap.errors import InputError
from otel_gap.sources import detection, paths, spans, workers
from otel_gap.sources.formats import zipkin
from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.options import ReadLog, ReadOptions
from otel_gap.sources.paths import File
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans, Skipped, Span
from otel_gap.sources.streams import CHUNK_BYTES, Stream
from otel_gap.sources.trace_ids import Spellings

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pa.Table"
Opener = Callable[[Callable[[str], None]], Iterator[tuple[str, Iterator[DecodedSpans]]]]

STANDARD_INPUT = "-"
_MAX_WARNINGS = 20


def is_url(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def _is_s3(source: object) -> bool:
    return isinstance(source, str) and source.lower().startswith("s3://")


def read(sources: Sequence[Source], options: ReadOptions, log: ReadLog) -> Iterator[pa.RecordBatch]:
    """Stream the spans of files, folders, globs, `-`, URLs and tables, as batches of `span_table.SCHEMA`.

    Raises `InputError` for a source that cannot be read, and if no source holds a span.
    """
    if not sources:
        raise InputError("no source was given")
    spellings = Spellings()
    with closing(workers.Pool()) as pool, closing(zipkin.Pending()) as pending:
        for batch in _Reading(options, log, pool, pending).batches(sources):
            if len(batch):
                yield spellings.unify(batch)


def files_of(sources: Sequence[Source]) -> list[str]:
    """The paths of the files that `read` would open."""
    return [
        item.path for item in _expanded(sources, []) if isinstance(item, File) and item.path != STANDARD_INPUT
    ]


def _expanded(sources: Sequence[Source], warnings: list[str]) -> list[object]:
    """Done before any reading, so that a mistyped last name does not cost a wait."""
    items: list[object] = []
    files: set[str] = set()
    for source in sources:
        if is_url(source) or _is_s3(source) or not isinstance(source, str | os.PathLike):
            items.append(source)
            continue
        path = os.fsdecode(source)
        for file in [File(path, named=True)] if path == STANDARD_INPUT else paths.expand(path, warnings):
            if (real := os.path.realpath(file.path)) not in files:
                files.add(real)
                items.append(file)
    return items


def _size(item: object) -> int | None:
    if not isinstance(item, File) or item.path == STANDARD_INPUT:
        return None
    status = os.stat(item.path)
    return status.st_size if stat.S_ISREG(status.st_mode) else None


class _Reading:
    def __init__(
        self, options: ReadOptions, log: ReadLog, pool: workers.Pool, pending: zipkin.Pending
    ) -> None:
        self._options, self._log, self._pool, self._pending = options, log, pool, pending
        self._done = 0
        self._total: int | None = None
        self._warnings: list[str] = []
        self._without_spans: list[str] = []
        self._found = False

    def batches(self, sources: Sequence[Source]) -> Iterator[pa.RecordBatch]:
        items = _expanded(sources, self._warnings)
        sizes = [_size(item) for item in items]
        self._total = None if None in sizes else sum(filter(None, sizes))
        for item in items:
            if isinstance(item, File):
                name = "standard input" if item.path == STANDARD_INPUT else item.path
                yield from self._source(name, partial(self._open_file, item.path), required=item.named)
            elif isinstance(item, str) and _is_s3(item):
                from otel_gap.sources.backends import s3

                for stored in s3.objects(item):
                    opener = partial(self._open_object, stored.open)
                    yield from self._source(stored.name, opener, required=stored.named)
            elif isinstance(item, str):
                from otel_gap.sources import backends

                yield from self._source(
                    backends.display_name(item), partial(self._open_url, item), required=True
                )
            else:
                yield from self._source(
                    f"the {type(item).__name__}", partial(self._open_table, item), required=True
                )
        yield from self._zipkin_batches()
        if not self._found:
            reasons = self._without_spans or self._warnings
            more = f" (and no span in {len(reasons) - 1:,} more)" if len(reasons) > 1 else ""
            raise InputError(reasons[0] + more)
        self._log.warnings += self._warnings[:_MAX_WARNINGS]
        if len(self._warnings) > _MAX_WARNINGS:
            self._log.warnings.append(
                f"{len(self._warnings) - _MAX_WARNINGS:,} more warnings about the input"
            )

    def _counted(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(CHUNK_BYTES):
            self._advance(len(chunk))
            yield chunk

    def _following(
        self, file: BinaryIO, before: int, parts: Iterator[DecodedSpans]
    ) -> Iterator[DecodedSpans]:
        """A reader that seeks goes past `_counted`."""
        for decoded in parts:
            reached = min(file.tell(), os.fstat(file.fileno()).st_size)
            self._advance(max(0, before + reached - self._done))
            yield decoded

    def _advance(self, size: int) -> None:
        self._done += size
        self._log.on_progress(self._done, self._total)

    def _open_file(
        self, path: str, note: Callable[[str], None]
    ) -> Iterator[tuple[str, Iterator[DecodedSpans]]]:
        if path == STANDARD_INPUT and not hasattr(sys.stdin, "buffer"):
            raise Unreadable("it is not open")
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else open(path, "rb") as file:
            seekable = file if path != STANDARD_INPUT and file.seekable() else None
            before = self._done
            stream = Stream(self._counted(file), note)
            if (self._total or 0) > processes.WORTHWHILE_BYTES and stream.head.startswith(
                (b"{", b"\0", b"\n")
            ):
                self._pool.start()
            unit, parts = detection.read_stream(stream, self._options, self._pool, seekable)
            yield unit, self._following(seekable, before, parts) if seekable else parts
            if seekable and (unread := os.fstat(file.fileno()).st_size - (self._done - before)) > 0:
                self._advance(unread)

    def _open_object(
        self, open_object: Callable[[], BinaryIO], note: Callable[[str], None]
    ) -> Iterator[tuple[str, Iterator[DecodedSpans]]]:
        with open_object() as file:
            yield detection.read_stream(Stream(self._counted(file), note), self._options, self._pool)

    def _open_url(
        self, url: str, note: Callable[[str], None]
    ) -> Iterator[tuple[str, Iterator[DecodedSpans]]]:
        from otel_gap.sources import backends

        for reply in backends.replies(url, self._options, note):
            self._advance(len(reply))
            options = ReadOptions(columns=self._options.columns, time_unit=self._options.time_unit)
            yield detection.read_stream(Stream(iter([reply]), note), options, self._pool)

    def _open_table(
        self, table: object, note: Callable[[str], None]
    ) -> Iterator[tuple[str, Iterator[DecodedSpans]]]:
        from otel_gap.sources.tables import data_frames

        yield "row", data_frames.read(table, self._options)

    def _source(self, name: str, opener: Opener, *, required: bool) -> Iterator[pa.RecordBatch]:
        notes: dict[str, None] = {}
        skipped, unit = Skipped(), "line"
        found = recognised = False
        try:
            for unit, parts in opener(notes.setdefault):  # noqa: B007 (the last unit is used below)
                place = 0
                for decoded in parts:
                    skipped.extend(decoded.skipped, place)
                    place += decoded.place
                    notes.update(dict.fromkeys(sorted(decoded.warnings)))
                    recognised |= decoded.recognised
                    found |= any(decoded.batches) or bool(decoded.zipkin)
                    self._found |= any(decoded.batches)
                    self._pending.add(decoded.zipkin)
                    yield from decoded.batches
            if not (found or recognised or skipped.count or notes):
                raise NotTraces(self._unknown_format())
        except (Unreadable, OSError) as error:
            reason = "; ".join([*notes, (isinstance(error, OSError) and error.strerror) or str(error)])
            harmless = reason == detection.EMPTY or (not required and isinstance(error, NotTraces | OSError))
            if not harmless:
                raise InputError(f"{name}: {reason}") from None
            self._warnings.append(f"{name}: passed over: {reason}")
            self._without_spans.append(f"{name}: {reason}")
            return
        self._log.names.append(name)
        remarks = [*notes, *([skipped.describe(unit)] if skipped.count else [])]
        self._warnings += [f"{name}: {remark}" for remark in remarks[:_MAX_WARNINGS]]
        if not found:
            self._without_spans.insert(0, "; ".join([f"{name}: it holds no span", *remarks[:2]]))

    def _unknown_format(self) -> str:
        if self._options.input_format:
            return f"it holds no span in the format {self._options.input_format}"
        return (
            "it holds no span in a known format (OTLP, Jaeger, Zipkin v2, SkyWalking, X-Ray, Elastic APM, "
            "Datadog, Sentry, Grafana, an exporter's log, CSV or Parquet)"
        )

    def _zipkin_batches(self) -> Iterator[pa.RecordBatch]:
        rows: list[Span] = []
        untimed = Skipped()
        for timed, others in self._pending.traces():
            self._found |= bool(timed)
            rows += timed
            for span in others:
                untimed.add(0, f"span {span.span_id} of trace {span.trace_id}")
            if len(rows) >= BATCH_ROWS:
                yield spans.to_batch(rows)
                rows = []
        if rows:
            yield spans.to_batch(rows)
        if untimed.count:
            self._warnings.append(
                f"{', '.join(self._log.names[:3])}: skipped {untimed.count:,} Zipkin span(s) "
                f"with no timestamp, such as {untimed.first[0][1]}"
            )
