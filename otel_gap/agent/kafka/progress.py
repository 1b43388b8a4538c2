"""The notes that say which phase a Kafka record is in at each moment. All times are `time.monotonic_ns()`.

A client's I/O thread writes these notes and any thread reads them. There is no lock, so that
nothing can deadlock: a reader at worst sees the state of a moment ago.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import monotonic_ns

from opentelemetry.context import Context, get_current
from opentelemetry.trace import SpanContext

from otel_gap.conventions import Phase

NOT_YET = 1 << 63
NOTES = "_otel_gap"  # our attribute on a client's objects, so that our notes die with them
_THROTTLES_KEPT = 256  # for each broker; a wait that outlasts so many has its oldest told as queue time

Phases = dict[Phase, int]  # nanoseconds in each


@dataclass(slots=True)
class ProducerNotes:
    """What is known of one producer. It must not keep the producer itself alive."""

    acks: int
    linger_ms: float
    leader_of: Callable[[str, int], int | None] | None = None
    throttles: dict[int, deque[tuple[int, int]]] = field(default_factory=dict)  # disjoint, in order

    def throttled(self, broker: int, start: int, end: int) -> None:
        windows = self.throttles.setdefault(broker, deque(maxlen=_THROTTLES_KEPT))
        if windows and start <= windows[-1][1]:
            windows[-1] = (windows[-1][0], max(end, windows[-1][1]))
        else:
            windows.append((start, end))


@dataclass(slots=True)
class BatchProgress:
    """When a batch entered each phase, which its records share. Failed attempts are all `retry`."""

    producer: ProducerNotes
    topic: str
    partition: int | None
    sent_to: int | None = None
    attempts: int = 0
    first_sent: int = NOT_YET
    last_sent: int = NOT_YET
    answered: int = NOT_YET
    finished: int = NOT_YET  # its callbacks have run

    def sent(self, broker: int, now: int) -> None:
        self.sent_to = broker
        self.attempts += 1
        self.first_sent = min(self.first_sent, now)
        self.last_sent = now

    def answer(self, now: int) -> None:
        """The outcome is known: by an ack, an error, or the client giving up."""
        if self.answered == NOT_YET:
            self.answered = now

    def retry(self) -> None:
        self.last_sent = self.answered = NOT_YET

    def broker(self) -> int | None:
        """The broker that it last went to, or else the one that it is waiting for."""
        if self.sent_to is None and self.partition is not None and self.producer.leader_of:
            return self.producer.leader_of(self.topic, self.partition)
        return self.sent_to

    def phases(self, start: int, end: int) -> Phases:
        """How the time from `start` to `end` was spent."""
        answered = self.answered
        throttles = self._throttles()
        spent: Phases = {}
        for phase, until in (
            (Phase.QUEUE, min(self.first_sent, answered, end)),
            (Phase.RETRY, min(self.last_sent, answered, end)),
            (Phase.IN_FLIGHT, min(answered, end)),
            (Phase.CALLBACK, min(self.finished, end)),
        ):
            if until <= start:
                continue
            # A throttled record waits in the client's queue or, on an old client, in the broker's socket.
            held = 0
            if throttles and phase is not Phase.CALLBACK:
                held = sum(max(0, min(until, last) - max(start, first)) for first, last in throttles)
            if held:
                spent[Phase.THROTTLE] = spent.get(Phase.THROTTLE, 0) + held
            if until - start > held:
                spent[phase] = until - start - held
            start = until
        return spent

    def phase_at(self, moment: int) -> Phase | None:
        return next(iter(self.phases(moment - 1, moment)), None)

    def _throttles(self) -> tuple[tuple[int, int], ...]:
        if not self.producer.throttles or (broker := self.broker()) is None:
            return ()
        return tuple(self.producer.throttles.get(broker, ()))


@dataclass(slots=True)
class SentRecord:
    """One call of `send`."""

    topic: str
    started: int
    caller: Context
    send: SpanContext | None = None  # of its `send` span, if anything made one
    queued: int = NOT_YET
    blocked: Phases | None = None  # inside `send` itself
    progress: BatchProgress | None = None
    waiters: int = 0


def new_record(topic: object) -> SentRecord:
    return SentRecord(topic if isinstance(topic, str) else "unknown", monotonic_ns(), get_current())


def slowest(records: Iterable[SentRecord]) -> SentRecord | None:
    """The one that was answered last or, if some still wait, the oldest of those."""
    return max(
        records,
        key=lambda record: (record.progress.answered if record.progress else 0, -record.queued),
        default=None,
    )
