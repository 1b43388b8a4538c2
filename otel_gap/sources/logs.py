"""Turns a program's log into JSON text, line for line, so that messages can name the log's own lines.

It takes off the prefixes of Docker and Kubernetes, keeps the containers' lines apart, and rewrites the
spans that are not printed as JSON. What it does not know passes unchanged.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.json import decode, encode

from otel_gap.sources import limits, log_prefixes
from otel_gap.sources.formats import collector_debug, node_console
from otel_gap.sources.spans import DecodedSpans, Skipped, reason_of
from otel_gap.sources.streams import Stream

_JAVA_RECORD = b' {"resource":{'
_IN_JSON_MESSAGE = (b"ResourceSpans #", rb"\"scopeSpans\"")
_JSON_STARTS = (b"{", b"[{", b'"', b"}", b"]")
_COMMENT = b"//"  # Grafana's snapshots begin with a table in comments
_LOGGED_LINE = re.compile(
    rb"^(?:\[?\d{2,4}[-/:]\d\d[-/:]\d\d|\[[A-Za-z]|[A-Z][a-z]{2} [ \d]?\d|(?:INFO|WARN|DEBUG|ERROR)|//"
    rb'|\{.*"(?:level|levelname|log\.level|severity|msg)":)',
    re.MULTILINE,
)
# Exporters that print too little, and what to use in their place.
_WITHOUT_TIMES = {
    re.compile(rb'"(?:resource spans|#spans)": ?[1-9]'): (
        "the Collector's debug exporter prints spans' times only with `verbosity: detailed`"
    ),
    re.compile(rb"' : [0-9a-f]{32} [0-9a-f]{16} [A-Z]+ \[tracer: "): (
        "Java's `logging` and `console` exporters print no times: set OTEL_TRACES_EXPORTER=logging-otlp"
    ),
}
_MAX_IDLE_WRITERS = 1000
_LOOK_BACK_BYTES = 256 * 1024  # a record can begin this long before the line that shows its format


class _JsonLogEntry(Struct):
    """One line of a JSON logger."""

    msg: str = ""
    message: str = ""


def is_log(head: bytes) -> bool:
    """Whether a text begins as a program's output does, and not as an export."""
    start = head[: 16 * 1024]
    return bool(
        _LOGGED_LINE.search(start)
        or any(marker in head for marker in _IN_JSON_MESSAGE)
        or log_prefixes.has_prefixes(start)
        or has_printed_spans(head)
    )


def has_printed_spans(head: bytes) -> bool:
    """Whether it has spans of the exporters that print no JSON."""
    return bool(node_console.MARKER.search(head) or collector_debug.MARKER.search(head))


def with_advice(parts: Iterator[DecodedSpans], head: bytes) -> Iterator[DecodedSpans]:
    """The same parts. If they hold no span though the log speaks of some, raises `NotTraces` with why."""
    recognised = False
    for part in parts:
        recognised |= part.recognised
        yield part
    for sign, advice in _WITHOUT_TIMES.items():
        if not recognised and sign.search(head):
            raise limits.NotTraces(advice)


def as_json_text(stream: Stream) -> Stream:
    return Stream(_rewritten(stream), stream.tear)


def _needs_rewriting(text: bytes) -> bool:
    return bool(
        text.startswith(_COMMENT)
        or _JAVA_RECORD in text
        or any(marker in text for marker in _IN_JSON_MESSAGE)
        or log_prefixes.has_prefixes(text)
        # The plain searches spare most logs the patterns, which are far slower.
        or (b"traceId: '" in text and node_console.MARKER.search(text))
        or (b"Trace ID" in text and collector_debug.MARKER.search(text))
    )


def _whole_lines(stream: Stream) -> Iterator[bytes]:
    rest = bytearray()
    has_only_returns = b"\n" not in stream.head.rstrip() and b"\r" in stream.head.rstrip()
    for chunk in stream.chunks():
        chunk = chunk.replace(b"\r", b"\n") if has_only_returns else chunk
        if cut := chunk.rfind(b"\n") + 1:
            yield bytes(rest) + chunk[:cut]
            rest.clear()
        rest += chunk[cut:]
        if len(rest) > limits.RECORD_BYTES:
            raise limits.record_too_large()
    if rest:
        yield bytes(rest) + b"\n"


