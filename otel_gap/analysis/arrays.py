"""The array operations that stand in for loops over spans. A row number of -1 means none."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]

NS_PER_MS = 1_000_000


def pick(values: NDArray[Any], rows: Ints, otherwise: Any) -> NDArray[Any]:
    """`values[rows]`, with `otherwise` where the row is -1."""
    if not len(values):
        return np.full(len(rows), otherwise)
    return np.where(rows >= 0, values.take(rows), otherwise)


def flagged(size: int, rows: Ints) -> Bools:
    flags = np.zeros(size, dtype=bool)
    flags[rows] = True
    return flags


def run_starts(*sorted_keys: NDArray[Any]) -> Bools:
    """True where any of the keys differs from the row before."""
    starts = np.zeros(len(sorted_keys[0]), dtype=bool)
    starts[:1] = True
    for key in sorted_keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_ends(*sorted_keys: NDArray[Any]) -> Bools:
    return np.roll(run_starts(*sorted_keys), -1)


def _packed(keys: Sequence[NDArray[Any]]) -> tuple[Ints, int]:
    """One number that sorts as the leading keys do, and how many of the keys fit into it."""
    packed: Ints = np.zeros(len(keys[0]), dtype=np.int64)
    size = 1
    for count, key in enumerate(keys):
        if key.dtype.kind not in "ib" or not len(key):
            return packed, count
        low = int(key.min())
        width = int(key.max()) - low + 1
        if (size := size * width) >= 2**63:
            return packed, count
        packed = packed * width + (key.astype(np.int64, copy=False) - low)
    return packed, len(keys)


def sort_by(*keys: NDArray[Any]) -> Ints:
    """The stable order that sorts by the first key, then the second, and so on.

    Sorting one packed number, and then only its ties, is several times as quick as sorting key by key.
    """
    packed, count = _packed(keys)
    if not count:
        return np.lexsort(keys[::-1])
    order = np.argsort(packed)
    packed = packed[order]
    tied = np.flatnonzero(~(run_starts(packed) & run_ends(packed)))
    rows = order[tied]
    order[tied] = rows[np.lexsort([rows, *(key[rows] for key in keys[: count - 1 : -1]), packed[tied]])]
    return order


def best_of_each(group: Ints, *merits: NDArray[Any]) -> Ints:
    """For each group, in order, the row that is highest by the first merit, then the second..."""
    order = sort_by(group, *merits)
    return order[run_ends(group[order])]


def leader_so_far(sorted_group: Ints, value: Ints) -> Ints:
    """For each row, the row of its group, up to itself, with the highest value. The later wins a tie."""
    packed, count = _packed([sorted_group, value])
    if count == 2:
        leads = packed == np.maximum.accumulate(packed)
        return np.maximum.accumulate(np.where(leads, np.arange(len(leads)), 0))
    order = sort_by(sorted_group, value)
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    return order[np.maximum.accumulate(rank)]


def group_rows(*codes: Ints) -> tuple[Ints, Ints]:
    """Each row's group number, by equal codes (-1 or more), and one row of each group."""
    key: Ints = np.zeros(len(codes[0]), dtype=np.int64)
    group: Ints
    size = 1
    for code in codes:
        width = int(code.max(initial=-1)) + 2
        if size * width >= 2**62:
            distinct, key = np.unique(key, return_inverse=True)
            size = len(distinct)
        if width > 1:
            key *= width
            key += code
            key += 1
            size *= width
    if size <= max(4 * len(key), 1 << 16):  # counting beats sorting
        used = flagged(size, key)
        group, count = (np.cumsum(used, dtype=np.int32) - 1).take(key), int(used.sum())
    else:
        distinct, group = np.unique(key, return_inverse=True)
        count = len(distinct)
    member = np.empty(count, dtype=np.int64)
    member[group] = np.arange(len(key))
    return group, member


def members(group: Ints, count: int) -> list[Ints]:
    """The rows of each group."""
    ends = np.cumsum(np.bincount(group, minlength=count)).tolist()
    order = np.argsort(group.astype(np.min_scalar_type(count)), kind="stable")  # linear for narrow types
    return [order[first:stop] for first, stop in pairwise([0, *ends])]


def sum_by(group: Ints, values: Ints, count: int) -> Ints:
    totals = np.zeros(count, dtype=np.int64)
    np.add.at(totals, group, values)
    return totals


def count_before(key: Ints, time: Ints, at_key: Ints, at_time: Ints, *, inclusive: bool) -> Ints:
    """`searchsorted` for (key, time) pairs: how many of them come before each (at_key, at_time)."""
    if not len(key) or not len(at_key):
        return np.zeros(len(at_key), dtype=np.int64)
    is_query = np.arange(len(key) + len(at_key)) >= len(key)
    order = sort_by(
        np.concatenate([key, at_key]), np.concatenate([time, at_time]), is_query if inclusive else ~is_query
    )
    counts = np.empty_like(order)
    counts[order] = np.cumsum(~is_query[order])
    return counts[len(key) :]


def expand_ranges(first: Ints, stop: Ints, limit: Ints | int) -> tuple[Ints, Ints]:
    """(i, j) for each j in range(first[i], stop[i]), but at most `limit` for one i."""
    sizes = np.clip(stop - first, 0, limit)
    source = np.repeat(np.arange(len(first)), sizes)
    return source, first[source] + np.arange(len(source)) - (np.cumsum(sizes) - sizes)[source]


def union_length(group: Ints, start: Ints, end: Ints, count: int) -> Ints:
    """The time that each group's intervals cover, with overlaps counted once."""
    order = sort_by(group, start)
    group, start, end = group[order], start[order], end[order]
    covered_until = np.where(run_starts(group), start, np.roll(end[leader_so_far(group, end)], 1))
    return sum_by(group, np.maximum(end - np.maximum(start, covered_until), 0), count)


def fold_upward(parent: Ints, values: Ints, combine: Callable[[Ints, Ints], Ints]) -> Ints:
    """Each row's value combined with those of all its ancestors.

    Every round doubles the distance seen, so a chain 100,000 deep takes 17. In a cycle it stops
    once it has gone all the way round.
    """
    values, above = values.copy(), parent.copy()
    rows = np.flatnonzero(above >= 0)
    for _ in range(len(parent).bit_length() + 1):
        if not len(rows):
            break
        ancestors = above[rows]
        values[rows] = combine(values[rows], values[ancestors])
        above[rows] = further = above[ancestors]
        rows = rows[further >= 0]
    return values


def with_ancestors(parent: Ints, rows: Ints) -> Bools:
    """These rows and all that lie above them."""
    found = np.zeros(len(parent), dtype=bool)
    while len(rows):
        found[rows] = True
        rows = parent[rows]
        rows = np.unique(rows[(rows >= 0) & ~found[rows]])
    return found


def depths(parent: Ints) -> Ints:
    return fold_upward(parent, (parent >= 0).astype(np.int32), np.add)


def top_ancestor(parent: Ints) -> Ints:
    """Each row's root or, where there is none, some row of the cycle that it leads into."""
    top = np.where(parent >= 0, parent, np.arange(len(parent)))
    for _ in range(len(parent).bit_length() + 1):
        higher = top[top]
        if np.array_equal(higher, top):
            break
        top = higher
    return top
