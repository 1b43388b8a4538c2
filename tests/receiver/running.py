"""A real `otel-gap serve`, and requests for it."""

import os
import re
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen, TimeoutExpired, run
from tempfile import mkdtemp

import grpc
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from prometheus_client.parser import text_string_to_metric_families

from otel_gap.receiver.pipeline import Pipeline
from otel_gap.receiver.settings import ServeSettings
from otel_gap.sources.workers import Pool
from tests.servers import program, running
from tests.support import eventually

PROTOBUF = {"Content-Type": "application/x-protobuf"}
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


@dataclass
class Receiver:
    process: Popen
    log: Path
    url: str
    grpc: str
    session: requests.Session

    @property
    def target(self):
        return self.url.partition("//")[2]

    def post(self, body, headers=PROTOBUF):
        return self.session.post(f"{self.url}/v1/traces", body, headers=headers, timeout=60)

    def get(self, path):
        return self.session.get(self.url + path, timeout=60)

    def samples(self):
        families = text_string_to_metric_families(self.get("/metrics").text)
        return [sample for family in families for sample in family.samples]

    def total(self, name, **labels):
        return total(self.samples(), name, **labels)

    def wait_for(self, name, value, **labels):
        eventually(lambda: self.total(name, **labels) >= value, f"{name} {labels} to reach {value}")
        assert self.total(name, **labels) == value


def total(samples, name, **labels):
    return sum(
        s.value for s in samples if s.name == f"otel_gap_{name}" and labels.items() <= s.labels.items()
    )


@contextmanager
def receiver(folder, *options, token=None):
    log = Path(mkdtemp(dir=folder)) / "serve.log"
    command = [sys.executable, "-m", "otel_gap", "serve", "--http-port", "0", "--grpc-port", "0", *options]
    environment = {name: value for name, value in os.environ.items() if name != "OTEL_GAP_TOKEN"}
    environment |= {"OTEL_GAP_TOKEN": token} if token else {}

    def addresses():
        return re.search(r"OTLP/HTTP on (\S+), OTLP/gRPC on (\S+)\n", log.read_text())

    with running(command, log, addresses, env=environment) as process, requests.Session() as session:
        session.trust_env = False
        yield Receiver(process, log, *addresses().groups(), session)
        if "COVERAGE_PROCESS_CONFIG" in os.environ:  # a killed process saves no coverage
            process.terminate()
            with suppress(TimeoutExpired):
                process.wait(20)


def export(server, body, credentials=None, **options):
    """The reply over gRPC, or the code of its error."""
    settings = [("grpc.enable_http_proxy", 0)]
    channel = (
        grpc.secure_channel(server.grpc, credentials, settings)
        if credentials
        else grpc.insecure_channel(server.grpc, settings)
    )
    with channel:
        try:
            method = channel.unary_unary(EXPORT)
            return ExportTraceServiceResponse.FromString(method(body, timeout=60, **options))
        except grpc.RpcError as error:
            return error.code()


def certificate_in(folder):
    """Writes cert.pem and key.pem, and gives the options for them."""
    certificate, key = folder / "cert.pem", folder / "key.pem"
    subject = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"]
    new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *subject]
    run([program("openssl"), *new, "-out", certificate, "-keyout", key], check=True)
    return "--tls-cert", certificate, "--tls-key", key


def pipeline_of(**settings):
    """The receiver's inside, with no server around it."""
    unused = {"host": "", "http_port": 0, "grpc_port": 0, "token": None, "tls": None, "ignore": ()}
    limits = {"quiet": 1, "max_wait": 1, "max_held_bytes": 2**26, "max_request_bytes": 2**26, "min_gap": 0.1}
    return Pipeline(ServeSettings(**unused | limits | settings), Pool())


def request_of(*traces, resource=None):
    """An OTLP protobuf request of the rows that tests.analysis.builders makes."""
    request = ExportTraceServiceRequest()
    for row in (row for rows in traces for row in rows):
        group = request.resource_spans.add()
        group.resource.attributes.add(key="service.name", value={"string_value": row["service"]})
        for column, key in (("namespace", "service.namespace"), ("environment", "deployment.environment")):
            if row.get(column):
                group.resource.attributes.add(key=key, value={"string_value": row[column]})
        for key, value in (resource or {}).items():
            group.resource.attributes.add(key=key, value={"string_value": value})
        attributes = dict(row.get("details") or {})
        if row.get("messaging_system"):
            attributes["messaging.system"] = row["messaging_system"]
        group.scope_spans.add(scope={"name": row.get("scope") or "tests"}).spans.add(
            trace_id=bytes.fromhex(row["trace_id"]),
            span_id=bytes.fromhex(row["span_id"]),
            parent_span_id=bytes.fromhex(row.get("parent_id") or ""),
            name=row["name"],
            kind=row["kind"],
            start_time_unix_nano=row["start_ns"],
            end_time_unix_nano=row["end_ns"],
            attributes=[{"key": key, "value": {"string_value": value}} for key, value in attributes.items()],
        )
    return request.SerializeToString()
