"""Finds the JSON documents in a text: one a line, pretty-printed, torn, or among other log lines."""

import json
import re
from collections.abc import Iterator

from otel_gap.sources import limits
from otel_gap.sources.documents import RUN_BYTES, Documents
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BAD_JSON, DecodedSpans
from otel_gap.sources.streams import CHUNK_BYTES, Stream

# A line that opens a document, perhaps after a logger's prefix. A nested one has a key before it,
# or follows a comma or a bracket.
_OPENING_LINE = re.compile(rb'\n(?<![,\[:]\n)(?<![,\[:]\r\n)(?=[^\n",\]}{]{0,200}\{|[ \t]*\[\s*\{)')
_OPENING = re.compile(r'(?:\[\s*){0,3}\{\s*["}]')
_TRACE_KEY = (
    r'"(?:resource_?[sS]pans|batches|trace_?[iI][dD]|span_?[iI][dD]|start_time|SpanContext|_source'
    r'|ParentSpanId|trace\.span_id|operation_ParentId)"\s*:'
)
_PREFIXED_SPAN = re.compile(r'^([ \t]{0,80}\S.{0,300})\{\r?\n(.{0,300}) {4}"name": ', re.MULTILINE)
# A line between indented documents that holds no part of one.
_LOG_LINE = re.compile(rb'\n[^\s{}\]"](?:[^\n{"]++|"(?!\s*:)|\{(?!\s*(?:"|\Z)))*+(?=\n)')
_TRAILING_COMMA = re.compile(r'("(?:[^"\\\n]++|\\.)*+"?)|,(?=\s*+[}\]])')
_CODE_FENCE = re.compile(r"^```\w*\r?$", re.MULTILINE)  # around what was copied from a page or a chat
_UNINDENTED_LINE = re.compile(r"^[^\s\]}]", re.MULTILINE)
# Looking for what is whole inside a broken document is slow, so it is bounded.
_LARGEST_SALVAGED = 64 * limits.MIB
_MAX_FAILURES = 100


def has_trace_keys(head: bytes) -> bool:
    return re.search(_TRACE_KEY.encode(), head) is not None


def is_log(head: bytes) -> bool:
    """Whether lines that are not JSON belong here, as they do beside the console exporter's output."""
    return b'"start_time"' in head or b'"SpanContext"' in head or not has_trace_keys(head)


def next_document(data: bytes, start: int) -> int | None:
    """Where the first line after `start` that opens a document begins."""
    start = data.find(b"\n", start)  # far quicker than the pattern, on a long line
    while start >= 0 and (match := _OPENING_LINE.search(data, start)):
        start = match.end()
        before = data[max(start - 256, 0) : start].rstrip()
        if not before.endswith((b",", b"[", b":")) and (before or start > 256):
            return start
    return None


def blocks(stream: Stream) -> Iterator[bytes]:
    """The text in blocks of a few megabytes, cut only between documents."""
    pending: list[bytes | memoryview] = []
    size, inside = 0, False
    for chunk in stream.chunks():
        near_end = max(chunk.rfind(b"\n", 0, -16), 0)
        is_only = not pending and len(chunk) < CHUNK_BYTES  # so its documents can complete one another
        cut = None if is_only else next_document(chunk, near_end) or next_document(chunk, 0)
        if cut is None and not inside and b"{" not in chunk:
            cut = chunk.rfind(b"\n") + 1 or None
        if size + (cut or len(chunk)) > limits.RECORD_BYTES:
            raise limits.record_too_large()
        if cut is not None:
            block, pending, size = b"".join([*pending, memoryview(chunk)[:cut]]), [], 0
            yield block
            chunk, inside = chunk[cut:], False
        pending.append(chunk)
        size += len(chunk)
        inside = inside or b"{" in chunk
    block = b"".join(pending)
    pending.clear()
    yield block


def decode_block(block: bytes, options: ReadOptions, in_log: bool) -> DecodedSpans:
    decoded, had_runs = _decode(block, options, in_log, RUN_BYTES)
    # A fault that is found in a run has only the run's first line.
    return _decode(block, options, in_log, 0)[0] if had_runs and decoded.skipped.count else decoded


