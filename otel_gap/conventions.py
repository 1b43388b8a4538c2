"""Causes, and span, attribute and metric names: all that the agent and the analyzer share."""

from enum import StrEnum


class Cause(StrEnum):
    """What a gap's time went to."""

    KAFKA_WAIT = "kafka-wait"
    MESSAGING_WAIT = "messaging-wait"
    BROKER_QUEUE = "broker-queue"
    TRANSIT = "transit"
    ASYNC_CHILD = "async-child"
    GC = "gc"
    CPU = "cpu"
    GIL = "gil"
    SLEEP = "sleep"
    LOCK = "lock"
    IO = "io"
    FUTURE = "future"
    POOL_QUEUE = "pool-queue"
    EVENT_LOOP = "event-loop"
    STARVED = "starved"
    SERVER_QUEUE = "server-queue"
    MISSING_SPANS = "missing-spans"
    UNKNOWN = "unknown"


class Detail(StrEnum):
    """Narrows a cause. The analyzer passes on any other text too, so a newer agent can add more."""

    CONNECTION_POOL = "connection-pool"  # under `lock`
    DNS = "dns"  # this and the next two under `io`
    CONNECT = "connect"
    TLS = "tls"
    CPU_QUOTA = "cpu-quota"  # under `starved`
    IMPORT = "import"  # this and the rest under any cause
    TEMPLATE = "template"
    SERIALIZATION = "serialization"
    LOGGING = "logging"


class Basis(StrEnum):
    """How a cause is known."""

    MEASURED = "measured"
    SAMPLED = "sampled"
    INFERRED = "inferred"
    NONE = "none"


class Unseen(StrEnum):
    """Why a flight recording of its process leaves a gap `unknown`."""

    OUTSIDE = "outside-recording"
    NO_THREAD = "no-thread-id"
    MOVED = "moved-thread"
    VIRTUAL_THREAD = "virtual-thread"
    NOT_RECORDED = "events-off"
    MIXED = "several-causes"
    SHORT_WAITS = "under-threshold"


class Phase(StrEnum):
    """Where a Kafka record is, in the order that it passes through them."""

    METADATA = "metadata"
    BUFFER = "buffer"
    QUEUE = "queue"
    IN_FLIGHT = "in-flight"
    RETRY = "retry"
    THROTTLE = "throttle"
    CALLBACK = "callback"


class Position(StrEnum):
    """Where a gap lies in, or beside, its span."""

    LEADING = "leading"
    BETWEEN = "between"
    TRAILING = "trailing"
    WHOLE = "whole"
    HANDOFF = "handoff"
    SCATTERED = "scattered"
    INSIDE = "inside"
    QUEUED = "queued"


# Waits before or after a span. They are listed, but are no part of any span's time.
OUTSIDE_SPAN = (Position.HANDOFF, Position.QUEUED)
SCATTERED_MIN_SHARE = 0.25  # of its span, that short stretches must add up to

SCOPE = "otel_gap"  # of the agent's tracer and meter, and of nothing else
STREAM_SCOPE = (
    "otel_gap.streams"  # of a streamed reply's span, which is part of its request and can have gaps
)

QUEUE_HEADERS = ("x-request-start", "x-queue-start")
# Seconds, milliseconds, microseconds or nanoseconds since the epoch: ten digits of seconds, then the rest.
# Apache adds ` D=...`, and each further proxy `, t=...`.
QUEUE_STAMP = (
    r"^\s*(?:t=)?(?P<seconds>[1-8]\d{9})(?P<rest>(?:\d{3}){0,3})(?:\.(?P<fraction>\d+))?(?:[\s,;]|$)"
)
# No proxy holds a request for so long: the stamp is forged, or its clock is in another time zone.
MAX_QUEUED_NS = 15 * 60 * 10**9

SERVE_SCOPE = "otel_gap.serve"  # of the `gap` spans that a receiver sends on, which are no evidence
DEFAULT_MIN_GAP = "100ms"
DEFAULT_STALL_AFTER = "30s"

