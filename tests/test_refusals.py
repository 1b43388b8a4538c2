"""Mistakes on the command line, each of which must be refused by its name. All run in this process."""

import io
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import typer

import otel_gap
from otel_gap.cli.main import build_app
from otel_gap.cli.output import write_result
from otel_gap.errors import InputError
from tests.support import INCIDENTS

SERVE = "serve --http-port 0 --grpc-port 0"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(INCIDENTS / "stock-4s.otlp.jsonl", "traces.jsonl")
    Path("empty").mkdir()
    Path("folder.parquet").mkdir()
    Path("binary").write_bytes(bytes(range(256)) * 4)
    Path("two-lines").write_text("hunter2\nhunter3\n")
    Path("spans.csv").write_text("trace_id,span_id,name,start_time,duration_ms\na,b,GET,2026-01-01,250\n")
    with zipfile.ZipFile("book.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    with zipfile.ZipFile(locked := io.BytesIO(), "w") as archive:
        archive.writestr("traces.jsonl", "{}")
        archive.infolist()[0].flag_bits |= 1  # reaches the index, which is written at the end
    Path("locked.zip").write_bytes(locked.getvalue())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("analyze absent.jsonl", "absent.jsonl: no such file or folder"),
        ("analyze empty", "empty: no file is there"),
        ("analyze '*.gone'", "no file is there"),
        ("analyze binary", "a binary file in no known trace format"),
        ("analyze book.xlsx", "save it as CSV"),
        ("analyze locked.zip", "encrypted zip archive"),
        ("analyze spans.csv --column colour=name", "--column has no field 'colour'"),
        ("analyze spans.csv --column name=title", "no column 'title'"),
        ("analyze s3:///prefix", "names no bucket"),
        ("convert traces.jsonl -o folder.parquet", "not a regular file"),
        ("alerts -o rules --label team=", "--label team has no value"),
        ("alerts -o rules --offset-metric offsets", "--offset-metric needs --lag-metric"),
        ("demo -o binary/inside", "give -o another folder"),
        ("run -- ./no-such-program", "no such program"),
        (f"run -o empty -- {sys.executable} -c pass", "not a regular file"),
        (f"{SERVE} --tls-cert two-lines", "give both --tls-cert and --tls-key"),
        (f"{SERVE} --export-header a=hunter2", "--export-header is for --export-to"),
        (f"{SERVE} --cors-origin shop.example", "takes a scheme and a host"),
        (f"{SERVE} --token-file absent", "cannot read the token from absent: No such file"),
        (f"{SERVE} --token-file binary", "cannot read the token from binary: not UTF-8"),
        (f"{SERVE} --token-file two-lines", "must be one line of ASCII"),
    ],
    ids=lambda text: text.replace(sys.executable, "python")[-40:],
)
def test_a_mistake_is_refused_with_its_cause(line, words):
    arguments = shlex.split(line)
    with pytest.raises(InputError) as caught:
        typer.main.get_command(build_app(arguments)).main(arguments, standalone_mode=False)
    assert words in str(caught.value)
    assert "hunter" not in str(caught.value)


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ([], {}, "no source was given"),
        (7, {}, "not a path"),
        ("traces.jsonl", {"input_format": "x"}, "unknown input"),
    ],
)
def test_a_mistake_in_python_is_refused_with_its_cause(source, options, words):
    with pytest.raises(InputError, match=words):
        otel_gap.analyze(source, **options)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_an_error(monkeypatch):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        with pytest.raises(InputError, match="cannot write to standard output: No space left"):
            write_result("the report\n")
