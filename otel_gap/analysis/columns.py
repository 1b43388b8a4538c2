"""Arrow columns as NumPy arrays, and back."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from otel_gap.analysis.arrays import Bools, Floats, Ints, flagged, group_rows, pick

KEY_SEPARATOR = "\x1f"
_MIN_TEXTS_FOR_ARROW = 200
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


class Labels:
    """A column of repeated texts, so that work on text is done once for each.

    `where` and `mapped` call Python for each text. Span names can all differ, so they take `matching`.
    """

    def __init__(self, codes: Ints, texts: Sequence[str] | pa.Array) -> None:
        self.codes = codes  # into `texts`; -1 is null
        self.texts: pa.Array = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.string())

    @classmethod
    def of(cls, column: pa.ChunkedArray | pa.Array) -> Self:
        array = whole(column)
        if array.null_count == len(array):
            return cls(np.full(len(array), -1, dtype=np.int32), [])
        encoded = array.dictionary_encode()
        return cls.tidied(to_numpy(encoded.indices, -1), encoded.dictionary.cast(pa.string()))

    @classmethod
    def tidied(cls, codes: Ints, texts: pa.Array) -> Self:
        """With each text once and in alphabetical order, so that ties break alike in any input."""
        order = to_numpy(pc.sort_indices(texts))[: len(texts) - texts.null_count].astype(np.int64)
        ascending = texts.take(order)
        is_new = np.ones(len(order), dtype=bool)
        is_new[1:] = to_numpy(pc.not_equal(ascending[1:], ascending[:-1]))
        recode = np.full(len(texts) + 1, -1, dtype=np.int32)
        recode[order] = np.cumsum(is_new) - 1
        return cls(recode.take(codes), ascending.filter(is_new))

    @cached_property
    def values(self) -> list[str]:
        return list(to_numpy(self.texts))

    def __getitem__(self, row: int | np.integer[Any]) -> str | None:
        code = int(self.codes[row])
        return self.values[code] if code >= 0 else None

    def mapped(self, change: Callable[[str], str]) -> Self:
        return self.tidied(self.codes, pa.array(list(map(change, self.values)), pa.string()))

    def at(self, rows: Ints) -> Self:
        return type(self)(pick(self.codes, rows, -1), self.texts)

    def only(self, wanted: Bools) -> Self:
        """Null in the other rows."""
        return type(self)(np.where(wanted, self.codes, -1), self.texts)

    def otherwise(self, other: "Labels") -> Self:
        """With the other's text where this has none."""
        codes = np.where((self.codes < 0) & (other.codes >= 0), other.codes + len(self.texts), self.codes)
        return self.tidied(codes, pa.concat_arrays([self.texts, other.texts]))

    def where(self, test: Callable[[str], object]) -> Bools:
        return self._spread(np.array([bool(test(value)) for value in self.values], dtype=bool))

    def is_in(self, *texts: str) -> Bools:
        return self._spread(to_numpy(pc.is_in(self.texts, pa.array(texts, pa.string()))))

    def matching(self, pattern: str, among: Bools | None = None) -> Bools:
        """Where a pattern that Python and RE2 read alike is found. Only the rows `among` are searched."""
        if among is None:
            if len(self.texts) < _MIN_TEXTS_FOR_ARROW:  # which compiles the pattern anew each time
                return self.where(re.compile(pattern.replace("$", r"\Z"), re.ASCII).search)
            return self._spread(to_numpy(pc.match_substring_regex(self.texts, pattern)))
        found = np.zeros(len(among), dtype=bool)
        if len(rows := np.flatnonzero(among)):
            found[rows] = self.at(rows).pruned().matching(pattern)
        return found

    def _spread(self, passed: Bools) -> Bools:
        return np.append(passed, False).take(self.codes) if passed.any() else np.zeros(len(self.codes), bool)

    def pruned(self) -> Self:
        """With no text that is not used."""
        used = flagged(len(self.texts) + 1, self.codes)
        recode = np.cumsum(used, dtype=np.int32) - 1
        recode[-1] = -1
        return type(self)(recode.take(self.codes), self.texts.filter(used[:-1]))

    def to_list(self) -> list[str | None]:
        texts: list[str | None] = np.array([*self.values, None], dtype=object)[self.codes].tolist()
        return texts

    def to_arrow(self) -> pa.Array:
        """Dictionary-encoded."""
        pruned = self.pruned()
        indices = pa.array(pruned.codes, mask=pruned.codes < 0)
        return pa.DictionaryArray.from_arrays(indices, pruned.texts, safe=False)


def joint_key(*parts: Labels, separator: str = KEY_SEPARATOR) -> Labels:
    """One text for each combination of the parts. It names a group alike in every partition."""
    group, member = group_rows(*(part.codes for part in parts))
    texts = [take(part.texts, part.codes[member]) for part in parts]
    options = pc.JoinOptions(null_handling="replace", null_replacement="\0")
    return Labels(group, pc.binary_join_element_wise(*texts, separator, options=options))


def groups_of(table: pa.Table, *columns: str) -> tuple[Ints, Ints]:
    """`group_rows` by these columns' texts."""
    return group_rows(*(Labels.of(table[name]).codes for name in columns))
