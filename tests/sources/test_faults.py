"""Faults of the disk while an export is read, and records that are only partly bad."""

import json
import os
import tempfile

import pandas as pd
import pytest

import otel_gap
from otel_gap import processes
from otel_gap.errors import InputError
from otel_gap.sources import ReadLog, ReadOptions, extents, read, spool
from tests.sources import exports as x
from tests.sources.exports import STEPS, TRACE, spans_of


def test_spans_that_cannot_be_spilled_name_the_folder_and_the_cure(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(InputError, match=r"cannot keep the spans in .*absent: .*set TMPDIR"):
        otel_gap.analyze(saved(x.lines()))


def test_a_file_that_is_rotated_while_it_is_read_is_refused(saved, monkeypatch):
    monkeypatch.setattr(processes, "WORTHWHILE_BYTES", 1)
    monkeypatch.setattr(processes, "cores", lambda: 1)
    monkeypatch.setattr(extents, "CHUNK_BYTES", 1000)
    path, successor = saved(x.lines() * 1000), saved(x.lines(), "successor")
    log = ReadLog(on_progress=lambda *_: successor.exists() and os.replace(successor, path))
    with pytest.raises(InputError, match="replaced while it was being read"):
        list(read([path], ReadOptions(), log))


def test_a_folder_with_a_broken_link_and_many_strays_is_read_with_few_warnings(saved, tmp_path):
    saved(x.lines())
    (tmp_path / "latest").symlink_to(tmp_path / "rotated-away")
    for number in range(25):
        saved(b"no span here\n", f"{number}.log")
    spans, warnings = spans_of(tmp_path)
    assert (len(spans), len(warnings), warnings[-1]) == (len(STEPS), 21, "5 more warnings about the input")


def test_console_output_is_read_behind_any_prefix_of_one_width(saved):
    lines = x.console().splitlines(keepends=True)
    assert spans_of(saved(b"".join(b"shop-7d4f web " + line for line in lines))) == spans_of(
        saved(x.console())
    )


def test_a_console_span_keeps_its_links(saved):
    span = json.JSONDecoder().raw_decode(text := x.console().decode(), text.index('{\n    "name"'))[0]
    span["links"] = [{"context": {"trace_id": f"0x{TRACE}", "span_id": "0x" + "ab" * 8}, "attributes": {}}]
    (found,), _ = spans_of(saved(json.dumps(span, indent=4).encode()))
    assert found["links"] == [{"trace_id": TRACE, "span_id": "ab" * 8}]


def test_zipkin_records_that_each_have_half_of_the_times_make_one_span(saved):
    whole = x.zipkin()[0]
    halves = [
        {key: value for key, value in whole.items() if key != lost} for lost in ("timestamp", "duration")
    ]
    assert spans_of(saved(x.dumps(halves))) == spans_of(saved(x.dumps([whole])))


@pytest.mark.parametrize(
    ("ids", "expected"),
    [([b"\xab" * 8, b"\xcd" * 8], ["ab" * 8, "cd" * 8]), ([1.0, 2.0], ["1", "2"]), ([1, "b"], ["1", "b"])],
    ids=["bytes", "floats", "mixed"],
)
def test_a_dataframe_has_ids_of_any_type(ids, expected):
    rows = {"span_id": ids, "parent_id": [None, ids[0]], "start_time": "2026-01-01", "duration_ms": 5}
    frame = pd.DataFrame(rows, index=pd.Index([TRACE] * 2, name="trace_id"))
    spans, _ = spans_of(frame)
    assert [(span["span_id"], span["parent_id"]) for span in spans] == list(
        zip(expected, [None, expected[0]], strict=True)
    )