# The first word of each of the agent's span names.
WAIT_SPAN = "wait"
DELIVER_SPAN = "deliver"
GAP_SPAN = "gap"
STALL_SPAN = "stall"
AGENT_SPANS = (WAIT_SPAN, DELIVER_SPAN, GAP_SPAN, STALL_SPAN)

ATTRIBUTE_PREFIX = "otel_gap."
CAUSE = "otel_gap.cause"
BASIS = "otel_gap.basis"
DETAIL = "otel_gap.detail"
POSITION = "otel_gap.position"  # on a `gap` span, only `scattered`, `inside` or `queued`
PROFILE = "otel_gap.profile"  # JSON: milliseconds of CPU by function
FINDING = "otel_gap.finding"  # this and the next only on a receiver's `gap` span
ADVICE = "otel_gap.advice"
THREAD_CPU_MS = "otel_gap.thread.cpu_ms"
GC_MS = "otel_gap.thread.gc_ms"

KAFKA_PHASE = "otel_gap.kafka.phase"  # the longest
KAFKA_PENDING_PHASE = "otel_gap.kafka.pending_phase"  # where the record was when the caller gave up
KAFKA_PENDING_RECORDS = "otel_gap.kafka.pending_records"  # left by a `flush` that gave up without raising
KAFKA_ATTEMPTS = "otel_gap.kafka.attempts"
KAFKA_ACKS = "otel_gap.kafka.acks"
KAFKA_LINGER_MS = "otel_gap.kafka.linger_ms"
KAFKA_BROKER = "otel_gap.kafka.broker"
KAFKA_WATCHED = "otel_gap.kafka.watched"  # on a `send` span: any wait for this record has a span

STALL_KIND = "otel_gap.stall.kind"
STALL_ROOT = "otel_gap.stall.root"
STALL_BLOCKED = "otel_gap.stall.blocked"
STALL_BASIS = "otel_gap.stall.basis"
STALL_ID = "otel_gap.stall.id"  # the same on every report of one stall
STALL_CHAIN = "otel_gap.stall.chain"  # JSON text: the `chain` of `otel-gap threads --format json`
STALL_ADVICE = "otel_gap.stall.advice"

CODE_FILE = "code.file.path"
CODE_LINE = "code.line.number"
CODE_FUNCTION = "code.function.name"
CODE_STACKTRACE = "code.stacktrace"
MESSAGING_SYSTEM = "messaging.system"
# The names that the operation has had in the semantic conventions, the most telling first.
MESSAGING_OPERATIONS = ("messaging.operation.type", "messaging.operation", "messaging.operation.name")
DESTINATION = "messaging.destination.name"
PARTITION = "messaging.destination.partition.id"
ERROR_TYPE = "error.type"
SPAN_NAME = "span.name"
NAMESPACE = "service.namespace"
ENVIRONMENT = "deployment.environment.name"

GAP_DURATION = "otel_gap.gap.duration"
OPERATION_DURATION = "otel_gap.operation.duration"
DELIVERY_DURATION = "otel_gap.kafka.delivery.duration"
STALL_AGE = "otel_gap.stall.age"
STALL_THREADS = "otel_gap.stall.threads"
BUCKET_EDGES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 30.0, 60.0)

OUTBOX_BACKLOG = "otel_gap.outbox.backlog"  # gauge, {message}, by OUTBOX_STORE
OUTBOX_OLDEST_AGE = "otel_gap.outbox.oldest.age"  # gauge, s
OUTBOX_DEAD_LETTERS = "otel_gap.outbox.dead_letters"  # gauge, {message}
OUTBOX_RETRIES = "otel_gap.outbox.retries"  # counter, {message}
OUTBOX_SETTLED = "otel_gap.outbox.settled"  # counter, {message}, by OUTBOX_STORE
OUTBOX_STORE = "otel_gap.outbox.store"  # label: "redis" or "sql"


def phase_attribute(phase: Phase) -> str:
    """The attribute that holds the milliseconds of one phase."""
    return f"otel_gap.kafka.{phase}_ms"


def cause_attribute(cause: Cause) -> str:
    """The attribute that holds one cause's milliseconds, on a gap that had several."""
    return f"otel_gap.cause.{cause}_ms"
