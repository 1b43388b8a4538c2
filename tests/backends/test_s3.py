"""`s3://` sources, against a real S3 server."""

import gzip
import io
import json
import os
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyarrow import fs

from otel_gap.errors import InputError
from otel_gap.sources.backends import s3
from tests.backends.support import gaps_of, trace_ids
from tests.servers.seaweedfs import ACCESS_KEY, SECRET_KEY, client_variables, seaweedfs
from tests.sources import exports as x
from tests.sources.exports import TRACE, dumps, spans_of
from tests.support import ROOT, otel_gap_cli

pytestmark = pytest.mark.slow
DAY = "exports/otel/year=2025/month=06/day=15"
LATER = "ab" * 16


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("traces.json", data)
    return buffer.getvalue()


# As the Collector's S3 exporter lays them out. One trace is spread over three objects.
OBJECTS = {
    f"{DAY}/hour=15/minute=06/traces_101.json": dumps(x.otlp(x.STEPS[:2])),
    f"{DAY}/hour=15/minute=06/traces_102.json.gz": gzip.compress(dumps(x.otlp(x.STEPS[2:3]))),
    f"{DAY}/hour=15/minute=07/traces_103.binpb": x.protobuf(x.STEPS[3:]),
    f"{DAY}/hour=15/minute=07/metrics_104.binpb": b"\x0a\x05\x12\x03\x12\x01\xff",
    f"{DAY}/hour=15/minute=07/logs_105.json": b'{"resourceLogs": []}',
    f"{DAY}/hour=16/minute=00/traces_106.json": dumps(x.otlp(trace=LATER)),
    "exports/mixed/a b+c%é[1].json": dumps(x.otlp()),
    "exports/apps/shop-logs_2025-06-15.json": x.console(),
    "exports/mixed/notes.txt": b"nothing here",
    "exports/mixed/.hidden.json": dumps(x.otlp(trace=LATER)),
    "exports/tables/spans.parquet": (ROOT / "tests/sources/data/span-table-v1.parquet").read_bytes(),
    "exports/packed/traces.zip": zipped(dumps(x.otlp())),
    **{f"exports/many/{n:03}.json": dumps(x.otlp(trace=f"{n + 1:032x}")) for n in range(40)},
}


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("s3")) as endpoint, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in client_variables(endpoint).items():
            patch.setenv(name, value)
        options = {"endpoint_override": endpoint, "region": "us-east-1", "allow_bucket_creation": True}
        store = fs.S3FileSystem(access_key=ACCESS_KEY, secret_key=SECRET_KEY, **options)
        store.create_dir("exports")

        def upload(key):
            with store.open_output_stream(key, compression=None) as file:
                file.write(OBJECTS[key])

        with ThreadPoolExecutor(16) as threads:
            list(threads.map(upload, OBJECTS))
        yield store


def test_the_command_analyses_what_the_collector_wrote():
    result = otel_gap_cli("analyze", f"s3://{DAY}/hour=15", "--format", "json")
    assert (result.returncode, result.stderr) == (0, "")
    assert [(g["span"], g["cause"], g["duration_ms"]) for g in json.loads(result.stdout)["gaps"]] == x.GAPS


@pytest.mark.parametrize(
    ("path", "traces", "count"),
    [
        ("exports/otel", {TRACE, LATER}, 8),
        ("exports/otel/", {TRACE, LATER}, 8),
        (f"{DAY}/hour=1", {TRACE, LATER}, 8),
        (f"{DAY}/hour=1[6-9]", {LATER}, 4),
        (f"{DAY}/hour=*/minute=06/", {TRACE}, 3),
        ("exports/otel/**/*.json", {TRACE, LATER}, 6),
        ("exports/otel/**", {TRACE, LATER}, 8),
        ("exports/mixed/a b+c%é[1].json", {TRACE}, 4),
        ("exports/mixed/*.json", {TRACE}, 4),
        ("exports/apps", {TRACE}, 4),
    ],
)
def test_a_key_a_prefix_or_a_glob_chooses_the_objects(path, traces, count):
    spans, warnings = spans_of(f"s3://{path}")
    assert (trace_ids(spans), len(spans), warnings) == (traces, count, [])


def test_a_whole_bucket_is_read_and_what_holds_no_traces_is_named():
    spans, (warning,) = spans_of("s3://exports")
    assert len(trace_ids(spans)) >= 42
    assert warning.startswith("s3://exports/mixed/notes.txt: passed over")


@pytest.mark.parametrize("fetched_bytes", [0, 10**6], ids=["streamed", "fetched ahead"])
def test_an_object_reads_as_its_file_does(monkeypatch, fetched_bytes):
    monkeypatch.setattr(s3, "_MAX_FETCHED_BYTES", fetched_bytes)
    assert spans_of("s3://exports/tables/") == spans_of(ROOT / "tests/sources/data/span-table-v1.parquet")
    assert gaps_of(f"s3://{DAY}/hour=15/") == gaps_of("s3://exports/packed") == x.GAPS


def test_an_object_that_expires_after_the_listing_is_a_warning(store, monkeypatch):
    listed = s3.Objects._list

    def list_and_expire(listing):
        found = listed(listing)
        store.delete_file("exports/expiring/1.json")
        return found

    for name in ("1.json", "2.json"):
        store.copy_file("exports/many/000.json", f"exports/expiring/{name}")
    monkeypatch.setattr(s3.Objects, "_list", list_and_expire)
    spans, warnings = spans_of("s3://exports/expiring")
    assert (len(spans), warnings) == (4, ["s3://exports/expiring/1.json: passed over: it is no longer there"])


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("s3://exports/absent", "no object is there"),
        ("s3://absent", "no such bucket"),
        ("s3://absent/traces/", "no such bucket"),
        ("s3://", "write s3://BUCKET/PREFIX"),
        ("s3://exports//otel", "s3://exports//otel: "),
        ("s3://exports/mixed/notes.txt", "no span in a known format"),
        ("s3://me:hunter/2@exports/otel", "^an s3:// URL takes no credentials"),
    ],
)
def test_a_wrong_url_is_named(url, message):
    with pytest.raises(InputError, match=message):
        spans_of(url)


def test_wrong_credentials_are_named_and_not_shown():
    result = otel_gap_cli(
        "analyze", "s3://exports/otel", env=os.environ | {"AWS_SECRET_ACCESS_KEY": "swordfish"}
    )
    assert (result.returncode, "access is denied" in result.stderr) == (2, True), result.stderr
    assert "swordfish" not in result.stderr


def test_an_endpoint_that_does_not_listen_is_named(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        with pytest.raises(InputError, match="cannot reach it: check AWS_ENDPOINT_URL"):
            spans_of("s3://exports/otel")
