"""Mistakes on the command line, each of which must be refused by its name. All run in this process."""

import io
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import typer

import otel_gap
from otel_gap.cli.main import build_app
from otel_gap.cli.output import write_result
from otel_gap.errors import InputError
from tests.support import INCIDENTS

SPAN = {"trace_id": "a", "span_id": "b", "parent_id": "", "start_time": "2026-01-01", "duration_ms": 250}
SERVE = "serve --http-port 0 --grpc-port 0"


def run(line):
    arguments = shlex.split(line)
    typer.main.get_command(build_app(arguments)).main(arguments, standalone_mode=False)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(INCIDENTS / "stock-4s.otlp.jsonl", "traces.jsonl")
    Path("empty").mkdir()
    Path("folder.parquet").mkdir()
    Path("binary").write_bytes(bytes(range(256)) * 4)
    Path("two-lines").write_text("hunter2\nhunter3\n")
    Path("notes.txt").write_text("nothing of note\n")
    Path("not-a-program").write_bytes(b"\x7fELF")
    Path("not-a-program").chmod(0o755)
    with zipfile.ZipFile("lzma.zip", "w", zipfile.ZIP_LZMA) as archive:
        archive.write("traces.jsonl")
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
        ("analyze lzma.zip", "method is not deflate: unpack it first"),
        ("analyze http://me:hunter2@127.0.0.1:port/", "URL"),
        ("analyze traces.jsonl --profile shop=notes.txt", "it is no flight recording"),
        ("show traces.jsonl --service nobody", "no trace to show"),
        ("threads --pid 4194304", "there is no process 4194304"),
        ("alerts -o rules --service shop", "give a SOURCE"),
        ("alerts -o rules --serve-url receiver:4318", "--serve-url"),
        ("alerts -o rules --copy-label severity", "the alerts have that label already"),
        ("run -- ./not-a-program", "cannot run ./not-a-program"),
        (f"{SERVE} --keep 10ms", "must be at least 1s"),
        (f"{SERVE} --max-wait 1s --quiet-after 5s", "must be at least --quiet-after"),
        (f"{SERVE} --export-to jaeger:4318", "the address of an OTLP/HTTP receiver"),
        (f"{SERVE} --export-to http://127.0.0.1:port", "the address of an OTLP/HTTP receiver"),
        (f"{SERVE} --export-to http://127.0.0.1:1 --export-header a:hunter2é", "one line of ASCII"),
        (f"{SERVE} --export-to http://127.0.0.1:1 --export-header a=hunter2", "--export-header takes"),
        (f"{SERVE} --store postgresql://me:hunter2@127.0.0.1:port/gaps", "--store takes"),
        (f"{SERVE} --store redis://me:hunter2@127.0.0.1/0", "--store takes"),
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
    with pytest.raises(InputError) as caught:
        run(line)
    assert words in str(caught.value)
    assert "hunter" not in str(caught.value)


def test_export_headers_in_the_variable_are_refused_without_being_shown(monkeypatch):
    monkeypatch.setenv("OTEL_GAP_EXPORT_HEADERS", "a=b,hunter2")
    with pytest.raises(InputError, match=r"takes NAME=VALUE,NAME=VALUE$"):
        run(f"{SERVE} --export-to http://127.0.0.1:1")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("analyze traces.jsonl --trace-url http://jaeger/{trace_id}", "no effect on --format text"),
        ("analyze traces.jsonl --min-gap 9s --fail-over 5s", "cannot see gaps shorter than --min-gap 9s"),
        ("convert traces.jsonl --service shop -o spans.parquet", "files are converted whole"),
    ],
)
def test_an_option_that_can_have_no_effect_is_pointed_out(line, words, capsys):
    run(line)
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ([], {}, "no source was given"),
        (7, {}, "not a path"),
        ("traces.jsonl", {"input_format": "x"}, "unknown input"),
        ("traces.jsonl", {"profile": {"shop": 7}}, "takes the path of a flight recording"),
        (pd.DataFrame([SPAN | {"span_id": 2.0**60}]), {}, "rounded to floats: load them as text"),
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
