"""Requests and connections that must not stop the receiver from serving others."""

import gzip
import socket
import threading
from contextlib import ExitStack, suppress

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_gap.receiver import splitting
from otel_gap.receiver.decoding import Decoder
from otel_gap.receiver.splitting import length_delimited as field
from tests.analysis.builders import waiting_request
from tests.receiver.running import EXPORT, PROTOBUF, certificate_in, export, receiver, request_of

pytestmark = pytest.mark.slow
JSON = {"Content-Type": "application/json"}
SITE = "https://shop.example.com"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = ("--max-memory", "32", "--cors-origin", SITE, "--cors-origin", "http://*.test:3000")
    with receiver(tmp_path_factory.mktemp("serve"), "--quiet-after", "200ms", *options) as running:
        yield running
        assert "Traceback" not in running.log.read_text()


def connect(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=60)


def wait_until_closed(connection):
    with suppress(ConnectionError):
        while connection.recv(1 << 16):
            pass


def test_a_small_request_of_millions_of_spans_is_refused_in_its_own_encoding(server):
    empty_spans = field(1, field(2, b"\x12\x00" * 4_000_000))
    reply = server.post(gzip.compress(empty_spans), PROTOBUF | {"Content-Encoding": "gzip"})
    assert (reply.status_code, "smaller batches" in Status.FromString(reply.content).message) == (413, True)
    assert (
        export(server, empty_spans, compression=grpc.Compression.Gzip) == grpc.StatusCode.RESOURCE_EXHAUSTED
    )
    reply = server.post('{"resourceSpans":[{"scopeSpans":[{"spans":[' + "{}," * 4_000_000 + "{}]}]}]}", JSON)
    assert (reply.status_code, "smaller batches" in reply.json()["message"]) == (413, True)


def test_links_and_names_count_against_the_room_of_a_request():
    request = ExportTraceServiceRequest.FromString(request_of(waiting_request(200)))
    request.resource_spans[0].scope_spans[0].spans[0].links.extend([Span.Link(span_id=b"a")] * 20_000)
    for body, words in [
        (request.SerializeToString() * 10, "links"),
        (
            request_of(*(waiting_request(200, name=f"GET /{n}", service="s" * 5000) for n in range(500))),
            "names",
        ),
    ]:
        with pytest.raises(splitting.TooMany, match=words):
            Decoder(False, (), 1 << 20)(body)


def test_a_request_that_is_cut_into_pieces_gives_the_same_spans(monkeypatch):
    request = ExportTraceServiceRequest.FromString(
        request_of(*(waiting_request(200, service=f"shop-{n % 3}") for n in range(60)))
    )
    first, *others = (group.scope_spans[0].spans for group in request.resource_spans)
    first.extend(span for spans in others[:50] for span in spans)
    first[0].attributes.add(key="prompt", value={"string_value": "x" * 5000})
    first[0].attributes.add(key="http.route", value={"string_value": "/after-the-prompt"})
    body = request.SerializeToString()
    (whole,) = Decoder(False, (), 1 << 25)(body).spans.batches
    monkeypatch.setattr(splitting, "PIECE_BYTES", 1000)
    assert max(map(len, splitting.split_request(body, 1000))) < 2500
    pieced = Decoder(False, (), 1 << 25)(body).spans.batches
    assert [span for batch in pieced for span in batch.to_pylist()] == whole.to_pylist()
    with pytest.raises(ValueError, match="not an OTLP protobuf request"):
        Decoder(False, (), 1 << 25)(body[:-1])


def test_silent_connections_and_stuck_calls_are_closed_and_others_are_answered_meanwhile(server, tmp_path):
    never = threading.Event()
    with ExitStack() as stack:
        stack.callback(never.set)
        secure = stack.enter_context(receiver(tmp_path, *certificate_in(tmp_path)))
        channel = stack.enter_context(grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]))
        stuck = [channel.stream_unary(EXPORT).future(iter(never.wait, True)) for _ in range(40)]
        addresses = [*[server.target] * 1002, server.grpc, server.grpc, secure.target, secure.grpc]
        idle = [stack.enter_context(connect(address)) for address in addresses]
        idle[0].sendall(b"POST /v1/traces HTTP/1.1\r\nHost: a")
        idle[1].sendall(b"POST /v1/traces HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n")
        idle[1].sendall(b"Content-Length: 9\r\n\r\n{")
        idle[1002].sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
        body = request_of(waiting_request(200, service="meanwhile"))
        assert server.post(body).status_code == 200
        assert not isinstance(export(server, body), grpc.StatusCode)
        assert not all(call.done() for call in stuck)

        for connection in idle:
            wait_until_closed(connection)
        for call in stuck:
            assert call.exception(60).code() == grpc.StatusCode.UNAVAILABLE
        status, retry = (
            Status.FromString(dict(call.trailing_metadata())["grpc-status-details-bin"]),
            RetryInfo(),
        )
        assert status.details[0].Unpack(retry)
        assert (status.code, retry.retry_delay.seconds) == (14, 2)
    server.wait_for("gap_duration_seconds_count", 1, job="meanwhile")


def test_a_wrong_path_or_method_gets_a_status_too(server):
    reply = server.session.post(f"{server.url}/v1/logs", b"", headers=PROTOBUF)
    assert (reply.status_code, "only traces" in Status.FromString(reply.content).message) == (404, True)
    reply = server.session.put(f"{server.url}/v1/traces", "{}", headers=JSON)
    assert (reply.status_code, reply.headers["Allow"], list(reply.json())) == (405, "POST", ["message"])


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [
        (SITE, True),
        ("http://a.test:3000", True),
        (f"{SITE}.other.test", False),
        ("https://shopxexample.com", False),
    ],
)
def test_only_named_sites_may_send_from_a_browser_and_none_may_read(server, origin, allowed):
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type,authorization",
    }
    replies = [
        server.session.options(f"{server.url}/v1/traces", headers={"Origin": origin, **asks}),
        server.post("{}", JSON | {"Origin": origin}),
        server.post("{", JSON | {"Origin": origin}),
        server.session.get(f"{server.url}/api/findings", headers={"Origin": origin}),
    ]
    answers = [reply.headers.get("Access-Control-Allow-Origin") for reply in replies]
    assert answers == [origin if allowed else None] * 3 + [None]
