"""The attributes of a batch of spans as a column for each key, and the span table's columns made of those."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from otel_gap import conventions
from otel_gap.sources import arrays, attributes
from otel_gap.sources.arrays import Codes, Mask
from otel_gap.sources.attributes import ORIGIN_KEYS, SPAN_KEYS, Attributes
from otel_gap.sources.labels import TextColumn
from otel_gap.span_table import Kind

_URL_HOST = re.compile(r"\w{1,20}://(?:[^/?#]*@)?(\[[^\]/]*\]|[^/:?#]*)")
# A captured header is a list, which formats that have only text write in brackets.
_FIRST_ITEM = re.compile(r"""[\[(]\s*["']?([^"',\])]*)""")


class AttributeColumns:
    """The kept attributes of a batch of spans, by key."""

    def __init__(self, size: int, by_key: dict[str, TextColumn]) -> None:
        self.size = size
        self.by_key = by_key

    @classmethod
    def of_maps(cls, maps: Sequence[Attributes]) -> "AttributeColumns":
        """With a row for each map."""
        keys: set[object] = set().union(*maps)
        kept = [key for key in keys if isinstance(key, str) and attributes.is_kept(key)]
        return cls(len(maps), {key: TextColumn.of([each.get(key) for each in maps]) for key in kept})

    @classmethod
    def of_pairs(
        cls, size: int, rows: NDArray[Any], codes: Codes, pairs: Mapping[int, tuple[str, Any]]
    ) -> "AttributeColumns":
        """Row `rows[i]` has the key and value `pairs[codes[i]]`, or one that is not kept."""
        by_key: defaultdict[str, dict[int, Any]] = defaultdict(dict)
        for code, (key, value) in pairs.items():
            by_key[key][code] = value
        key_of_code, choice_of_code = np.full((2, codes.max(initial=0) + 1), len(by_key), np.int32)
        for number, values in enumerate(by_key.values()):
            key_of_code[list(values)], choice_of_code[list(values)] = number, np.arange(1, len(values) + 1)
        key_of_pair, columns = key_of_code[codes], {}
        for number, (key, values) in enumerate(by_key.items()):
            found = (key_of_pair == number).nonzero()[0]
            choice_of_row = np.zeros(size, np.int32)
            choice_of_row[rows[found]] = choice_of_code[codes[found]]
            columns[key] = TextColumn.of([None, *values.values()]).take(choice_of_row)
        return cls(size, columns)

    def take(self, rows: NDArray[Any]) -> "AttributeColumns":
        return AttributeColumns(len(rows), {key: labels.take(rows) for key, labels in self.by_key.items()})

    def first(self, *keys: str) -> TextColumn:
        """In each row, the first of these attributes that has a value."""
        found = TextColumn.repeated(None, self.size)
        for key in filter(self.by_key.__contains__, keys):
            found = found.otherwise(self.by_key[key])
        return found

    def set_default(self, key: str, labels: TextColumn) -> None:
        self.by_key[key] = self.first(key).otherwise(labels)

    def errors_in_tags(self) -> Mask:
        """As `attributes.error_in_tags`."""
        errors: Mask = self.first(attributes.STATUS_TAG).each(attributes.is_error)
        if tag := self.by_key.get(attributes.ERROR_TAG):
            errors |= tag.each(lambda text: text is not None and text.lower() != "false")
        return errors

    def origin_columns(self) -> dict[str, TextColumn]:
        """As `attributes.origin_of`, where these are the attributes of resources."""
        columns = {name: self.first(*keys) for name, keys in ORIGIN_KEYS.items()}
        columns["language"] = columns["language"].map(str.lower)
        return columns | {"scope": self.first(*attributes.SCOPE_TAGS)}

    def span_columns(self, kinds: NDArray[np.int8]) -> dict[str, Any]:
        columns = {name: self.first(*keys) for name, keys in SPAN_KEYS.items()}
        is_messaging = self.first(conventions.KAFKA_BROKER).present()
        for name in ("messaging_system", "messaging_operation", "destination", "partition"):
            is_messaging |= columns[name].present()
        peer = columns["peer_address"]
        urls = self.first(*attributes.URL_KEYS).where((kinds == Kind.CLIENT) & ~peer.present())
        return columns | {
            "messaging_system": columns["messaging_system"].map(str.lower),
            "broker": columns["broker"].where(is_messaging),
            "peer_system": columns["peer_system"].map(str.lower),
            "peer_address": peer.otherwise(urls.used().map(_host)).where(kinds != Kind.SERVER),
            "queue_header": columns["queue_header"].map(_first_item),
        }

    def has_agents_keys(self) -> Mask:
        found = np.zeros(self.size, np.bool_)
        for key, labels in self.by_key.items():
            if key.startswith(conventions.ATTRIBUTE_PREFIX):
                found |= labels.each(lambda text: text is not None)
        return found

    def details(self, scopes: TextColumn) -> pa.Array:
        """The agent's attributes, of spans in its scope and spans that have any of its own."""
        wanted = scopes.each(lambda scope: scope == conventions.SCOPE) | self.has_agents_keys()
        rows = wanted.nonzero()[0]
        details: dict[int, dict[str, str]] = {row: {} for row in rows.tolist()}
        for key in sorted(self.by_key) if details else ():
            if key.startswith(attributes.DETAIL_PREFIXES) or key == conventions.ERROR_TYPE:
                for found, text in zip(details.values(), self.by_key[key].take(rows).tolist(), strict=True):
                    if text is not None:
                        found[key] = text
        return arrays.details(self.size, details)


def _host(url: str) -> str | None:
    return match[1] if (match := _URL_HOST.match(url)) else None


def _first_item(text: str) -> str:
    return match[1] if (match := _FIRST_ITEM.match(text)) else text
