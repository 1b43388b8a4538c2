"""Every source in turn, as batches of the span table."""

import os
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from functools import partial
from itertools import compress, groupby, tee
from operator import itemgetter
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, cast

import pyarrow as pa

from otel_gap.errors import InputError
from otel_gap.sources import detection, paths, recordings, small_files, workers
from otel_gap.sources.archives import Archive
from otel_gap.sources.detection import Content, FlightRecording
from otel_gap.sources.limits import NotTraces, Unreadable
from otel_gap.sources.options import ReadLog, ReadOptions
from otel_gap.sources.paths import File
from otel_gap.sources.shared_spans import PendingRecords
from otel_gap.sources.spans import BATCH_ROWS, DecodedSpans, Skipped
from otel_gap.sources.streams import CHUNK_BYTES, Stream
from otel_gap.sources.trace_ids import TraceIdSpellings

if TYPE_CHECKING:
    import pandas as pd

Source: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pa.Table"
Opener = Callable[[Callable[[str], None]], Iterator[Content]]

STANDARD_INPUT = "-"
_MAX_WARNINGS = 20
_SMALL_BATCH_ROWS = 256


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
    spellings = TraceIdSpellings()
    with closing(workers.Pool()) as pool:
        yield from map(
            spellings.unify, _joined(_Reading(options, log, pool, PendingRecords(spellings)).batches(sources))
        )


def read_recordings(source: Source, log: ReadLog) -> None:
    """Put the flight recordings of a file, folder or glob into the log, and pass over its spans."""
    with closing(workers.Pool()) as pool:
        reading = _Reading(ReadOptions(), log, pool, PendingRecords(TraceIdSpellings()), wants_spans=False)
        deque(reading.batches([source]), maxlen=0)


def files_of(sources: Sequence[Source]) -> list[str]:
    """The paths of the files that `read` would open."""
    return [item.path for item in _expanded(sources, []) if isinstance(item, File) and item.path]


def _standard_input() -> AbstractContextManager[BinaryIO]:
    if not hasattr(sys.stdin, "buffer"):
        raise Unreadable("it is not open")
    return nullcontext(sys.stdin.buffer)


def _expanded(sources: Sequence[Source], warnings: list[str]) -> list[object]:
    """Done before any reading, so that a mistyped last name does not cost a wait."""
    items: list[object] = []
    seen: set[Hashable] = set()
    for source in sources:
        if is_url(source) or _is_s3(source) or not isinstance(source, str | os.PathLike):
            items.append(source)
            continue
        path = os.fsdecode(source)
        is_piped = path == STANDARD_INPUT
        for file in (
            [File("standard input", True, None, _standard_input)]
            if is_piped
            else paths.expand(path, warnings)
        ):
            if file.identity not in seen:
                seen.add(file.identity)
                items.append(file)
    return items


