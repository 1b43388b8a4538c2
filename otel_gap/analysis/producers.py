"""What each PRODUCER span says of the wait for its broker."""

import numpy as np

from otel_gap import conventions
from otel_gap.analysis.arrays import Bools, flagged
from otel_gap.analysis.columns import to_numpy
from otel_gap.analysis.forest import Forest
from otel_gap.analysis.instrumentations import SendEnds, send_ends
from otel_gap.span_table import Kind


class Producers:
    """Which spans are Kafka sends, and which sends end before the ack.

    Every array has one row for each span of the forest.
    """

    def __init__(self, forest: Forest, min_ns: int) -> None:
        sends = forest.is_a(Kind.PRODUCER) & forest.ended
        system, known = forest.labels("messaging_system"), forest.instrumentation
        by_scope = forest.labels("scope").matching("(?i)kafka|sarama|kotel", sends & (system.codes < 0))
        self.is_kafka: Bools = system.is_in("kafka") | by_scope

        # A span that only puts a header on the record does not take as long as a gap.
        has_answer = (
            (forest.labels("partition").codes >= 0)
            | to_numpy(forest.table["error"])
            | (forest.duration >= min_ns)
        )
        either = send_ends(known, SendEnds.EITHER)
        self.ends_on_ack: Bools = sends & (send_ends(known, SendEnds.ON_ACK) | (either & has_answer))

        of_agent = forest.from_agent & (forest.parent >= 0)
        watches = np.flatnonzero(of_agent & ~forest.named(conventions.GAP_SPAN, among=of_agent))
        watched = forest.has_detail(conventions.KAFKA_WATCHED) | flagged(forest.size, forest.parent[watches])
        self.may_be_waited_for: Bools = (  # by its parent, after it has ended and with no span to show it
            sends
            & forest.in_parents_service
            & (send_ends(known, SendEnds.BEFORE_ACK) | (either & ~has_answer))
            & ~watched
        )
