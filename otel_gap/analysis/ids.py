"""Looks span ids up. The usual 64-bit ones are sorted as numbers, which is far quicker than hashing text."""

from binascii import unhexlify

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.analysis.arrays import Ints, run_starts
from otel_gap.analysis.columns import to_numpy

_DIGITS = 16


def first_rows(ids: pa.Array, wanted: pa.Array) -> tuple[Ints, Ints]:
    """The first row of `ids` that equals each of them, and each wanted one; -1 where there is none."""
    numbers, sought = _as_numbers(ids), _as_numbers(wanted)
    if numbers is not None and sought is not None:
        order = np.argsort(numbers)
        ascending = numbers[order]
        if run_starts(ascending).all():
            is_new = run_starts(sought)  # siblings tend to come together
            distinct = sought[is_new]
            by_size = np.argsort(distinct)
            place = np.empty_like(by_size)
            place[by_size] = np.minimum(ascending.searchsorted(distinct[by_size]), len(order) - 1)
            found = np.where(ascending[place] == distinct, order[place], -1)
            rows = np.full(len(wanted), -1)
            rows[to_numpy(wanted.is_valid())] = found[is_new.cumsum() - 1]
            return np.arange(len(ids)), rows
    both = to_numpy(pc.index_in(pa.concat_arrays([ids, wanted]), ids), -1)
    return both[: len(ids)], both[len(ids) :]


def _as_numbers(ids: pa.Array) -> Ints | None:
    """Those that are not null, if there are any and each is 16 digits of lower-case hex."""
    if ids.null_count == len(ids):
        return None
    offsets = np.frombuffer(ids.buffers()[1], np.int32, len(ids) + 1, 4 * ids.offset)
    if (np.diff(offsets) != _DIGITS * to_numpy(ids.is_valid())).any():
        return None
    text = np.frombuffer(ids.buffers()[2], np.uint8)[offsets[0] : offsets[-1]]
    if not np.bitwise_and.reduce(text) & 0x20:  # the bit that only capitals lack
        return None
    try:
        return np.frombuffer(unhexlify(text.data), np.int64)
    except ValueError:
        return None
