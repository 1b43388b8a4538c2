"""Finds the objects of a JSON document that are in a known format, and hands each to its reader."""

from types import ModuleType

from msgspec import Raw
from msgspec.json import Decoder, decode

from otel_gap.sources.formats import ENVELOPES, FORMATS, JsonFormat
from otel_gap.sources.options import ReadOptions
from otel_gap.sources.spans import BAD_JSON, DecodedSpans, Document, reason_of
from otel_gap.sources.tables.layout import is_row

_OTHER_SIGNALS = frozenset(
    ("resourceMetrics", "resource_metrics", "resourceLogs", "resource_logs", "resourceProfiles")
)
_MAX_ENVELOPES = 8
_KEYED_BY_QUERY = ("data", "results")  # GraphQL and Grafana let a query name its reply
RUN_BYTES = 128 * 1024  # of small documents that are decoded in one call
_JSON_FORMATS = [each for each in FORMATS if isinstance(each, JsonFormat)]
_outline = Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None).decode


class _Keys:
    """The keys of an object. Those below its top are decoded when they are asked for."""

    def __init__(self, members: dict[str, Raw], options: ReadOptions | None) -> None:
        self._members, self._options = members, options
        self._below: dict[str, _Keys] = {}

    def has(self, path: str) -> bool:
        key, _, rest = path.partition("/")
        if not rest or key not in self._members:
            return key in self._members
        if key not in self._below:
            value = _outline(self._members[key])
            if isinstance(value, list) and value:
                value = _outline(value[0])
            self._below[key] = _Keys(value if isinstance(value, dict) else {}, self._options)
        return self._below[key].has(rest)

    def is_table_row(self) -> bool:
        return (
            self._options is not None
            and len(self._members) >= 4
            and is_row(list(self._members), self._options)
        )


def _is_one_page(hits: dict[str, Raw]) -> bool:
    total, page = decode(hits["total"]), _outline(hits["hits"])
    total = total.get("value") if isinstance(total, dict) else total
    return isinstance(total, int) and isinstance(page, list) and total > len(page) > 0


class Documents:
    """Reads JSON documents into `DecodedSpans`, trying the last one's format first."""

    def __init__(self, decoded: DecodedSpans) -> None:
        self._decoded = decoded
        wanted = decoded.options.input_format
        self._only = "otlp-json" if wanted == "tempo" else wanted
        self._table_options: ReadOptions | None = decoded.options
        self._latest: ModuleType | None = None  # the next document is most likely in its format

    def add_fragment(self, document: Document) -> None:
        """As `add`, for an object out of a broken document, whose spans would pass for a table's rows."""
        self._table_options = None
        try:
            self.add(document)
        finally:
            self._table_options = self._decoded.options

    def add(self, document: Document) -> None:
        """Take the document's spans, if it has any. Raises if it is not valid JSON."""
        if self._latest is None:
            self._latest = self._guess(document)
        if not self.add_regular(document):
            self._open(document, 0)

    def add_regular(self, text: Document) -> bool:
        """Take a text of faultless documents in the latest format, if it is that and there is a shortcut."""
        read = getattr(self._latest, "read_regular", None)
        is_taken = bool(read and read(text, self._decoded))
        self._decoded.recognised |= is_taken
        return is_taken

    def _guess(self, document: Document) -> ModuleType | None:
        """A format that the document's first key gives away, which spares a pass over a large one."""
        first_key = bytes(memoryview(document)[:40]).split(b'"')[1:2]
        found = self._format_of({key.decode(errors="replace"): Raw(b"null") for key in first_key})
        return found.module if found and self._only in (None, found.name) else None

    def _format_of(self, members: dict[str, Raw]) -> JsonFormat | None:
        keys = _Keys(members, self._table_options)
        return next((each for each in _JSON_FORMATS if each.recognises(keys)), None)

    def _open(self, document: Document, depth: int, any_key: bool = False) -> None:
        outline = _outline(document)
        if depth > _MAX_ENVELOPES:
            return
        if isinstance(outline, list) and not self._read_list(outline):
            self._open_each(outline, depth + 1)
        elif isinstance(outline, dict):
            if found := self._format_of(outline):
                self._read(found, document)
                return
            self._decoded.recognised |= not _OTHER_SIGNALS.isdisjoint(outline)
            self._note_shortfall(outline)
            for key, value in outline.items():
                if any_key or key in ENVELOPES:
                    self._open(value, depth + 1, any_key=key in _KEYED_BY_QUERY)

    def _open_each(self, items: list[Raw], depth: int) -> None:
        """The first shows the format, and the rest go to its shortcut many at a time."""
        start = 0
        while start < len(items):
            run = items[start : start + max(1, RUN_BYTES // len(items[start]))] if start else items[:1]
            if len(run) == 1 or not self.add_regular(b"\n".join(run)):
                for item in run:
                    if not (start and self.add_regular(item)):
                        self._open(item, depth)
            start += len(run)

    def _read_list(self, items: list[Raw]) -> bool:
        """Hand over a whole list, if it begins with an object of a format that asks for that."""
        start = _outline(items[0]) if items and memoryview(items[0])[0] == ord("{") else None
        found = self._format_of(start) if isinstance(start, dict) else None
        if not (found and self._only in (None, found.name) and hasattr(found.module, "read_list")):
            return False
        self._decoded.recognised = True
        found.module.read_list(items, self._decoded)
        return True

    def _note_shortfall(self, reply: dict[str, Raw]) -> None:
        if "trace" in reply and bytes(reply.get("status", b"")).upper() == b'"PARTIAL"':
            self._decoded.warnings.add("Tempo's size limit cut a trace: its missing spans can look like gaps")
        if "data" in reply and "errors" in reply and decode(reply["errors"]):
            self._decoded.warnings.add("the backend reported errors with this reply, so it may be incomplete")
        if "hits" in reply and "total" in reply and _is_one_page(reply):
            self._decoded.warnings.add(
                "the search found more hits than this reply holds: without the other pages, "
                "missing spans can look like gaps"
            )

    def _read(self, found: JsonFormat, document: Document) -> None:
        if self._only not in (None, found.name):
            return
        self._decoded.recognised = True
        self._latest = found.module
        try:
            self._latest.read(document, self._decoded)
        except BAD_JSON as error:
            self._decoded.skip(reason_of(error))
