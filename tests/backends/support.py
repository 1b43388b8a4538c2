"""What the tests of every backend share."""

from typing import NamedTuple

import otel_gap
from tests.sources import exports

WINDOW = {"since_ns": (exports.EPOCH_MS - 1000) * 10**6, "until_ns": (exports.EPOCH_MS + 9000) * 10**6}
TIMES = {"since": exports.iso(exports.EPOCH_MS - 1000), "until": exports.iso(exports.EPOCH_MS + 9000)}


class Reply(NamedTuple):
    status: int
    body: object = ""
    headers: dict = {}  # noqa: RUF012


class Request(NamedTuple):
    path: str
    query: dict
    headers: object


def queries(requests, path):
    return [request.query for request in requests if request.path == path]


def in_turn(*replies):
    """Gives each of these once, and the last ever after."""
    left = list(replies)
    return lambda query: left.pop(0) if len(left) > 1 else left[0]


def trace_ids(spans):
    return {span["trace_id"] for span in spans}


def gaps_of(source, **options):
    gaps = otel_gap.analyze(source, **options).gaps
    return list(gaps[["span", "cause", "duration_ms"]].itertuples(index=False, name=None))