def _end_of_document(block: bytes, start: int) -> int:
    line_end = block.find(b"\n", start)
    return (line_end >= 0 and next_document(block, line_end)) or len(block)


def _decode(block: bytes, options: ReadOptions, in_log: bool, run_bytes: int) -> tuple[DecodedSpans, bool]:
    """With whether any small documents were taken together, as a run."""
    decoded = DecodedSpans(options, place=1)
    documents, view = Documents(decoded), memoryview(block)
    start, next_run, is_small, had_runs = 0, 0, False, False
    while start < len(block):
        line, end = decoded.place, 0
        if is_small and start >= next_run:
            next_run = _end_of_document(block, start + run_bytes)
            run = view[start:next_run]
            if documents.add_regular(run) or (in_log and documents.add_regular(_LOG_LINE.sub(b"", run))):
                end, had_runs = next_run, True
        if not end:
            end = _end_of_document(block, start)
            _add(view[start:end], documents, decoded, in_log)
            is_small = decoded.recognised and end - start < run_bytes // 4
        first_break = block.find(b"\n", start, end)
        decoded.place, start = line + (block.count(b"\n", first_break, end) if first_break >= 0 else 0), end
    decoded.flush()
    decoded.place -= 1
    return decoded, had_runs


def _add(piece: memoryview, documents: Documents, decoded: DecodedSpans, in_log: bool) -> None:
    try:
        documents.add(piece)
    except RecursionError:
        decoded.skip(limits.TOO_DEEP)
    except BAD_JSON as error:
        if len(piece) > _LARGEST_SALVAGED:
            decoded.skip(f"it is cut off or is not JSON: {error}")
        else:
            _salvage(_without_prefixes(str(piece, "utf-8", "replace")), documents, decoded, in_log)


def _without_prefixes(text: str) -> str:
    """Docker Compose, kubectl and journald put a name or a time before each line."""
    if not (match := _PREFIXED_SPAN.search(text)) or not match[2].strip():
        return text
    width = len(match[2])
    return text[: match.start()] + "\n".join(line[width:] for line in text[match.start() :].split("\n"))


def _salvage(text: str, documents: Documents, decoded: DecodedSpans, in_log: bool) -> None:
    """Take every whole document in a text that is not one document, and report what is left over."""
    text = _CODE_FENCE.sub("", text) if "```" in text else text
    if re.search(r",\s*+[}\]]", text):  # left by an edit
        text = _TRAILING_COMMA.sub(r"\1", text)
    # Python's own decoder can stop where a document ends, and takes the NaN that Python writes.
    decoder = json.JSONDecoder(parse_constant=str, strict=False)
    first_line, leftovers = decoded.place, []
    failures: list[int] = []
    position = taken = 0
    reason = "it is cut off or is not JSON"
    while len(failures) < _MAX_FAILURES and (opening := _OPENING.search(text, position)):
        try:
            value, position = decoder.raw_decode(text, opening.start())
            decoded.place += text.count("\n", taken, opening.start())
            add = documents.add_fragment if any(text[at] == "{" for at in failures) else documents.add
            add(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        except RecursionError:
            reason = limits.TOO_DEEP
            break
        except (ValueError, *BAD_JSON):
            failures.append(opening.start())
            position = opening.start() + 1
            continue
        decoded.place += text.count("\n", opening.start(), position)
        leftovers.append((taken, opening.start()))
        taken = position
    leftovers.append((taken, len(text)))
    amiss = re.compile(_TRACE_KEY if in_log else r"[^\s\x00\x1a\x1e\ufeff]")
    if found := next(filter(None, (amiss.search(text, *stretch) for stretch in leftovers)), None):
        lines = 1 if in_log else sum(len(_UNINDENTED_LINE.findall(text, *stretch)) for stretch in leftovers)
        start = min([found.start(), *failures])
        decoded.skipped.add(first_line + text.count("\n", 0, start), reason, max(lines, 1))
