"""The decoder, against the JDK's own, and on files as people really have them."""

import gzip
import json
import subprocess
import zipfile
from collections import Counter, defaultdict
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import otel_gap
from otel_gap.errors import InputError
from otel_gap.sources.recordings.chunks import read_chunks
from otel_gap.sources.recordings.values import read_string, read_varint, read_varints, signed
from otel_gap.sources.streams import Stream
from tests.recordings import jvm
from tests.servers.jdks import jdk
from tests.support import otel_gap_cli

SPANS, RECORDING = jvm.stored(17)


def causes(*sources):
    analysis = otel_gap.analyze(sources)
    return dict(zip(analysis.gaps.span, analysis.gaps.cause, strict=True)), " ".join(analysis.warnings)


def is_same(chunk, ours, theirs, depth=0):
    ours = chunk.resolve(ours)
    if isinstance(ours, dict) and not isinstance(theirs, dict) and len(ours) == 1:
        ours = chunk.resolve(*ours.values())  # a type that only wraps a text
    if isinstance(theirs, dict):
        return depth > 4 or all(is_same(chunk, ours[key], theirs[key], depth + 1) for key in theirs)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(
            map(is_same, [chunk] * len(ours), ours, theirs, [depth] * len(ours))
        )
    if isinstance(ours, float):
        return theirs is None or ours == pytest.approx(theirs, rel=1e-5)
    if isinstance(ours, int) and isinstance(theirs, str):  # a time, a duration or a character
        return True
    if isinstance(ours, int) and theirs is not None:
        return any((ours - theirs) % 2**bits == 0 for bits in (64, 32 if ours < 0 else 64))
    return ours == theirs


def assert_same_as_jfr(path):
    command = [
        jdk(25) / "jfr",
        *(f"-J{each}" for each in jvm.QUICK),
        "print",
        "--json",
        "--stack-depth",
        "64",
    ]
    printed = subprocess.run([*command, path], check=True, capture_output=True).stdout
    expected = defaultdict(list)
    for event in json.loads(printed)["recording"]["events"]:
        expected[event["type"]].append(event["values"])
    (chunk,) = read_chunks(Stream(iter([path.read_bytes()]), pytest.fail), pytest.fail)
    assert {"jdk.ThreadPark", "jdk.JavaMonitorEnter", "jdk.SocketRead", "jdk.GCPhasePause"} <= set(expected)
    for name, events in expected.items():
        records, columns = list(chunk.records(name)), chunk.columns(name)
        start, end = (chunk.to_ns(columns["startTime"] + more) for more in (0, columns.get("duration", 0)))
        assert len(records) == len(events), name
        assert columns["startTime"].tolist() == [record["startTime"] for record in records]
        by_time = defaultdict(list)
        for row, ns in enumerate(start.tolist()):
            by_time[ns // 10**6].append(row)
        for event in events:
            ns = datetime.fromisoformat(event["startTime"]).timestamp() * 1e9
            near = (
                row for ms in (-1, 0, 1) for row in by_time[ns // 10**6 + ms] if abs(start[row] - ns) < 3000
            )
            row = next((row for row in near if is_same(chunk, records[row], event)), None)
            assert row is not None, (name, event)
            by_time[start[row] // 10**6].remove(row)
            if name in ("jdk.ThreadPark", "jdk.GCPhasePause"):
                assert end[row] - start[row] == pytest.approx(float(event["duration"][2:-1]) * 1e9, abs=3)


@pytest.mark.slow
@pytest.mark.parametrize("release", jvm.RELEASES)
def test_every_field_of_a_stored_recording_is_what_jfr_prints(release, tmp_path):
    (path := tmp_path / "shop.jfr").write_bytes(jvm.stored_bytes(release))
    assert_same_as_jfr(path)


@pytest.mark.slow
def test_every_field_of_a_default_recording_is_what_jfr_prints(default_run):
    assert_same_as_jfr(default_run[1])


def varint(value):
    groups = [value >> 7 * place & 0x7F for place in range(8)] + [value >> 56]
    used = max(place for place, group in enumerate(groups) if group or not place)
    return bytes([*(group | 0x80 for group in groups[:used]), groups[used]])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(strategies.lists(strategies.integers(0, 2**64 - 1) | strategies.sampled_from([2**56, 2**64 - 1])))
def test_numbers_are_read_alike_one_by_one_and_all_at_once(values):
    data, bounds = b"".join(map(varint, values)), np.cumsum([0, *(len(varint(each)) for each in values)])
    at = bounds[:-1].copy()
    assert [read_varint(data, place)[0] for place in at.tolist()] == values
    assert read_varints(np.frombuffer(data, np.uint8), at).tolist() == list(map(signed, values))
    assert at.tolist() == bounds[1:].tolist()


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"\0", None),
        (b"\1", ""),
        (b"\3\2\xc3\xa9", "é"),
        (b"\5\1\xe9", "é"),
        (b"\4\2" + varint(0xD83D) + varint(0xDD12), "\U0001f512"),
    ],
)
def test_each_encoding_of_a_string(data, text):
    assert read_string(data + b"rest", 0) == (text, len(data))


