import gzip
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import otel_gap
from otel_gap.errors import InputError
from otel_gap.sources import ReadLog, ReadOptions, limits, read
from tests.sources import exports as x
from tests.sources.exports import STEPS, dumps, spans_of
from tests.sources.test_formats import FORMS


@pytest.mark.parametrize("glue", [b"\n", b""])
def test_a_line_torn_anywhere_costs_only_itself(glue, saved):
    line = x.lines(STEPS[:1])
    for cut in range(1, len(line) - 1, 7):
        spans, (warning,) = spans_of(saved(x.lines(STEPS[1:2]) + line[:cut] + glue + x.lines(STEPS[2:])))
        assert len(spans) == 3, cut
        assert "skipped 1 bad record (line 2" in warning


@pytest.mark.parametrize(
    ("content", "place"),
    [
        (dumps(x.otlp()).replace(b'"1750000000002000000"', b'"soon"'), "line 1: span 2"),
        (x.framed(x.protobuf([step]) for step in STEPS)[:-5], "last message is cut off"),
        (x.protobuf()[:-5], "message 4"),
        (x.clickhouse()[:-40], "row 5"),
        (x.console()[:-30], f"line {x.console(STEPS[:3]).count(10) + 2}:"),
        (gzip.compress(x.lines(STEPS[:3])) + gzip.compress(x.lines())[:12], "cut off"),
    ],
    ids=["span", "frame", "protobuf", "csv", "console", "gzip"],
)
def test_a_bad_record_is_reported_and_the_rest_is_read(content, place, saved):
    spans, (warning,) = spans_of(saved(content))
    assert len(spans) == 3
    assert place in warning


def test_warnings_stay_short(saved):
    _, (warning,) = spans_of(saved(x.lines() + b'{"resourceSpans": [{"a\n' * 500))
    assert "500 bad records" in warning
    assert len(warning) < 600


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "it is empty"),
        (b"hello\n", "known format"),
        (b'{"resourceMetrics": []}', "holds no span"),
        (b"PK\x03\x04\0\0", "not a whole zip archive"),
        (b"PAR1\0\0", "not a whole Parquet"),
        (b'{"resourceSpans":' + b"[" * 100_000, "nested deeper"),
        (b"a,b,c,d\n1,2,3,4\n", "--column trace_id="),
    ],
    ids=range(7),
)
def test_a_source_without_spans_is_named_with_the_reason(content, reason, saved):
    with pytest.raises(InputError, match=f"export: .*{reason}"):
        spans_of(saved(content))


def test_input_past_a_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", limits.MIB)
    monkeypatch.setattr(limits, "RECORD_BYTES", 2 * limits.MIB)
    with pytest.raises(InputError, match="expands past the limit"):
        spans_of(saved(gzip.compress(b" " * 9 * limits.MIB)))
    with pytest.raises(InputError, match="larger than the limit"):
        spans_of(saved(b'{"a":"' + b"x" * 9 * limits.MIB))


def test_a_stray_file_is_a_warning_in_a_folder_and_an_error_by_name(saved, tmp_path):
    trace, notes = saved(x.lines()), saved(b"hello", "notes.txt")
    spans, (warning,) = spans_of(tmp_path, f"{tmp_path}/exp*")
    assert len(spans) == 4
    assert "notes.txt: passed over" in warning
    with pytest.raises(InputError, match=r"notes\.txt"):
        spans_of(trace, notes)


def test_the_named_format_overrides_the_content(saved):
    with pytest.raises(InputError, match="format zipkin"):
        spans_of(saved(x.lines()), input_format="zipkin")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(sorted(FORMS)), st.integers(0, 3000), st.integers(0, 40), st.binary(max_size=3))
def test_damage_gives_valid_spans_or_an_input_error(saved, form, at, lost, junk):
    content = FORMS[form]()
    at %= len(content)
    try:
        spans, _ = spans_of(saved(content[:at] + junk + content[at + lost :]))
    except InputError as error:
        assert "export" in str(error)
    else:
        assert 0 < len(spans) <= len(STEPS)


@pytest.mark.parametrize("indent", [None, 1])
def test_a_large_file_keeps_every_span_and_its_line_numbers(indent, saved):
    request = dumps(x.otlp(STEPS * 500), indent=indent) + b"\n"
    log, line = ReadLog(), 12 * request.count(b"\n") + 1
    assert sum(map(len, read([saved(request * 12 + b"{torn")], ReadOptions(), log))) == 24_000
    assert f"line {line}:" in log.warnings[0]


def test_a_jaeger_span_whose_process_is_not_listed_is_kept_with_a_warning(saved):
    reply = x.jaeger()
    reply["data"][0]["spans"][0]["processID"] = "absent"
    spans, (warning,) = spans_of(saved(dumps(reply)))
    assert (len(spans), spans[0]["service"]) == (4, "unknown_service")
    assert "process that their trace does not list" in warning


@pytest.mark.parametrize("digits", [3, 6])
def test_times_in_too_coarse_a_unit_get_a_warning(digits, saved):
    coarse = re.sub(rb'(UnixNano": ?"\d+)\d{%d}"' % digits, rb'\1"', x.lines())
    (warning,) = otel_gap.analyze(saved(coarse)).warnings
    assert warning.startswith("4 span(s) begin in 1970")


def test_standard_input_that_is_closed_is_an_input_error(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(InputError, match="standard input: it is not open"):
        spans_of("-")


@pytest.mark.parametrize("duration", [10**17, -(10**17), 9 * 10**15])
def test_a_zipkin_part_with_no_timestamp_and_an_absurd_duration_is_skipped(duration, saved):
    records = x.zipkin()
    part = {"traceId": x.TRACE, "id": records[0]["id"], "duration": duration}
    del records[0]["duration"]
    spans, (warning,) = spans_of(saved(dumps([*records, part])))
    assert len(spans) == 4
    assert "skipped 1 bad record" in warning
