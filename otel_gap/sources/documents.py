"""Knows a JSON document's format by its keys, and hands it to that format's reader."""

from collections.abc import Collection

from msgspec import Raw
from msgspec.json import decode

from otel_gap.sources import console, jaeger, otlp_json, skywalking, zipkin
from otel_gap.sources.spans import BAD_JSON, Document, Harvest, reason_of

_OTHER_SIGNALS = frozenset(
    ("resourceMetrics", "resource_metrics", "resourceLogs", "resource_logs", "resourceProfiles")
)
_ENVELOPES = ("data", "result", "trace", "traces", "segments")
_DEEPEST_ENVELOPE = 5

Outline = dict[str, Raw] | list[Raw] | str | float | bool | None


def _outline(document: Document) -> Outline:
    outline: Outline = decode(document, type=Outline)
    return outline


def _format_of(members: dict[str, Raw]) -> str | None:
    if not otlp_json.ROOT_KEYS.isdisjoint(members):
        return "otlp-json"
    if "context" in members and "start_time" in members:
        return "console"
    if "traceId" in members and "id" in members and not zipkin.OWN_KEYS.isdisjoint(members):
        return "zipkin"
    if "spans" in members and isinstance(spans := _outline(members["spans"]), list) and spans:
        span = _outline(spans[0])
        keys: Collection[str] = span if isinstance(span, dict) else ()
        if "spanID" in keys or "processes" in members:
            return "jaeger"
        if "segmentId" in keys or "traceSegmentId" in members:
            return "skywalking"
    return None


class Documents:
    def __init__(self, harvest: Harvest, only: str | None) -> None:
        self._harvest = harvest
        self._only = only
        self._requests = otlp_json.Requests(harvest)

    def add(self, document: Document) -> None:
        """Take the document's spans, if it has any. Raises if it is not valid JSON."""
        likely_otlp = self._only in (None, "otlp-json") and b'"resourceSpans"' in bytes(
            memoryview(document)[:40]
        )
        if likely_otlp and self._requests.add_regular(document):
            self._harvest.recognised = True
        else:
            self._open(document, 0)

    def _open(self, document: Document, depth: int, any_key: bool = False) -> None:
        outline = _outline(document)
        if depth > _DEEPEST_ENVELOPE:
            return
        if isinstance(outline, list):
            start = _outline(outline[0]) if outline else None
            if isinstance(start, dict) and _format_of(start) == "zipkin" and self._accepts("zipkin"):
                zipkin.read(outline, self._harvest)
                return
            for item in outline:
                self._open(item, depth + 1)
        elif isinstance(outline, dict):
            if name := _format_of(outline):
                self._read(name, document)
                return
            self._harvest.recognised |= not _OTHER_SIGNALS.isdisjoint(outline)
            self._note_shortfall(outline)
            for key, value in outline.items():
                if any_key or key in _ENVELOPES:
                    self._open(value, depth + 1, any_key=key == "data")  # GraphQL lets a query name its reply

    def _accepts(self, name: str) -> bool:
        self._harvest.recognised |= self._only in (None, name)
        return self._only in (None, name)

    def _note_shortfall(self, reply: dict[str, Raw]) -> None:
        if "trace" in reply and bytes(reply.get("status", b"")).upper() == b'"PARTIAL"':
            self._harvest.warnings.add("Tempo's size limit cut a trace: its missing spans can look like gaps")
        if "data" in reply and "errors" in reply and decode(reply["errors"]):
            self._harvest.warnings.add("the backend reported errors with this reply, so it may be incomplete")

    def _read(self, name: str, document: Document) -> None:
        if not self._accepts(name):
            return
        try:
            match name:
                case "otlp-json":
                    self._requests.add(document)
                case "console":
                    console.read(document, self._harvest)
                case "jaeger":
                    jaeger.read(document, self._harvest)
                case "skywalking":
                    skywalking.read(document, self._harvest)
                case "zipkin":
                    zipkin.read([document], self._harvest)
        except BAD_JSON as error:
            self._harvest.skip(reason_of(error))

    def flush(self) -> None:
        self._requests.flush()
        self._harvest.flush()
