"""Spans are taken apart many at a time. Each must come out as it does alone."""

import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from tests.sources import exports as x

LINK = {"traceId": x.TRACE, "spanId": "00000000000000b7"}
PADDING = st.integers(0, 7).map(lambda size: {"x" * size: ""})  # moves what follows off a word's edge
SPANS = st.fixed_dictionaries(
    {
        "traceId": st.sampled_from([x.TRACE, x.TRACE[16:], x.TRACE[16:].zfill(32)]),
        "spanId": st.sampled_from(["00000000000000a1", "1234567890123456", "a1"]),
        "startTimeUnixNano": st.integers(1, 9).map(lambda step: x.EPOCH_MS * 10**6 + step),
    },
    optional={
        "parentSpanId": st.sampled_from(["", "0" * 16, "00000000000000a1", "b2"]),
        "name": st.sampled_from(["", "GET", "messaging.system"]),
        "kind": st.integers(0, 5),
        "endTimeUnixNano": st.just(x.EPOCH_MS * 10**6 + 10),
        "status": st.sampled_from([{}, {"code": 1}, {"code": 2, "message": "no"}]),
        "links": st.lists(st.just(LINK), max_size=2),
        "attributes": st.builds(
            lambda padding, tags: x.pairs(padding | tags),
            PADDING,
            st.sampled_from([{}, x.KAFKA, {"otel_gap.cause": "gc"}]),
        ),
    },
)


def request(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def in_base64(value, key=""):
    if isinstance(value, dict):
        return {name: in_base64(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(in_base64, value))
    return x.as_base64(value) if key.endswith("Id") else value


def rows(decoded):
    return [row for batch in decoded.batches for row in batch.to_pylist()]


def from_json(spans):
    return rows(x.decode_request(x.dumps(request(spans)), is_json=True))


def from_protobuf(spans):
    message = ParseDict(in_base64(request(spans)), TracesData())
    return rows(x.decode_request(message.SerializeToString()))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(SPANS, min_size=1, max_size=6))
def test_spans_with_any_fields_absent_read_together_as_they_do_alone(spans):
    alone = [row for span in spans for row in from_json([span])]
    assert from_json(spans) == from_protobuf(spans) == alone
    for span, row in zip(spans, alone, strict=True):
        is_kafka = x.pairs(x.KAFKA)[0] in span.get("attributes", [])
        assert (row["messaging_system"] == "kafka") == is_kafka
        assert (row["parent_id"] is None) == (not span.get("parentSpanId", "").strip("0"))
        assert len(row["links"] or []) == len(span.get("links", []))


@pytest.mark.parametrize("stray", [b"\x32\x02\x01\x02", b"\x32\x01\x80", b"\x3a\x08" + bytes(range(8))])
def test_a_number_that_comes_as_bytes_changes_no_span(stray):
    message = TracesData.FromString(x.protobuf([x.STEPS[0]._replace(kind=0), *x.STEPS[1:]]))
    expected = rows(x.decode_request(message.SerializeToString()))
    message.resource_spans[1].scope_spans[0].spans[0].MergeFromString(stray)
    assert rows(x.decode_request(message.SerializeToString())) == expected


def with_stray_bytes(strays):
    """One request of sound spans, each followed by its bytes."""

    def field(number, content):
        assert len(content) < 1 << 14
        return bytes([number << 3 | 2, len(content) & 0x7F | 0x80, len(content) >> 7]) + content

    sound = Span(trace_id=b"t" * 16, span_id=b"s" * 8, start_time_unix_nano=1, end_time_unix_nano=2)
    spans = b"".join(field(2, sound.SerializeToString() + stray) for stray in strays)
    return x.decode_request(field(1, field(2, spans)))


@pytest.mark.parametrize(
    "twice",
    [
        Span(status={"code": 2}).SerializeToString() * 2,
        Span(parent_span_id=b"p" * 8).SerializeToString() * 2,
        Span(name="a").SerializeToString() + Span(name="b").SerializeToString(),
        Span(links=[{"trace_id": b"t" * 16, "span_id": b"l" * 8}] * 2).SerializeToString(),
        b"\x32\x02\x02\x05",
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_field_that_one_span_has_twice_does_not_move_to_one_that_lacks_it(twice, order):
    strays = [twice, b""][::order]
    alone = [row for stray in strays for row in rows(with_stray_bytes([stray]))]
    assert rows(with_stray_bytes(strays)) == alone


def test_a_fault_of_many_spans_in_one_place_is_named_once():
    skipped = with_stray_bytes([b""] + [b"\x12\x00"] * 7).skipped
    assert (skipped.count, [reason for _, reason in skipped.first]) == (7, ["a span has no id"])