def _rewritten(stream: Stream) -> Iterator[bytes]:
    log, is_rewriting, kept = _Log(), False, b""
    for lines in _whole_lines(stream):
        is_rewriting = is_rewriting or _needs_rewriting(lines)
        lines, kept = kept + lines, b""
        if is_rewriting:
            yield b"\n".join([*map(log.rewrite, lines[:-1].split(b"\n")), b""])
        else:  # going line by line takes several times as long
            cut = lines.rfind(b"\n", 0, -_LOOK_BACK_BYTES) + 1
            log.line += lines.count(b"\n", 0, cut)
            yield lines[:cut]
            kept = lines[cut:]
    yield kept + log.finish()
    if log.skipped.count:
        stream.tear(log.skipped.describe("line"))


class _Writer:
    """What one container is in the middle of printing."""

    def __init__(self) -> None:
        self.record = bytearray()  # an object of several lines, in JSON or JavaScript
        self.collector = collector_debug.DebugOutput()


class _Log:
    """Rewrites one program's log as JSON documents."""

    def __init__(self) -> None:
        self.line = 0
        self.skipped = Skipped()
        self._prefixes = log_prefixes.PrefixRemover()
        self._writers: defaultdict[bytes, _Writer] = defaultdict(_Writer)

    def rewrite(self, line: bytes) -> bytes:
        """What stands in the place of a line: the records that it completes, or itself."""
        self.line += 1
        name, text = self._prefixes.remove(line)
        if text is None:
            return b""
        writer = self._writers[name]
        if text.startswith(b'{"') and (message := _exported_message(text)):
            records = [self._take(writer, each) for each in message]
            return b" ".join(filter(None, [*records, self._from_collector(writer.collector.end_batch())]))
        text = self._take(writer, text)
        if len(self._writers) > _MAX_IDLE_WRITERS and not (writer.record or writer.collector.is_in_batch):
            del self._writers[name]
        return text

    def finish(self) -> bytes:
        rest = [self._take(self._writers[writer], text) for writer, text in self._prefixes.unfinished()]
        for writer in self._writers.values():
            rest += [self._close_record(writer), self._from_collector(writer.collector.end_batch())]
        return b"\n".join(filter(None, rest))

    def _take(self, writer: _Writer, text: bytes) -> bytes:
        if writer.record and text.startswith((b" ", b"\t", b'"', b"}", b"]")):
            writer.record += text
            if len(writer.record) > limits.RECORD_BYTES:
                raise limits.record_too_large()
            return self._close_record(writer) if text.startswith((b"}", b"]")) else b""
        was_in_batch = writer.collector.is_in_batch
        span = writer.collector.read_line(text)
        if (was_in_batch or writer.collector.is_in_batch) and not text.startswith(b'{"'):
            return self._from_collector(span)
        if text.rstrip().endswith(b"{") and not text.startswith((b" ", b"\t", _COMMENT)):
            torn = self._close_record(writer)
            writer.record += text if text.startswith(_JSON_STARTS) else b"{"
            return torn
        if text.startswith(_COMMENT):
            return b""
        return _without_logger(text)

    def _close_record(self, writer: _Writer) -> bytes:
        record, writer.record = bytes(writer.record), bytearray()
        if node_console.is_span(record):
            return self._request(partial(node_console.to_otlp, record))
        return record

    def _from_collector(self, span: collector_debug.PrintedSpan | None) -> bytes:
        return self._request(span.to_otlp) if span else b""

    def _request(self, translate: Callable[[], dict[str, Any]]) -> bytes:
        try:
            return encode({"resourceSpans": [translate()]})
        except (ValueError, OverflowError) as error:
            self.skipped.add(self.line, reason_of(error))
            return b""


def _exported_message(line: bytes) -> list[bytes]:
    """The lines that an exporter logged, if this is a JSON logger's entry with such a message."""
    if not any(marker in line for marker in _IN_JSON_MESSAGE):
        return []
    try:
        entry = decode(line, type=_JsonLogEntry)
    except (ValueError, RecursionError):
        return []
    return (entry.msg or entry.message).encode().splitlines()


def _without_logger(text: bytes) -> bytes:
    """Java's record without the time, thread and level before it, which is then read faster."""
    return text if text.startswith((b" ", *_JSON_STARTS)) else text[text.find(_JAVA_RECORD) + 1 :]
