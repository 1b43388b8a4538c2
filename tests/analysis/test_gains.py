import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from otel_gap.analysis.endpoints import _Replaced


@given(st.lists(st.tuples(st.integers(0, 9), st.none() | st.integers(0, 9)), min_size=1))
def test_exchanging_some_sorted_values_agrees_with_sorting_again(pairs):
    exchanged = np.array([pair for pair in pairs if pair[1] is not None], float).reshape(-1, 2)
    replaced = _Replaced(np.sort([float(old) for old, _ in pairs]), *exchanged.T)
    assert [replaced[place] for place in range(len(replaced))] == sorted(
        old if new is None else new for old, new in pairs
    )
