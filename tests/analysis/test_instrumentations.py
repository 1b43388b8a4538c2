"""What each instrumentation's producers and consumers measure, and spans that are long by design."""

import json

import pytest

import otel_gap
from otel_gap.analysis.gate import over_limit
from otel_gap.span_table import Kind
from tests.analysis.builders import EPOCH_NS, client, consumer, gaps_of, result_of, send, server, span, trace

PYTHON = "opentelemetry.instrumentation."
JAVA_LIBRARY = "io.opentelemetry.kafka-clients-2.6"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"scope": PYTHON + "kafka"}, "kafka-wait"),
        ({"scope": PYTHON + "confluent_kafka"}, "kafka-wait"),
        ({"scope": JAVA_LIBRARY}, "kafka-wait"),
        ({"scope": JAVA_LIBRARY, "partition": "0"}, "unknown"),
        ({"scope": "org.springframework.boot"}, "unknown"),
        ({"scope": "github.com/twmb/franz-go/plugin/kotel"}, "unknown"),
        (
            {"scope": "go.opentelemetry.io/contrib/instrumentation/github.com/Shopify/sarama/otelsarama"},
            "unknown",
        ),
        ({"scope": "OpenTelemetry.Instrumentation.ConfluentKafka"}, "unknown"),
        ({"scope": "@opentelemetry/instrumentation-kafkajs"}, "unknown"),
        ({"name": "send"}, "unknown"),
        ({"name": "Kafka/orders/Producer"}, "kafka-wait"),
        ({"scope": PYTHON + "boto3sqs", "messaging_system": "aws.sqs"}, "unknown"),
        ({"scope": "io.opentelemetry.aws-sdk-2.2", "messaging_system": "aws_sqs"}, "unknown"),
        ({"scope": PYTHON + "pika.pika_instrumentor", "messaging_system": "rabbitmq"}, "unknown"),
        ({"scope": PYTHON + "celery", "messaging_system": None}, "unknown"),
        ({"scope": "io.opentelemetry.rabbitmq-2.7", "messaging_system": "rabbitmq"}, "messaging-wait"),
    ],
)
def test_a_gap_after_a_send_is_blamed_on_it_only_if_a_wait_can_follow(columns, cause):
    columns = {"name": "orders send", "messaging_system": "kafka", **columns}
    producer = span(columns.pop("name"), 0, 1, kind=Kind.PRODUCER, **columns)
    assert gaps_of(server("POST /", 0, 900, producer), columns=("cause",)) == [(cause,)]


@pytest.mark.parametrize(
    ("name", "columns", "handles"),
    [
        (
            "orders receive",
            {"scope": PYTHON + "pika.pika_instrumentor", "messaging_operation": "receive"},
            True,
        ),
        ("orders receive", {"scope": PYTHON + "aio_pika", "messaging_operation": "receive"}, True),
        ("orders receive", {"scope": "org.springframework.boot", "messaging_operation": "receive"}, True),
        ("run/tasks.poll", {"scope": PYTHON + "celery"}, True),
        ("votes.poll process", {}, True),
        ("votes.poll", {"messaging_operation": "process"}, True),
        ("orders receive", {"scope": PYTHON + "boto3sqs", "messaging_operation": "receive"}, False),
        ("poll", {}, False),
        ("Kafka/orders/Consumer/mailer", {}, False),
    ],
)
def test_a_consumers_span_is_a_gap_only_if_it_handles_the_message(name, columns, handles):
    assert gaps_of(consumer(name, 0, 900, **columns)) == [("whole", 900)] * handles


class TestLinksOnClients:
    def handoffs(self, *makers):
        sent = trace(send(0, 10, span_id="sent"), trace_id="a")
        link = [{"trace_id": "a", "span_id": "sent"}]
        others = (trace(make(name, at, at + 1, links=link, service="mail")) for make, name, at in makers)
        return result_of(sent, *others).gaps["duration_ms"].to_pylist()

    def test_a_receive_gives_a_handoff(self):
        assert self.handoffs((client, "receive orders", 510)) == [500]

    def test_the_send_of_a_batch_does_not(self):
        assert self.handoffs((client, "send orders", 510)) == []

    def test_a_message_that_is_received_and_then_processed_waited_once(self):
        assert self.handoffs((client, "poll orders", 510), (consumer, "process orders", 512)) == [502]


class TestLongByDesign:
    def test_a_stream_ranks_last_and_passes_the_gate(self):
        stream = trace(server("flagd.evaluation.v1.Service/EventStream", 0, 600_000))
        result = result_of(stream, trace(server("GET /", 0, 300)))
        assert [(finding.total_ms, finding.by_design) for finding in result.findings] == [
            (300, None),
            (600_000, "stream"),
        ]
        assert [endpoint.hidden_ms for endpoint in result.endpoints] == [300, 0]
        assert over_limit(result.findings, 1000) == []

    @pytest.mark.parametrize(
        ("name", "ms"),
        [("tv.Shows/GetStream", 2000), ("tv.Shows/Watchlist", 60_000), ("GET /Stream", 60_000)],
    )
    def test_neither_a_name_nor_a_length_alone_makes_a_stream(self, name, ms):
        assert gaps_of(server(name, 0, ms), columns=("by_design",)) == [(None,)]

    @pytest.mark.parametrize(
        ("attribute", "value", "by_design"),
        [
            ("celery.countdown", "60", "countdown"),
            ("celery.eta", "2026-09-21T14:14:20+00:00", "countdown"),
            ("messaging.rocketmq.message.delivery_timestamp", str(EPOCH_NS // 10**6 + 60_000), "countdown"),
            ("celery.countdown", "5", None),
            ("celery.eta", "2026-09-21T14:13:25+00:00", None),
            ("celery.eta", "soon", None),
        ],
    )
    def test_a_delay_is_by_design_unless_the_message_is_late_even_for_that(
        self, tmp_path, attribute, value, by_design
    ):
        def exported(number, kind, second, **more):
            times = dict.fromkeys(("startTimeUnixNano", "endTimeUnixNano"), EPOCH_NS + second * 10**9)
            return {
                "traceId": "a" * 32,
                "spanId": str(number) * 16,
                "name": "mail",
                "kind": kind,
                **times,
                **more,
            }

        attributes = [{"key": attribute, "value": {"stringValue": value}}]
        spans = [exported(1, 4, 0, attributes=attributes), exported(2, 5, 61, parentSpanId="1" * 16)]
        export = tmp_path / "celery.json"
        export.write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}))
        (finding,) = otel_gap.analyze(export)._result.findings
        assert (finding.position, finding.by_design) == ("handoff", by_design)
