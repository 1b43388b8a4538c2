"""One span as Jaeger stores it in Elasticsearch or OpenSearch."""

from typing import Any

from msgspec.json import decode, encode

from otel_gap.sources.formats import jaeger
from otel_gap.sources.spans import DecodedSpans, Document


def _list_tags(owner: dict[str, Any]) -> None:
    """Tags can also be stored as fields of `tag`, with `@` for each dot."""
    if isinstance(fields := owner.get("tag"), dict) and isinstance(tags := owner.get("tags") or [], list):
        owner["tags"] = tags + [{"key": key.replace("@", "."), "value": fields[key]} for key in fields]


def read(document: Document, decoded: DecodedSpans) -> None:
    span = decode(document, type=dict[str, Any])
    _list_tags(span)
    if isinstance(span.get("process"), dict):
        _list_tags(span["process"])
    jaeger.read(encode({"spans": [span]}), decoded)
