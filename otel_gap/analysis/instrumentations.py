"""What each instrumentation's spans measure, where their kinds and names do not say it.

To teach an instrumentation, add a row to `KNOWN`. Without one, a producer's span ends before the ack, and a
consumer's is a poll if its `messaging.operation` says `receive` or `poll`, or if it has none and its name
does.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from otel_gap import span_names
from otel_gap.analysis.arrays import Bools, Ints, group_rows
from otel_gap.analysis.columns import Labels


class SendEnds(Enum):
    """When a PRODUCER span ends."""

    BEFORE_ACK = auto()  # so the caller may wait after it; this is assumed of any that is not known
    ON_ACK = auto()
    ON_RETURN = auto()  # of a call that leaves nothing to wait for
    EITHER = auto()  # on the ack if it has what only the broker's answer gives: a partition or an error


@dataclass(frozen=True)
class Instrumentation:
    """One instrumentation: how to recognise its spans, and what they measure.

    All the patterns that are given must be found. The scope of a span that has none is empty.
    """

    title: str
    scope: str | None = None
    system: str | None = None
    name: str | None = None
    send_ends: SendEnds = SendEnds.BEFORE_ACK
    consumer_polls: bool | None = None  # None: as the span's operation or name says


_PYTHON = r"^opentelemetry\.instrumentation\."
_SPRING = r"^org\.springframework\.boot$"
_VENDORS_TASKS = r"^(datadog|sentry\.auto\.queue)\.(celery|rq|dramatiq|huey|arq)$"

# The first row that matches decides.
KNOWN = (
    # `wrap()` ends the span in the producer's callback. The interceptor ends it at once, with no partition.
    Instrumentation("Java library", r"^io\.opentelemetry\.kafka-clients-2\.6", send_ends=SendEnds.EITHER),
    Instrumentation("Java agent", r"^io\.opentelemetry\.kafka-clients", send_ends=SendEnds.ON_ACK),
    Instrumentation("Spring Kafka", _SPRING, "^kafka$", send_ends=SendEnds.ON_ACK, consumer_polls=False),
    Instrumentation("Spring", _SPRING, consumer_polls=False),
    Instrumentation("Brave", "^$", "^kafka$", "^send$", send_ends=SendEnds.ON_ACK),
    Instrumentation("kotel", r"^github\.com/twmb/franz-go/.*kotel$", send_ends=SendEnds.ON_ACK),
    Instrumentation("otelsarama", "/otelsarama$", send_ends=SendEnds.ON_ACK),
    # `Produce` ends its span sooner than `ProduceAsync`, but nothing in the span tells them apart.
    Instrumentation(".NET", r"^OpenTelemetry\.Instrumentation\.ConfluentKafka$", send_ends=SendEnds.ON_ACK),
    Instrumentation("kafkajs", "^@opentelemetry/instrumentation-kafkajs", send_ends=SendEnds.ON_ACK),
    Instrumentation("amqplib", "^@opentelemetry/instrumentation-amqplib", send_ends=SendEnds.ON_RETURN),
    Instrumentation("SkyWalking", name="^Kafka/.*/Consumer(/|$)", consumer_polls=True),
    Instrumentation("pika", _PYTHON + "(aio_)?pika", send_ends=SendEnds.ON_RETURN, consumer_polls=False),
    Instrumentation("Celery", _PYTHON + "celery", send_ends=SendEnds.ON_RETURN, consumer_polls=False),
    Instrumentation("boto3", _PYTHON + "(boto3sqs|botocore)", send_ends=SendEnds.ON_RETURN),
    Instrumentation("Datadog's Java tracer", r"^datadog\.java-kafka$", send_ends=SendEnds.ON_ACK),
    Instrumentation(
        "Vendors' task queues", _VENDORS_TASKS, send_ends=SendEnds.ON_RETURN, consumer_polls=False
    ),
    Instrumentation("SQS and SNS", system="^(aws[._]|amazon)?(sqs|sns)$", send_ends=SendEnds.ON_RETURN),
)

ASGI_RECEIVE = "(^| )http receive$"
ASGI_CHUNK = "(^| )(http send|websocket (send|receive))$"
MIN_CHUNKS = 4  # a plain reply has two or three
ASGI_SEND = "(^| )http send$"

# No attribute says that an RPC streams, so it takes both a method that is named like one and a long life.
STREAMING_RPC = r"^/?[\w.]+/(\w*Stream\w*|(Watch|Listen|Subscribe|Tail)([A-Z]\w*)?)$"
MIN_STREAM_NS = 10 * 10**9

JVM_LANGUAGES = frozenset(("java", "kotlin", "scala"))
# For spans whose resource names no language.
LANGUAGE_OF_SCOPE = {
    "io.opentelemetry.": "java",
    "org.springframework.": "java",
    "@opentelemetry/": "nodejs",
    "opentelemetry.instrumentation.": "python",
    "go.opentelemetry.io/": "go",
    "OpenTelemetry.Instrumentation.": "dotnet",
}

_POLL = f"(?i){span_names.FETCHES.pattern}"
_PROCESS = "(?i)^(process|deliver) | (process|deliver)$"


def recognise(scope: Labels, system: Labels, name: Labels, among: Bools) -> Ints:
    """Each span's index into `KNOWN`; -1 if it has none, or is not `among` those asked for."""
    found = np.full(len(among), -1, dtype=np.int8)
    if not len(rows := np.flatnonzero(among)):
        return found
    # Each combination is looked up once, and by its name only where a row asks for one.
    named = "|".join(known.name for known in KNOWN if known.name)
    name = name.only(name.matching(named, among))
    kind, member = group_rows(scope.codes[rows], system.codes[rows], name.codes[rows])
    texts = (labels.at(rows[member]).pruned().to_list() for labels in (scope, system, name))
    found[rows] = np.array([_look_up(*each) for each in zip(*texts, strict=True)])[kind]
    return found


def _look_up(*scope_system_and_name: str | None) -> int:
    for number, known in enumerate(KNOWN):
        pairs = zip((known.scope, known.system, known.name), scope_system_and_name, strict=True)
        if all(re.search(pattern, text or "") for pattern, text in pairs if pattern):
            return number
    return -1


def send_ends(instrumentation: Ints, when: SendEnds) -> Bools:
    answers = [*(known.send_ends == when for known in KNOWN), when == SendEnds.BEFORE_ACK]
    return np.array(answers).take(instrumentation)


def says_poll(name: Labels, operation: Labels, among: Bools) -> Bools:
    """Whether a span calls itself a poll. Its operation counts first, as `votes.poll` can be a topic."""
    by_name = name.matching(_POLL, among & (operation.codes < 0))
    return operation.matching(_POLL, among) | (by_name & ~name.matching(_PROCESS, by_name))


def is_poll(instrumentation: Ints, says_so: Bools) -> Bools:
    answers = np.array([*(-1 if each.consumer_polls is None else each.consumer_polls for each in KNOWN), -1])
    known = answers.take(instrumentation)
    return np.where(known < 0, says_so, known > 0)


def language_of(scope: str) -> str:
    """Empty if the scope does not tell."""
    return next((language for start, language in LANGUAGE_OF_SCOPE.items() if scope.startswith(start)), "")
