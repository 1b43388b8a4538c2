"""A short sample of what `python -m benchmarks.fuzz` does, and the faults that it has found."""

import tarfile

import pyarrow.parquet as pq
import pytest

from benchmarks.fuzz.targets import TARGETS
from benchmarks.fuzz.trials import Trials, outcome
from otel_gap.durations import parse_duration
from otel_gap.errors import InputError
from otel_gap.sources.vendor_fields import flattened
from tests.sources import exports as x
from tests.sources.vendor_exports import DATA


@pytest.mark.parametrize("parser", TARGETS)
def test_damaged_input_gives_spans_or_a_message(parser, saved):
    trials = Trials(parser, 0, saved(b""))
    for seed in TARGETS[parser].seeds():
        assert trials.outcome(seed)[0] > 0
    for _ in range(40):
        trials.run_one()
    assert trials.with_spans > 0


def test_an_attribute_with_no_key_costs_no_span(saved):
    text = x.lines().replace(b'"key": "messaging.destination.name"', b'"name": "messaging.destination.name"')
    spans, _ = x.spans_of(saved(text))
    assert len(spans) == len(x.STEPS)
    assert [(span["messaging_system"], span["destination"]) for span in spans if span["kind"] == 4] == [
        ("kafka", None)
    ]


def test_a_zipkin_tag_may_be_a_number_past_64_bits(saved):
    spans, warnings = x.spans_of(saved(x.dumps([span | {"tags": {"id": 10**30}} for span in x.zipkin()])))
    assert (len(spans), warnings) == (len(x.STEPS), [])


def test_a_node_text_of_nothing_but_escaped_quotes_is_passed_quickly(saved):
    text = (DATA / "node-console.log").read_bytes()
    cut = text[: text.index(b"  kind: 4")] + b"  kind: '" + b"\\'" * 500_000
    assert outcome(saved(cut))[0] == 6


def test_a_long_key_is_not_copied_for_each_of_its_members():
    assert flattened({"a": {"b": 1}, "k" * 10_000: {"c": 2}}) == {"a.b": 1}


def test_a_cell_of_thousands_of_digits_is_refused_at_once():
    with pytest.raises(InputError, match="not a duration"):
        parse_duration("9" * 200_000)


def test_a_tar_member_that_claims_exabytes_ends_with_the_file(saved):
    header = tarfile.TarInfo(".hidden")
    header.size = 2**62
    assert "cut off or damaged" in outcome(saved(header.tobuf(tarfile.GNU_FORMAT)))[1]


def test_damaged_text_in_a_stored_span_table_is_refused(saved):
    table = pq.read_table(DATA / "span-table-v1.parquet")
    pq.write_table(table, path := saved(b""), compression="none", write_statistics=False)
    name = table["name"][0].as_py().encode()
    assert (
        "not a whole Parquet file" in outcome(saved(path.read_bytes().replace(name, b"\xff" + name[1:])))[1]
    )


def test_a_small_file_of_json_rows_with_no_unit_gets_the_message(saved):
    row = {
        "trace_id": "a",
        "span_id": "b",
        "parent_id": "",
        "start": "2026-03-01T12:00:00.5Z",
        "duration": 250,
    }
    assert "export: the unit of duration (such as 250) is ambiguous" in outcome(saved(x.dumps([row])))[1]


@pytest.mark.parametrize("number", ["17982166171e+18", "1e99", "1e" + "9" * 30])
@pytest.mark.parametrize(
    "row",
    [
        "trace_id,span_id,parent_id,start,duration_ms\nt,s,,START,5\n",
        '{"trace_id": "t", "span_id": "s", "parent_id": "", "start": START, "duration_ms": 5}',
        '{"columns": ["trace_id", "span_id", "parent_id", "start", "duration_ms"], '
        '"data": [["t", "s", "", START, 5]]}',
    ],
    ids=["csv", "rows", "columns"],
)
def test_an_enormous_start_is_named(row, number, saved):
    spans, message = outcome(saved(row.replace("START", number).encode()))
    assert spans == 0 and ("unit of start" in message or "skipped 1 bad record" in message)
