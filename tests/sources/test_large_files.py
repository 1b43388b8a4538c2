"""The paths that only a large file takes: worker processes, and blocks that each decoder reads itself."""

import gzip
import json
import os
import subprocess
import sys
from contextlib import closing

import pyarrow as pa
import pytest

from otel_gap import processes
from otel_gap.sources import ReadLog, ReadOptions, long_lists, read, workers
from tests.sources import exports
from tests.support import ROOT


def table_and_warnings(path):
    progress = []
    log = ReadLog(on_progress=lambda done, total: progress.append(done / total))
    table = pa.Table.from_batches(list(read([str(path)], ReadOptions(), log)))
    assert progress == sorted(progress) and progress[-1] == 1
    columns = [table[name].cast(pa.string()) for name in ("span_id", "name", "destination")]
    return pa.table(columns, names=list("abc")), [each.split(": ", 1)[1] for each in log.warnings]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["lines", "indented", "long log in between"])
def test_a_large_file_reads_as_its_compressed_copy_does(tmp_path, monkeypatch, layout):
    export = tmp_path / "export"
    subprocess.run([sys.executable, ROOT / "benchmarks" / "make_traces.py", "40000", export], check=True)
    lines = export.read_text().splitlines()
    if layout == "indented":
        lines = [json.dumps(json.loads(line), indent=1) for line in lines]
    lines[-3] = lines[-3][:2000]
    if layout == "long log in between":
        lines.insert(len(lines) // 2, "a line of a log\n" * 300_000)
    export.write_text("\n".join(lines))
    (tmp_path / "copy").write_bytes(gzip.compress(export.read_bytes(), 0))
    expected, warnings = table_and_warnings(tmp_path / "copy")
    assert len(expected) > 38_000 and "skipped" in warnings[0]

    monkeypatch.setattr(processes, "WORTHWHILE_BYTES", 1)
    assert table_and_warnings(export) == (expected, warnings)


@pytest.mark.parametrize("padding", range(8))
@pytest.mark.parametrize("key", ["messaging.destination.name", "message_bus.destination"])
def test_an_attribute_is_found_wherever_it_lies(tmp_path, key, padding):
    request = exports.otlp(exports.STEPS[:1])
    (span,) = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    span["attributes"] = exports.pairs({"a": "x" * padding, key: "orders"})
    (tmp_path / "export").write_text(json.dumps(request))
    assert table_and_warnings(tmp_path / "export")[0]["c"].to_pylist() == ["orders"]


def test_blocks_are_decoded_here_once_a_worker_has_died():
    parent = os.getpid()

    def decode(block):
        if os.getpid() != parent and block[0] == 3:
            os._exit(1)
        return block[0], os.getpid()

    with closing(workers.Pool()) as pool:
        pool.start()
        block = bytes(100_000)
        assert (pool.run(decode, block)[1] != parent) == (processes.cores() > 1)
        results = list(pool.map(decode, [bytes([number]) + block for number in range(20)]))
    assert [number for number, _ in results] == list(range(20))
    assert results[-1][1] == parent


def test_many_small_files_each_keep_their_name_and_their_warnings(tmp_path):
    for number in range(300):
        reply = exports.dumps(exports.jaeger()).replace(exports.TRACE.encode(), b"%032x" % (2**127 + number))
        (tmp_path / f"{number:03}.json").write_bytes(gzip.compress(reply) if number % 2 else reply)
    log = ReadLog()
    (batch,) = read([tmp_path], ReadOptions(), log)
    assert (len(batch), len(set(batch["trace_id"].to_pylist())), len(log.names), log.warnings) == (
        1200,
        300,
        300,
        [],
    )

    (tmp_path / "150.json").write_bytes(exports.dumps(exports.jaeger()).replace(b"4700000", b'"long"'))
    (tmp_path / "200.json").write_bytes(b'{"name": "shop"}')
    spans, (bad, foreign) = exports.spans_of(tmp_path)
    assert len(spans) == 1195
    assert "150.json: skipped 1 bad record (line 1" in bad and "200.json: passed over" in foreign


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "write",
    [exports.zipkin, exports.otlp, lambda steps: {"data": exports.jaeger(steps)["data"] * 9, "total": 0}],
)
def test_a_long_list_is_cut_with_every_item_and_line_kept(write, indent, monkeypatch):
    monkeypatch.setattr(long_lists, "MAX_REGULAR_BYTES", 100)
    monkeypatch.setattr(long_lists, "CHUNK_BYTES", 500)

    def items(text):
        found = json.loads(text)
        return found if isinstance(found, list) else next(iter(found.values()))

    whole = exports.dumps(write(exports.STEPS * 3), indent=indent) + b"\n"
    parts = list(long_lists.split([whole]))
    assert len(parts) > 2 and [item for part in parts for item in items(part)] == items(whole)
    assert b"".join(parts).count(b"\n") == whole.count(b"\n")
