"""Each parser's sound inputs, which are the tests' own, and the mutations that suit them."""

import gzip
import io
import json
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.fuzz.dumps import recorded
from benchmarks.fuzz.mutations import BINARY, JSON, PROTOBUF, TEXT, change_json, overwrite_bytes
from otel_gap.sources.recordings.chunks import event_starts
from tests.recordings import jvm
from tests.sources import exports as x
from tests.sources import test_formats, test_logs, test_vendors
from tests.sources import test_saved_tables as saved
from tests.sources.vendor_exports import DATA, one_a_line

_VENDORS_ROWS = (saved.honeycomb_row, saved.signoz_row)


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    mutations: Sequence[Callable]
    beside: Sequence[Path] = ()  # the traces that a recording needs
    is_dump: bool = False


def _forms(*starts):
    """The tests' inputs whose names start so."""
    forms = [*test_formats.FORMS.items(), *test_vendors.FORMS.items()]
    return lambda: [test_vendors.content(make()) for name, make in forms if name.startswith(starts)]


def _prefixed():
    logs = [test_logs.log(name).splitlines(True)[:70] for name in ("node-console.log", "collector-debug.log")]
    return [b"".join(map(prefix, lines)) for prefix in test_logs.PREFIXES.values() for lines in logs]


def _tables():
    written = [saved.as_csv(list(map(row, x.STEPS))) for row in _VENDORS_ROWS]
    written += [saved.kibana_csv(), x.clickhouse().replace(b'""', b'\\"')]
    return [*_forms("csv")(), *written, *(path.read_bytes() for path in sorted(DATA.glob("*.csv")))]


def _cells():
    rows = [
        ("2026/12/25 16:36:57", "4,016.5"),
        ("25.12.2026 16:36:57,518", "4.016,5"),
        ("12/25/2026, 4:36 PM", "1.5 s"),
        ("Dec 25, 2026 @ 16:36:57.518", "00:00:04.0165"),
        ("Fri Dec 25 2026 17:36:57 GMT+0100 (CET)", "250"),
        ("1798216617.518", "1e3"),
    ]
    return [saved.table(row, row) for row in rows]


def _console():
    return [*_forms("console")(), x.console().replace(b"Infinity", b"1")]


def _json_rows():
    vendors = [one_a_line(map(row, x.STEPS)) for row in _VENDORS_ROWS]
    rows = list(map(saved.plain_row, x.STEPS))
    by_column = {name: [row[name] for row in rows] for name in rows[0]}
    by_place = {"columns": list(rows[0]), "data": saved.listed(rows)}
    return [one_a_line(_rows()), *map(x.dumps, ({"data": _rows()}, by_column, by_place)), *vendors]


def _rows():
    return [
        {
            "Timestamp": x.iso(step.times(1)[0]),
            "TraceId": x.TRACE,
            "SpanId": step.id,
            "ParentSpanId": step.parent,
            "SpanName": step.name,
            "SpanKind": x.KINDS[step.kind],
            "ServiceName": step.service,
            "Duration": (step.times(1)[1] - step.times(1)[0]) * 10**6,
            "StatusCode": "Unset",
            "SpanAttributes": {"thread.id": "7", **step.tags},
            "ResourceAttributes": {"host.name": "web-1"},
            "Links.TraceId": [x.TRACE],
            "Links.SpanId": [step.id],
        }
        for step in x.STEPS
    ]


def _parquet(table):
    pq.write_table(table, file := io.BytesIO(), compression="none")
    return file.getvalue()


def _change_column(random, data):
    """Gives one column other values, of whatever type. The file stays valid."""
    try:
        table = pq.read_table(io.BytesIO(data))
        place = random.randrange(table.num_columns)
        cells = json.loads(
            change_json(random, json.dumps(table[place].to_pylist()[:1], default=str).encode())
        )
        return _parquet(table.set_column(place, table.column_names[place], pa.array(cells * len(table))))
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError):
        return data