def _joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The batches, with each run of small ones as one, since every later step has a cost for each."""
    run: list[pa.RecordBatch] = []
    for batch in filter(len, batches):
        is_small = len(batch) < _SMALL_BATCH_ROWS
        if run and (not is_small or len(run) * _SMALL_BATCH_ROWS >= BATCH_ROWS):
            yield pa.concat_batches(run)
            run = []
        if is_small:
            run.append(batch)
        else:
            yield batch
    if run:
        yield pa.concat_batches(run)


class _Reading:
    """One pass over the sources, with its progress and warnings."""

    def __init__(
        self,
        options: ReadOptions,
        log: ReadLog,
        pool: workers.Pool,
        zipkin: PendingRecords,
        wants_spans: bool = True,
    ) -> None:
        self._options, self._log, self._pool, self._zipkin = options, log, pool, zipkin
        self._wants_spans = wants_spans
        self._done = 0
        self._total: int | None = None
        self._warnings: list[str] = []
        self._without_spans: list[str] = []
        self._found = False

    def batches(self, sources: Sequence[Source]) -> Iterator[pa.RecordBatch]:
        items = _expanded(sources, self._warnings)
        sizes = [item.size if isinstance(item, File) else None for item in items]
        self._total = None if None in sizes else sum(filter(None, sizes))
        self._pool.expect(sum(filter(None, sizes)))
        for are_files, run in groupby(items, lambda item: isinstance(item, File)):
            if are_files:
                yield from self._files(cast(Iterable[File], run))
            else:
                for item in run:
                    yield from self._url(item) if isinstance(item, str) else self._table(item)
        yield from self._zipkin_batches()
        if self._wants_spans and not self._found:
            reasons = self._without_spans or self._warnings
            more = f" (and no span in {len(reasons) - 1:,} more)" if len(reasons) > 1 else ""
            raise InputError(reasons[0] + more)
        self._log.warnings += self._warnings[:_MAX_WARNINGS]
        if len(self._warnings) > _MAX_WARNINGS:
            self._log.warnings.append(
                f"{len(self._warnings) - _MAX_WARNINGS:,} more warnings about the input"
            )

    def _url(self, url: str) -> Iterator[pa.RecordBatch]:
        if _is_s3(url):
            from otel_gap.sources.backends import s3

            objects = s3.Objects(url)
            self._pool.expect(objects.size)
            return self._files(objects)
        from otel_gap.sources import backends

        return self._source(backends.display_name(url), partial(self._open_url, url), required=True)

    def _table(self, table: object) -> Iterator[pa.RecordBatch]:
        return self._source(f"the {type(table).__name__}", partial(self._open_table, table), required=True)

    def _files(self, files: Iterable[File]) -> Iterator[pa.RecordBatch]:
        for are_small, run in groupby(files, small_files.is_small):
            if are_small:
                yield from self._small_files(run)
            else:
                for file in run:
                    yield from self._file(file)

    def _file(self, file: File) -> Iterator[pa.RecordBatch]:
        opener = partial(self._open_file, file)
        return self._source(file.name, opener, required=file.named, in_archive=file.expansion is not None)

    def _small_files(self, files: Iterable[File]) -> Iterator[pa.RecordBatch]:
        groups, sent = tee(small_files.groups(files))
        blocks = ((group.contents, group.size) for group in sent)
        results = self._pool.map(partial(small_files.decode, options=self._options), blocks, itemgetter(1))
        for (decoded, taken), group in zip(results, groups, strict=True):
            read = list(compress(group.files, taken))
            self._log.names += [file.name for file in read]
            self._advance(sum(file.size or 0 for file in read if not file.expansion))
            yield from self._kept(decoded)
            for file, is_taken in zip(group.files, taken, strict=True):
                if not is_taken:
                    yield from self._file(file)

    def _kept(self, decoded: DecodedSpans) -> list[pa.RecordBatch]:
        self._found |= any(decoded.batches)
        self._zipkin.add(decoded.zipkin)
        return decoded.batches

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

    def _open_file(self, file: File, note: Callable[[str], None]) -> Iterator[Content]:
        with file.open() as opened:
            on_disk = opened if file.path and opened.seekable() else None
            before = self._done
            # An archive's own bytes are what is counted.
            chunks = iter(partial(opened.read, CHUNK_BYTES), b"") if file.expansion else self._counted(opened)
            found = detection.read_stream(
                Stream(chunks, note, file.expansion), self._options, self._pool, on_disk
            )
            if on_disk and not isinstance(found, Archive | FlightRecording):
                found = found[0], self._following(on_disk, before, found[1])
            yield found
            if on_disk and (unread := os.fstat(opened.fileno()).st_size - (self._done - before)) > 0:
                self._advance(unread)

    def _open_url(self, url: str, note: Callable[[str], None]) -> Iterator[Content]:
        from otel_gap.sources import backends

        for reply in backends.replies(url, self._options, note):
            self._advance(len(reply))
            options = ReadOptions(columns=self._options.columns, time_unit=self._options.time_unit)
            yield detection.read_stream(Stream(iter([reply]), note), options, self._pool)

    def _open_table(self, table: object, note: Callable[[str], None]) -> Iterator[Content]:
        from otel_gap.sources.tables import data_frames

        yield "row", data_frames.read(table, self._options)

    def _source(
        self, name: str, opener: Opener, *, required: bool, in_archive: bool = False
    ) -> Iterator[pa.RecordBatch]:
        notes: dict[str, None] = {}
        skipped, unit = Skipped(), "line"
        found = recognised = False
        try:
            for opened in opener(notes.setdefault):
                if isinstance(opened, Archive):
                    if in_archive:
                        raise NotTraces("it is an archive in an archive: unpack the outer one")
                    yield from self._files(opened.members(name))
                    self._warnings += [f"{name}: {note}" for note in notes]
                    return
                if isinstance(opened, FlightRecording):
                    self._recording(name, opened.stream, notes)
                    return
                place, (unit, parts) = 0, opened
                for decoded in parts:
                    skipped.extend(decoded.skipped, place)
                    place += decoded.place
                    notes.update(dict.fromkeys(sorted(decoded.warnings)))
                    recognised |= decoded.recognised
                    found |= decoded.has_spans()
                    yield from self._kept(decoded)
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

    def _recording(self, name: str, stream: Stream, notes: dict[str, None]) -> None:
        from otel_gap.sources.recordings.events import read_recording

        if self._log.recordings is None:
            raise NotTraces(recordings.NOT_HERE)
        chunks = list(read_recording(stream, name, notes.setdefault))
        if not chunks:  # as when it is cut off in its first chunk, which need not stop the rest
            notes.clear()
            notes["it is a flight recording that is cut off or damaged, and nothing in it can be read"] = None
        self._log.recordings += chunks
        self._log.names.append(name)
        self._warnings += [f"{name}: {note}" for note in notes]
        self._without_spans.append(f"{name}: it is a flight recording: give the service's traces with it")

    def _unknown_format(self) -> str:
        if not self._wants_spans:
            return "it is no flight recording"
        if self._options.input_format:
            return f"it holds no span in the format {self._options.input_format}"
        return (
            "it holds no span in a known format (OTLP, Jaeger, Zipkin v2, SkyWalking, X-Ray, Elastic APM, "
            "Datadog, Sentry, Grafana, an exporter's log, CSV or Parquet)"
        )

    def _zipkin_batches(self) -> Iterator[pa.RecordBatch]:
        for batch in self._zipkin.spans():
            self._found |= bool(len(batch))
            yield batch
        if self._zipkin.untimed:
            self._warnings.append(
                f"{', '.join(self._log.names[:3])}: skipped {self._zipkin.untimed:,} Zipkin span(s) "
                f"with no timestamp, such as {self._zipkin.example}"
            )
