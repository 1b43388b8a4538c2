"""Which process a recording is given to."""

import pytest

from otel_gap.errors import InputError
from tests.analysis.builders import server, trace
from tests.recordings.builders import analyzed, chunk, sleep


def process(service="shop", at=0, **columns):
    return trace(
        server("GET /", 0, 1000, service=service, thread_id=1, **{"language": "java"} | columns), at=at
    )


def recording(**about):
    return chunk(sleep(1, 999), **about)


def explained(processes, *chunks):
    result = analyzed(processes, *chunks)
    rows = [row for row in result.gaps.to_pylist() if row["recorded"]]
    return sorted(row["instance"] or row["service"] for row in rows), " ".join(result.warnings)


REPLICAS = [process(pid=1, host=name, instance=name) for name in ("web-1", "web-2")]


@pytest.mark.parametrize(
    ("processes", "chunks", "owners"),
    [
        ([process(pid=7), process("search", pid=8)], [recording(pid=7)], ["shop"]),
        ([process(pid=7), process("search")], [recording(pid=7)], ["shop"]),
        ([process(), process("search", language="python")], [recording()], ["shop"]),
        ([process(), process("search", language="go", pid=1)], [recording(pid=1)], ["shop"]),
        ([process(language=None)], [recording(pid=7)], ["shop"]),
        (REPLICAS, [recording(pid=1, host="WEB-2.example.com")], ["web-2"]),
        (REPLICAS, [("web-1", recording(pid=1))], ["web-1"]),
        (
            REPLICAS,
            [("shop", recording(pid=1, host=name)) for name in ("web-1", "web-2")],
            ["web-1", "web-2"],
        ),
        (
            [process(pid=1, instance="old", at=-90_000), process(pid=1, instance="new")],
            [recording(pid=1)],
            ["new"],
        ),
        (
            [process(name, pid=7, host="a") for name in ("one", "two")],
            [recording(pid=7, host="a")],
            ["one", "two"],
        ),
    ],
)
def test_a_recording_goes_to_the_process_that_it_fits(processes, chunks, owners):
    assert explained(processes, *chunks) == (owners, "")


@pytest.mark.parametrize("about", [{"pid": 8}, {"pid": 7, "host": "web-2"}])
def test_another_processs_recording_is_used_only_on_the_users_word(about):
    shop = [process(pid=7, host="web-1")]
    owners, warning = explained(shop, recording(**about))
    assert owners == [] and "not used" in warning and "--profile" in warning and "web-2" not in warning
    owners, warning = explained(shop, ("shop", recording(**about)))
    assert owners == ["shop"] and "as --profile says" in warning


def test_a_folder_of_replicas_gives_a_process_only_its_own():
    own, other = ("shop", chunk(pid=7, started=1)), ("shop", recording(pid=8, started=2))
    result = analyzed([process(pid=7)], own, other)
    assert result.findings[0].cause == "unknown" and "not used" in result.warnings[0]


@pytest.mark.parametrize(
    ("processes", "chunks", "message"),
    [
        ([process(), process("search")], [recording()], "could be of search, shop: .* --profile"),
        ([process(), process("search", at=3_600_000)], [recording()], "could be of search, shop"),
        (REPLICAS, [recording(pid=1)], r"instances of shop \(web-1, web-2\): .* --profile"),
        (REPLICAS, [("shop", recording())], "instances of shop"),
        ([process()], [recording(pid=1, started=1), recording(pid=2, started=2, start=-5)], "two JVMs"),
    ],
)
def test_where_it_fits_several_the_user_is_asked(processes, chunks, message):
    with pytest.raises(InputError, match=message):
        analyzed(processes, *chunks)


def test_a_recording_of_another_time_says_both_times():
    owners, warning = explained([process(at=3_600_000)], recording())
    assert (
        owners == []
        and "it runs from 2026-09-21 14:13" in warning
        and "shop from 2026-09-21 15:13" in warning
    )