def _archives():
    members = {"a/otlp.jsonl.gz": gzip.compress(x.lines(), mtime=0), "é" * 60: x.clickhouse()}
    seeds = []
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, content in members.items():
                archive.writestr(zipfile.ZipInfo(name), content, method)
        seeds.append(file.getvalue())
    for dialect in (tarfile.PAX_FORMAT, tarfile.GNU_FORMAT):
        with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=dialect) as archive:
            for name, content in (members | {"inner.zip": seeds[1]}).items():
                (header := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(header, io.BytesIO(content))
        seeds.append(file.getvalue().rstrip(b"\0") + bytes(1536))
    return [*seeds, gzip.compress(seeds[-1], mtime=0)]


def _change_tar_header(random, data):
    """Changes a member's size or type, and mends the checksum that would stop the reader at once."""
    starts = [
        start for start in range(0, len(data) - 511, 512) if data[start + 257 : start + 262] == b"ustar"
    ]
    if not starts:
        return data
    start = random.choice(starts)
    header = bytearray(data[start : start + 512])
    if random.random() < 0.5:
        header[124:136] = random.choice((b"0" * 12, b"7" * 12, b"\xff" * 12, b"\x80" + random.randbytes(11)))
    else:
        header[156] = random.choice(b"012357gxKLS")
    header[148:156] = b" " * 8
    header[148:155] = b"%06o\0" % sum(header)
    return data[:start] + header + data[start + 512 :]


def _change_event(random, data):
    """Overwrites bytes in one of a recording's events. Most of the file is metadata, so chance would not."""
    starts = event_starts(data)[0].tolist()
    if len(starts) < 2:
        return data
    place = random.randrange(len(starts) - 1)
    if random.random() < 0.5:  # the constants are in a few long events
        place = random.choices(range(len(starts) - 1), [min(b - a, 5000) for a, b in pairwise(starts)])[0]
    start, end = starts[place] + 1, starts[place + 1]
    return data[:start] + overwrite_bytes(random, data[start:end]) + data[end:]


def _change_chunk_header(random, data):
    return overwrite_bytes(random, data[:68]) + data[68:] + random.choice((b"", data))


TARGETS = {
    "otlp-json": Target(_forms("otlp", "lines among", "snake case", "tempo"), JSON),
    "otlp-proto": Target(_forms("protobuf"), PROTOBUF),
    "otlp-framed": Target(_forms("framed"), BINARY),
    "compression": Target(_forms("gzip", "zstd", "utf-16", "bom"), BINARY),
    "archives": Target(_archives, (*BINARY, _change_tar_header, _change_tar_header)),
    "jaeger": Target(lambda: [x.dumps(x.jaeger()), x.dumps(x.jaeger(reference="FOLLOWS_FROM"))], JSON),
    "zipkin": Target(_forms("zipkin"), JSON),
    "skywalking": Target(_forms("skywalking"), JSON),
    "python-console": Target(_console, TEXT),
    "csv": Target(_tables, TEXT),
    "table-cells": Target(_cells, TEXT),
    "json-rows": Target(_json_rows, JSON),
    "parquet": Target(
        lambda: [_parquet(pa.Table.from_pylist(_rows())), (DATA / "span-table-v1.parquet").read_bytes()],
        (*BINARY, *[_change_column] * 7),
    ),
    "log-prefixes": Target(_prefixed, TEXT),
    "java-logging": Target(_forms("java-"), JSON),
    "node-console": Target(_forms("node-"), TEXT),
    "go-stdout": Target(_forms("go-"), JSON),
    "collector-debug": Target(_forms("collector-"), TEXT),
    "xray": Target(_forms("x-ray"), JSON),
    "elastic": Target(_forms("elastic"), JSON),
    "datadog": Target(_forms("datadog"), JSON),
    "sentry": Target(_forms("sentry"), JSON),
    "grafana": Target(_forms("grafana"), JSON),
    "jaeger-elasticsearch": Target(_forms("jaeger in"), JSON),
    "flight-recording": Target(
        lambda: list(map(jvm.stored_bytes, jvm.RELEASES)),
        (*BINARY, _change_chunk_header, *[_change_event] * 12),
        beside=[jvm.stored(release)[0] for release in jvm.RELEASES],
    ),
    "dump-hotspot": Target(recorded("cases/*.txt", "hangs/[iks]*.jstack.txt.gz"), TEXT, is_dump=True),
    "dump-jvm-text": Target(recorded("hangs/mixed-*.txt.gz"), TEXT, is_dump=True),
    "dump-jvm-json": Target(recorded("cases/*.json", "hangs/mixed-*.json.gz"), JSON, is_dump=True),
    "dump-javacore": Target(recorded("javacore.txt"), TEXT, is_dump=True),
    "dump-python": Target(recorded("py-spy*", "faulthandler.txt", "hangs/*.pystack.txt"), TEXT, is_dump=True),
}