def test_a_recording_is_known_by_its_content_wherever_it_lies(tmp_path):
    expected = causes(SPANS, RECORDING)
    (tmp_path / "all").mkdir()
    (tmp_path / "all" / "2026_03_01").write_bytes(jvm.stored_bytes(17))
    (tmp_path / "all" / "again.jfr").write_bytes(gzip.compress(jvm.stored_bytes(17)))
    with zipfile.ZipFile(tmp_path / "incident.zip", "w") as archive:
        archive.write(SPANS, "spans.csv")
        archive.writestr("shop.jfr", jvm.stored_bytes(17))
    assert expected[0]["monitor"] == "lock"
    assert causes(tmp_path / "all", SPANS) == causes(tmp_path / "incident.zip") == expected
    piped = otel_gap_cli("show", SPANS, "-", "--trace", "monitor", input=jvm.stored_bytes(17), text=False)
    assert "last held by" in piped.stdout.decode()


def test_one_file_may_hold_the_chunks_of_several_jvms(tmp_path):
    (path := tmp_path / "all.jfr").write_bytes(b"".join(map(jvm.stored_bytes, jvm.RELEASES)))
    for release in (11, 25):
        assert causes(jvm.stored(release)[0], path)[0] == causes(*jvm.stored(release))[0]


def test_a_cut_off_recording_gives_what_it_holds_and_nothing_else(tmp_path):
    whole, data, named = causes(SPANS, RECORDING)[0], jvm.stored_bytes(17), Counter()
    for size in (5, 68, len(data) // 2, *range(len(data) - 12_000, len(data), 1500), len(data) - 1):
        (path := tmp_path / "cut.jfr").write_bytes(data[:size])
        analysis = otel_gap.analyze([SPANS, path])
        assert "cut.jfr: " in analysis.warnings[0] and "cut off" in analysis.warnings[0]
        for gap in analysis.gaps.itertuples():
            assert gap.cause in (whole[gap.span], "unknown")
            assert gap.span != "gc" or gap.gc_ms != 0
            named[size] += gap.cause != "unknown"
    assert named[5] == 0 and named[len(data) - 1] >= 8


def test_whole_chunks_before_a_cut_are_all_read(tmp_path):
    (path := tmp_path / "cut.jfr").write_bytes(jvm.stored_bytes(17) + jvm.stored_bytes(21)[:5000])
    found, warnings = causes(SPANS, path)
    assert found == causes(SPANS, RECORDING)[0] and "cut off" in warnings


def test_the_format_of_oracles_jdk_8_is_named(tmp_path):
    (path := tmp_path / "old.jfr").write_bytes(b"FLR\0\0\0\0\x09" + bytes(200))
    with pytest.raises(InputError, match=r"old\.jfr: .* format 0\.9; .* JDK 11"):
        otel_gap.analyze([SPANS, path])


def test_a_recording_alone_asks_for_the_traces():
    with pytest.raises(InputError, match="it is a flight recording: give the service's traces"):
        otel_gap.analyze(RECORDING)


def test_convert_refuses_a_recording_but_its_output_joins_with_one(tmp_path):
    refused = otel_gap_cli("convert", SPANS, RECORDING, "-o", tmp_path / "spans.parquet")
    assert refused.returncode == 2 and "it is a flight recording" in refused.stderr
    assert otel_gap_cli("convert", SPANS, "-o", tmp_path / "spans.parquet").returncode == 0
    assert causes(tmp_path / "spans.parquet", RECORDING) == causes(SPANS, RECORDING)
