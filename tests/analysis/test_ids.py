import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from otel_gap.analysis.ids import first_rows

USUAL = [digit * 16 for digit in "019af"] + ["8000000000000000", "000000000000000a"]
ODD = ["A" * 16, "g" * 16, "a" * 15, "a" * 17, "é" * 8, ""]


@given(st.data(), st.sampled_from([USUAL, USUAL, USUAL + ODD]), st.booleans())
def test_ids_are_found_as_a_list_finds_them(data, choices, unique):
    ids = data.draw(st.lists(st.sampled_from(choices), unique=unique))
    wanted = data.draw(st.lists(st.sampled_from([*choices, None])))
    sliced = (pa.array(["before", *each], pa.string())[1:] for each in (ids, wanted))
    assert [rows.tolist() for rows in first_rows(*sliced)] == [
        [ids.index(each) if each in ids else -1 for each in side] for side in (ids, wanted)
    ]
