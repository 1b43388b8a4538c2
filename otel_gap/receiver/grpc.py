"""OTLP over gRPC."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from otel_gap.errors import InputError
from otel_gap.receiver.intake import Intake, Reason, Refusal
from otel_gap.receiver.settings import ServeSettings
from otel_gap.sources.formats import otlp_proto

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"
# Not RESOURCE_EXHAUSTED when busy: senders take it as final, and gRPC answers so past the size limit.
_CODES = {
    Reason.BUSY: grpc.StatusCode.UNAVAILABLE,
    Reason.MALFORMED: grpc.StatusCode.INVALID_ARGUMENT,
    Reason.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
}
_WORKERS = 4  # a message is read only once a worker has taken its call


@contextmanager
def grpc_server(intake: Intake, settings: ServeSettings) -> Iterator[int]:
    """Serves on threads of its own, and gives the port."""

    def export(messages: Iterator[bytes], context: grpc.ServicerContext) -> bytes:
        authorization = str(dict(context.invocation_metadata()).get("authorization", ""))
        try:
            if not settings.admits(authorization):
                raise intake.refusal(Reason.UNAUTHENTICATED, "the bearer token is missing or wrong")
            intake.check_room()
            if (body := next(messages, None)) is None:
                raise intake.refusal(Reason.MALFORMED, "the call has no readable message")
            return intake.accept(body, otlp_proto.decode_request).SerializeToString()
        except Refusal as refusal:
            context.abort(_CODES[refusal.reason], str(refusal))

    # On the wire a unary call is a stream of one. Taken as a stream, it can be refused before it is read.
    handler = grpc.method_handlers_generic_handler(
        _SERVICE, {"Export": grpc.stream_unary_rpc_method_handler(export)}
    )
    server = grpc.server(
        ThreadPoolExecutor(_WORKERS, "grpc"),
        handlers=[handler],
        options=[
            ("grpc.max_receive_message_length", settings.max_request_bytes),
            ("grpc.so_reuseport", 0),  # or a second receiver would silently take half of each trace
        ],
    )
    address = settings.address(settings.grpc_port)
    try:
        if settings.tls:
            pair = (settings.tls.key.read_bytes(), settings.tls.certificate.read_bytes())
            port = server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise InputError(f"cannot listen on {address}: is it in use? See --host and --grpc-port") from None
    server.start()
    try:
        yield port
    finally:
        server.stop(grace=2).wait()
