"""A column of text with few distinct values, on which work is done once for each value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from otel_gap.sources import arrays, attributes
from otel_gap.sources.arrays import Codes, Mask


@dataclass(frozen=True)
class TextColumn:
    """Row `i` has the text `choices[codes[i]]`, or none. A choice may be unused, or be there twice."""

    choices: list[str | None]
    codes: Codes

    @classmethod
    def of(cls, values: Sequence[Any]) -> "TextColumn":
        try:
            distinct, codes = arrays.factorize(values)
        except TypeError:  # a list or a map
            distinct, codes = arrays.factorize([_text(value) for value in values])
        return cls([_text(value) for value in distinct], codes)

    @classmethod
    def repeated(cls, text: str | None, size: int) -> "TextColumn":
        return cls([text], np.zeros(size, np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def each(self, convert: Callable[[str | None], Any], dtype: DTypeLike = np.bool_) -> NDArray[Any]:
        """What the function makes of each row."""
        if len(self.choices) == 1:
            return np.full(len(self), convert(self.choices[0]), dtype)
        return np.fromiter(map(convert, self.choices), dtype, len(self.choices)).take(self.codes)

    def present(self) -> Mask:
        """Which rows have a text that is not empty."""
        return self.each(bool)

    def map(self, convert: Callable[[str], str | None]) -> "TextColumn":
        return TextColumn([convert(text) or None if text else None for text in self.choices], self.codes)

    def take(self, rows: NDArray[Any]) -> "TextColumn":
        return TextColumn(self.choices, self.codes.take(rows))

    def where(self, keep: Mask, other: "TextColumn | None" = None) -> "TextColumn":
        """These labels in the rows to keep, and the other's, or none, in the rest."""
        if other is None and not any(self.choices):
            return self
        other = TextColumn.repeated(None, len(self)) if other is None else other
        if keep.all() or not keep.any():
            return self if keep.all() else other
        return TextColumn(
            self.choices + other.choices, np.where(keep, self.codes, other.codes + len(self.choices))
        )

    def otherwise(self, other: "TextColumn") -> "TextColumn":
        if not any(self.choices):
            return other
        return self.where(self.present(), other) if any(other.choices) else self

    def used(self) -> "TextColumn":
        """The same labels, without the choices that no row has."""
        is_used = np.zeros(len(self.choices), np.bool_)
        is_used[self.codes] = True
        if is_used.all():
            return self
        choices = [self.choices[code] for code in is_used.nonzero()[0].tolist()]
        return TextColumn(choices, (is_used.cumsum(dtype=np.int32) - 1).take(self.codes))

    def tolist(self) -> list[str | None]:
        return list(map(self.choices.__getitem__, self.codes.tolist()))

    def array(self, kind: pa.DataType) -> pa.Array:
        """As a column of labels, text or whole numbers, in which an empty text is null."""
        if not any(self.choices):
            return arrays.nulls(kind, len(self))
        if kind == pa.int64():
            values = self.each(lambda text: -1 if (n := attributes.integer(text)) is None else n, np.int64)
            return arrays.numbers(values, values >= 0)
        used = self.used()
        labels = arrays.labels([text or None for text in used.choices], used.codes)
        return labels if labels.type == kind else labels.cast(kind)


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else attributes.text_of(value)
