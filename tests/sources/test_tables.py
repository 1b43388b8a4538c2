import io
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

import otel_gap
from otel_gap.errors import InputError
from otel_gap.sources import limits
from otel_gap.sources.formats import parquet
from otel_gap.span_table import SCHEMA
from tests.sources import exports as x
from tests.sources.exports import spans_of
from tests.support import INCIDENTS, otel_gap_cli

STOCK = INCIDENTS / "stock-4s.otlp.jsonl"
PLAIN = b"trace_id,span_id,parent_id,name,start,duration\n007,1e5,,a,1750000000000,250\n"


def test_an_ambiguous_unit_is_never_guessed_and_ids_stay_text(saved):
    with pytest.raises(InputError, match=r"unit of duration .* --time-unit"):
        spans_of(saved(PLAIN))
    (span,), _ = spans_of(saved(PLAIN), time_unit="us")
    assert (span["trace_id"], span["span_id"], span["parent_id"]) == ("007", "1e5", None)
    assert (span["start_ns"], span["end_ns"] - span["start_ns"]) == (1_750_000_000 * 10**9, 250_000)


def test_times_that_a_spreadsheet_rounded_are_refused(saved):
    with pytest.raises(InputError, match="spreadsheet has rounded"):
        spans_of(saved(PLAIN.replace(b"1750000000000", b"1.75001E+12")), time_unit="ms")


def test_other_columns_are_mapped_and_a_pod_gives_its_service(saved):
    table = saved(b"t;s;p;PodName;begin_ms;took (ms)\nx;y;root;ts-food-f5756978c-6sb8t;1750000000000;1,5\n")
    columns = {
        "trace_id": "t",
        "span_id": "s",
        "parent_id": "p",
        "start": "begin_ms",
        "duration": "took (ms)",
    }
    (span,), _ = spans_of(table, columns=columns)
    assert (span["service"], span["instance"], span["parent_id"]) == (
        "ts-food",
        "ts-food-f5756978c-6sb8t",
        None,
    )
    assert span["end_ns"] - span["start_ns"] == 1_500_000


def test_a_dataframe_and_its_parquet_read_as_the_csv_does(saved):
    frame = pd.read_csv(
        io.BytesIO(x.clickhouse()), dtype={"SpanId": str, "ParentSpanId": str}, parse_dates=[0]
    )
    assert spans_of(frame) == spans_of(saved(frame.to_parquet(), "p")) == spans_of(saved(x.clickhouse()))


def test_an_analysis_own_spans_can_be_analysed_again():
    first = otel_gap.analyze(STOCK)
    pd.testing.assert_frame_equal(otel_gap.analyze(first.spans).gaps, first.gaps, check_categorical=False)


def test_convert_keeps_every_column_of_standard_input(tmp_path, saved):
    links = [{"traceId": x.TRACE, "spanId": "a"}]
    request = x.dumps(x.otlp([x.STEPS[1]._replace(tags={"otel_gap.cause": "gc"})], links=links))
    done = otel_gap_cli("convert", "-", STOCK, "-o", tmp_path / "out", input=request.decode())
    assert done.stdout.startswith("wrote 8 spans"), done.stderr
    assert spans_of(tmp_path / "out") == spans_of(saved(request), STOCK)


def test_convert_destroys_neither_an_input_nor_its_earlier_output(tmp_path, saved):
    earlier = saved(x.lines())
    assert otel_gap_cli("convert", tmp_path, "-o", earlier).returncode == 2
    assert otel_gap_cli("convert", STOCK, "-", "-o", earlier, input="junk").returncode == 2
    assert (list(tmp_path.iterdir()), earlier.read_bytes()) == ([earlier], x.lines())


def test_convert_names_an_output_that_cannot_be_made(tmp_path):
    done = otel_gap_cli("convert", STOCK, "-o", tmp_path / ("x" * 300))
    assert (done.returncode, "name too long" in done.stderr) == (2, True)


def test_version_1_opens_and_a_newer_one_says_to_upgrade(tmp_path):
    stored = Path(__file__).parent / "data" / "span-table-v1.parquet"
    later = dict.fromkeys(SCHEMA.names[20:])
    assert spans_of(stored) == ([span | later for span in spans_of(STOCK)[0]], [])
    pq.write_table(
        pq.read_table(stored).replace_schema_metadata({parquet.VERSION_KEY: "3"}), tmp_path / "new"
    )
    with pytest.raises(InputError, match="upgrade otel-gap"):
        spans_of(tmp_path / "new")


def test_a_csv_with_padded_cells_and_old_line_ends_reads_as_the_clean_one(saved):
    clean = spans_of(saved(x.clickhouse()))
    assert spans_of(saved(x.clickhouse().replace(b"shop", b"shop\0\0"))) == clean
    assert spans_of(saved(b"\r".join(x.clickhouse().splitlines()))) == clean


def test_the_rows_that_a_stray_quote_swallows_are_counted(saved):
    row = b"t,%d,,%s,1750000000000,250\n"
    rows = [row % (number, b'"open' if number == 3 else b"a") for number in range(1, 7)]
    spans, (warning,) = spans_of(saved(PLAIN + b"".join(rows)), time_unit="ms")
    assert len(spans) == 3
    assert "skipped 4 bad records (row 5: a stray quote" in warning


def test_a_csv_row_past_the_limit_is_refused_and_a_long_one_is_read(saved):
    (span,), _ = spans_of(saved(PLAIN.replace(b",a,", b"," + b"a" * 300_000 + b",")), time_unit="ms")
    assert len(span["name"]) == 300_000
    with pytest.raises(InputError, match="longer than the limit"):
        spans_of(saved(PLAIN + b"a" * (limits.CSV_ROW_BYTES + 1)), time_unit="ms")


def test_parquet_is_read_from_standard_input():
    stored = (Path(__file__).parent / "data" / "span-table-v1.parquet").read_bytes()
    done = otel_gap_cli("analyze", "-", input=stored, text=False)
    assert done.stdout.startswith(b"4.00 s hidden"), done.stderr


def test_an_attribute_that_json_cannot_spell_does_not_cost_the_table(saved):
    odd = x.STEPS[1]._replace(tags={"messaging.system": {(1, 2): 3}})
    assert len(spans_of(saved(x.clickhouse([odd])))[0]) == 1


def test_a_version_1_file_keeps_its_links_and_the_agents_attributes():
    """The first release wrote it."""
    stored = Path(__file__).parent / "data" / "span-table-v1-with-links.parquet"
    spans, warnings = spans_of(stored)
    assert (pq.read_schema(stored).metadata[parquet.VERSION_KEY], warnings) == (b"1", [])
    assert [(span["span_id"], span["name"]) for span in spans] == [(step.id, step.name) for step in x.STEPS]
    assert (spans[1]["broker"], spans[1]["details"], spans[1]["thread_id"]) == (
        "b1",
        [("otel_gap.cause", "gc")],
        None,
    )
    assert spans[1]["links"] == [{"trace_id": x.TRACE, "span_id": "00000000000000b7"}]
    assert list(otel_gap.analyze(stored).gaps.span) == ["POST /café", "GET"]
