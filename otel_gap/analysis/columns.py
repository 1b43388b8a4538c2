"""Arrow columns as NumPy arrays, and back."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from otel_gap.analysis.arrays import Bools, Floats, Ints, pick

_NUMBER = r"^-?\d{1,15}(\.\d+)?([eE]-\d{1,2})?$"


def whole(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables).unify_dictionaries().combine_chunks()


def as_text(table: pa.Table) -> pa.Table:
    """With plain text in place of each dictionary."""
    fields = [f.with_type(pa.string()) if pa.types.is_dictionary(f.type) else f for f in table.schema]
    return table.cast(pa.schema(fields))


def to_numpy(column: pa.ChunkedArray | pa.Array, null: Any = None) -> NDArray[Any]:
    array = whole(column)
    if null is not None and array.null_count:
        array = array.fill_null(null)
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return values


def nullable(values: Floats) -> pa.Array:
    return pa.array(values, mask=np.isnan(values))


def take(column: pa.ChunkedArray | pa.Array, rows: Ints) -> pa.Array:
    """The column's values in those rows; null where the row is -1."""
    return whole(column).take(pa.array(rows, mask=rows < 0))


def detail(details: pa.Array, key: str) -> pa.Array:
    """One attribute out of the span table's `details`."""
    if details.null_count == len(details):
        return pa.nulls(len(details), pa.string())
    return pc.map_lookup(details, key, "last")


def numbers(texts: pa.Array) -> Floats:
    """NaN for any text that is no number."""
    valid = pc.if_else(pc.match_substring_regex(texts, _NUMBER), texts, None)
    return to_numpy(valid.cast(pa.float64()), np.nan)


@dataclass(frozen=True)
class Labels:
    """A column of few distinct texts, so that work on text is done once for each."""

    codes: Ints  # into `values`; -1 is null
    values: list[str]

    @classmethod
    def of(cls, column: pa.ChunkedArray | pa.Array) -> Self:
        array = whole(column)
        if array.null_count == len(array):
            return cls(np.full(len(array), -1, dtype=np.int32), [])
        encoded = array.dictionary_encode()
        return cls(to_numpy(encoded.indices, -1), encoded.dictionary.to_pylist()).mapped(lambda text: text)

    def __getitem__(self, row: int | np.integer[Any]) -> str | None:
        code = int(self.codes[row])
        return self.values[code] if code >= 0 else None

    def mapped(self, change: Callable[[str], str]) -> Self:
        """The changed texts, each once and in alphabetical order, so that ties break alike in any input."""
        changed = [None if value is None else change(value) for value in self.values]
        values = sorted({value for value in changed if value is not None})
        if values == self.values:
            return self
        code_of: dict[str | None, int] = {value: code for code, value in enumerate(values)}
        recode = np.array([*(code_of.get(value, -1) for value in changed), -1], dtype=np.int32)
        return type(self)(recode[self.codes], values)

    def at(self, rows: Ints) -> Self:
        return type(self)(pick(self.codes, rows, -1), self.values)

    def where(self, test: Callable[[str], object]) -> Bools:
        passed = np.array([*(bool(test(value)) for value in self.values), False])
        return passed.take(self.codes) if passed.any() else np.zeros(len(self.codes), np.bool_)

    def to_list(self) -> list[str | None]:
        texts: list[str | None] = np.array([*self.values, None], dtype=object)[self.codes].tolist()
        return texts

    def to_arrow(self) -> pa.Array:
        """Dictionary-encoded, with no text that is not used."""
        used = np.zeros(len(self.values) + 1, dtype=bool)
        used[self.codes] = True
        indices = pa.array((np.cumsum(used, dtype=np.int32) - 1)[self.codes], mask=self.codes < 0)
        texts = [self.values[code] for code in np.flatnonzero(used[:-1]).tolist()]
        return pa.DictionaryArray.from_arrays(indices, pa.array(texts, pa.string()))
