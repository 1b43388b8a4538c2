import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from otel_gap.analysis.arrays import leader_so_far, sort_by

# Small numbers tie, and large ones do not fit into one packed key.
NUMBERS = st.integers(-2, 2) | st.sampled_from([-(2**62), 2**62])


@given(st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS), max_size=30))
def test_sorting_by_several_keys_is_stable(rows):
    keys = np.array(rows, dtype=np.int64).reshape(-1, 3).T
    assert sort_by(*keys).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@given(st.lists(st.tuples(st.integers(0, 2), NUMBERS), max_size=30))
def test_the_leader_is_the_latest_of_the_highest(rows):
    rows.sort(key=lambda row: row[0])
    expected = [max(range(row + 1), key=lambda each: (rows[each], each)) for row in range(len(rows))]
    assert leader_so_far(*np.array(rows, dtype=np.int64).reshape(-1, 2).T).tolist() == expected
