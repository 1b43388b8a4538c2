"""The bulk writer, and `otel-gap demo stall`."""

import json
import threading

import pytest

from otel_gap.demo.bulk_writer import Action, BulkWriter, Limits, Retries
from tests.support import otel_gap_cli


@pytest.mark.slow
def test_the_demo_diagnoses_the_stall_and_shows_the_cure(tmp_path):
    result = otel_gap_cli("demo", "stall", "-o", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "pool-starvation: 124 threads are behind bulk-scheduler_0" in result.stdout
    assert "No stall" in result.stdout
    analysis = otel_gap_cli("analyze", tmp_path / "stall.otlp.jsonl", "--format", "json")
    assert [(stall["root"], stall["blocked"]) for stall in json.loads(analysis.stdout)["stalls"]] == [
        ("bulk-scheduler_0", 124)
    ]


def write(bodies, retries, **limits):
    """The requests that a writer makes, and the actions that it gives up."""
    requests, given_up = [], []

    def send(actions):
        requests.append([action.body for action in actions])
        return {action: "rejected" for action in actions if action.body == b"bad"}

    writer = BulkWriter(send, lambda _, failures: given_up.extend(failures), retries, Limits(**limits))
    for body in bodies:
        writer.add(Action(body))
    writer.close()
    return requests, [action.body for action in given_up]


@pytest.mark.parametrize("limit", [{"actions": 2}, {"size": 2}])
def test_a_full_batch_is_sent_at_once(limit):
    assert write([b"a", b"b", b"c"], Retries.NONE, interval=600, **limit) == ([[b"a", b"b"], [b"c"]], [])


def test_the_timer_sends_a_batch_that_is_not_full():
    settled = threading.Event()
    writer = BulkWriter(lambda _: {}, lambda *_: settled.set(), Retries.NONE, Limits(interval=0.01))
    writer.add(Action(b"a"))
    assert settled.wait(60)
    writer.close()


@pytest.mark.parametrize(("retries", "again"), [(Retries.SEPARATE_POOL, 5), (Retries.NONE, 0)])
def test_only_what_failed_is_tried_again_and_then_given_up(retries, again):
    requests, given_up = write([b"a", b"bad"], retries, interval=600, backoff=0)
    assert (requests, given_up) == ([[b"a", b"bad"], *[[b"bad"]] * again], [b"bad"])
