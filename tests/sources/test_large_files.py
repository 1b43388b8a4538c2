"""The paths that only a large file takes: worker processes, and blocks that each decoder reads itself."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pytest

from otel_gap import processes
from otel_gap.sources import ReadLog, ReadOptions, read, workers
from tests.sources import exports
from tests.support import ROOT


def table_and_warnings(path):
    progress = []
    log = ReadLog(on_progress=lambda done, total: progress.append(done / total))
    table = pa.Table.from_batches(list(read([str(path)], ReadOptions(), log)))
    assert progress == sorted(progress) and progress[-1] == 1
    columns = [table[name].cast(pa.string()) for name in ("span_id", "name", "destination")]
    return pa.table(columns, names=list("abc")), [each.split(": ", 1)[1] for each in log.warnings]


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
    monkeypatch.setattr(workers._Worker, "has_room", lambda worker: worker._ready.result())
    assert table_and_warnings(export) == (expected, warnings)


@pytest.mark.parametrize("padding", range(8))
@pytest.mark.parametrize("key", ["messaging.destination.name", "message_bus.destination"])
def test_an_attribute_is_found_wherever_it_lies(tmp_path, key, padding):
    request = exports.otlp(exports.STEPS[:1])
    (span,) = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    span["attributes"] = exports.pairs({"a": "x" * padding, key: "orders"})
    (tmp_path / "export").write_text(json.dumps(request))
    assert table_and_warnings(tmp_path / "export")[0]["c"].to_pylist() == ["orders"]
