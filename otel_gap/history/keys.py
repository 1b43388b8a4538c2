"""A set of 64-bit keys that forgets its oldest, at eight bytes a key."""

from collections import deque

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Keys = NDArray[np.int64]
_GENERATIONS = 8
REMEMBERED_TRACES = 2_000_000  # for a look-up by id


class RecentKeys:
    """Remembers at least the last `capacity` keys."""

    def __init__(self, capacity: int) -> None:
        self._generation_size = max(1, capacity // _GENERATIONS)
        self._newest: Keys = np.empty(0, np.int64)
        self._older: deque[Keys] = deque(maxlen=_GENERATIONS)

    def add(self, keys: Keys) -> None:
        # The stable sort merges two sorted runs in one pass.
        self._newest = np.sort(np.concatenate([self._newest, np.sort(keys)]), kind="stable")
        if len(self._newest) >= self._generation_size:
            self._older.append(self._newest)
            self._newest = np.empty(0, np.int64)

    def has(self, keys: Keys) -> NDArray[np.bool_]:
        found = among(keys, self._newest)
        for generation in tuple(self._older):  # another thread may add
            found |= among(keys, generation)
        return found


def hashed(ids: pa.Array) -> Keys:
    """The same only within one process."""
    return np.fromiter(map(hash, ids.to_pylist()), np.int64, len(ids))


def among(keys: Keys, ordered: Keys) -> NDArray[np.bool_]:
    """Which of the keys are in a sorted array."""
    if not len(ordered):
        return np.zeros(len(keys), np.bool_)
    found: NDArray[np.bool_] = ordered.take(np.searchsorted(ordered, keys), mode="clip") == keys
    return found
