"""Makes one parser's inputs, and reads each as `otel-gap` would."""

import random
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import otel_gap
from benchmarks.fuzz.dumps import dump_outcome
from benchmarks.fuzz.targets import TARGETS
from otel_gap.errors import InputError
from otel_gap.sources.options import ReadLog, ReadOptions
from otel_gap.sources.reader import read

_ANALYZE_EVERY = 25  # what a parser lets through must not break the analysis, which takes far longer
_MAX_KEPT_INPUTS, _MAX_KEPT_BYTES = 300, 30_000


def outcome(path: Path, beside: Sequence[Path] = ()) -> tuple[int, str]:
    """The number of spans, and the messages. Any exception from here is a fault.

    A recording is read `beside` its traces, and gives the number of its events instead.
    """
    log, spans = ReadLog(recordings=[] if beside else None), 0
    try:
        for batch in read([path, *beside[:1]], ReadOptions(), log):
            batch.validate(full=True)
            spans += len(batch)
    except InputError as error:
        return 0, str(error)
    if beside:
        spans = sum(len(chunk.events) for chunk in log.recordings)
        for chunk in log.recordings:
            for decode_stack in chunk.stacks:
                decode_stack()
    return spans, " ".join(log.warnings)


class Trials:
    """An input that still has spans and brings a new kind of message is kept, to be mutated further."""

    def __init__(self, name: str, seed: int, path: Path) -> None:
        self.path = path
        self.count = self.with_spans = 0
        self._random = random.Random(f"{name} {seed}")
        self._mutations, self._beside = TARGETS[name].mutations, TARGETS[name].beside
        self._seeds, self._kept = TARGETS[name].seeds(), []
        self._messages, self._is_dump = set(), TARGETS[name].is_dump

    def outcome(self, data: bytes) -> tuple[int, str]:
        self.path.write_bytes(data)
        return dump_outcome(self.path) if self._is_dump else outcome(self.path, self._beside)

    def run_one(self) -> None:
        data = self._random.choice(self._random.choice((self._seeds, self._kept)) or self._seeds)
        for mutate in self._random.choices(self._mutations, k=self._random.choice((1, 1, 2, 3))):
            data = mutate(self._random, data)
        self.count += 1
        spans, message = self.outcome(data)
        self.with_spans += spans > 0
        if spans and not self._is_dump and self.count % _ANALYZE_EVERY == 0:
            with suppress(*[InputError] * bool(self._beside)):  # a recording may now fit several processes
                otel_gap.analyze([self.path, *self._beside])
        message = re.sub(r"\d+|'.*?'", "", message)
        if spans and message not in self._messages and len(data) < _MAX_KEPT_BYTES:
            self._messages.add(message)
            self._kept = [*self._kept[-_MAX_KEPT_INPUTS:], data]
