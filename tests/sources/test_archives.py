import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from otel_gap.errors import InputError
from otel_gap.sources import limits
from tests.sources import exports as x
from tests.sources.exports import STEPS, dumps, spans_of
from tests.support import otel_gap_cli

LARGE = x.lines(STEPS[3:]) + b" " * 2 * limits.MIB
MEMBERS = {
    "run/a.json": dumps(x.jaeger(STEPS[:1])),
    "run/b.jsonl.gz": gzip.compress(x.lines(STEPS[1:2])),
    "run/large.jsonl": LARGE,
    "../c.csv": x.clickhouse(STEPS[2:3]),
    "__MACOSX/run/._a.json": b"\0\5\26\7",
    "run/.DS_Store": b"\0\0\0\1",
}


def zipped(members, method=zipfile.ZIP_DEFLATED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, "elsewhere.json"
        archive.addfile(link)
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


PACKERS = {
    "zip": zipped,
    "zip in gzip": lambda members: gzip.compress(zipped(members)),
    "tar": tarred,
    "tar.gz": lambda members: gzip.compress(tarred(members)),
    "tar.bz2": lambda members: bz2.compress(tarred(members)),
    "tar.xz": lambda members: lzma.compress(tarred(members), preset=0),
    "tar.zst": lambda members: x.zstd(tarred(members)),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_an_archive_is_read_as_a_folder_and_nothing_is_unpacked(packer, saved, tmp_path):
    archive = saved(PACKERS[packer](MEMBERS | {"README": b"hello"}))
    spans, (warning,) = spans_of(archive)
    assert sorted(span["span_id"] for span in spans) == sorted(step.id for step in STEPS)
    assert warning.startswith(f"{archive}/README: passed over")
    assert list(tmp_path.iterdir()) == [archive]


def test_a_zip_is_read_from_standard_input():
    done = otel_gap_cli("analyze", "-", input=zipped(MEMBERS), text=False)
    assert (b"kafka-wait" in done.stdout, done.stderr) == (True, b"")


@pytest.mark.parametrize("packer", ["tar", "tar.gz"])
def test_a_torn_tar_gives_its_whole_members_and_a_warning(packer, saved):
    content = PACKERS[packer]({"a": x.lines(STEPS[:2]), "b": x.lines(STEPS[2:]) * 3000})
    spans, warnings = spans_of(saved(content[: len(content) // 2]))
    assert [span["span_id"] for span in spans[:2]] == [step.id for step in STEPS[:2]]
    assert any("cut off" in warning for warning in warnings)


def test_a_damaged_member_of_a_zip_costs_only_itself(saved):
    content = zipped({"a": x.lines(STEPS[:1]), "b": x.lines(STEPS[3:])}, zipfile.ZIP_STORED)
    spans, (warning,) = spans_of(saved(content.replace(b"/stock", b"/stick")))
    assert (len(spans), "export/b: passed over: it is cut off or damaged" in warning) == (1, True)


@pytest.mark.parametrize(
    ("members", "reason"),
    [
        ({}, "no file in it"),
        ({"[Content_Types].xml": b"", "xl/workbook.xml": b""}, "save it as CSV"),
        ({"inner.zip": zipped({"a": x.lines()})}, "an archive in an archive"),
    ],
)
def test_an_archive_without_spans_says_why(members, reason, saved):
    with pytest.raises(InputError, match=reason):
        spans_of(saved(zipped(members)))


@pytest.mark.parametrize("packer", ["zip", "tar.gz"])
@pytest.mark.parametrize("pack_member", [bytes, gzip.compress])
def test_the_limit_on_expansion_is_for_all_members_together(packer, pack_member, saved, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 2 * limits.MIB)
    member = pack_member(dumps(x.otlp()) + b" " * 900_000)
    assert len(spans_of(saved(PACKERS[packer]({"a": member})))[0]) == 4
    with pytest.raises(InputError, match="expands past the limit"):
        spans_of(saved(PACKERS[packer]({str(number): member for number in range(30)})))


@pytest.mark.parametrize("packer", ["zip", "tar"])
def test_too_many_members_are_refused(packer, saved, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 3)
    with pytest.raises(InputError, match="more than the limit of 3 members"):
        spans_of(saved(PACKERS[packer](MEMBERS)))
