"""One export request, whichever way it came: refuse it, or hold its spans."""

import gzip
import io
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from enum import StrEnum

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_gap.errors import InputError
from otel_gap.receiver.holding import Holding
from otel_gap.sources.spans import DecodedSpans
from otel_gap.sources.workers import Pool

Decode = Callable[[bytes], DecodedSpans]
RETRY_AFTER_SECONDS = 2


class Reason(StrEnum):
    BUSY = "busy"  # the only one after which a sender tries again
    MALFORMED = "malformed"
    TOO_LARGE = "too-large"
    UNAUTHENTICATED = "unauthenticated"
    UNSUPPORTED = "unsupported"


class Refusal(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Intake:
    def __init__(self, holding: Holding, decoders: Pool, max_request_bytes: int) -> None:
        self._holding = holding
        self._max_request_bytes = max_request_bytes
        self._decoders = decoders
        self._turns = threading.Semaphore(decoders.size)  # more at once would only take more memory
        self._adding = threading.Lock()
        self._counting = threading.Lock()
        self.closed = False
        self.refused = Counter(dict.fromkeys(Reason, 0))
        self.accepted_spans = 0
        self.rejected_spans = 0

    def refusal(self, reason: Reason, message: str) -> Refusal:
        with self._counting:
            self.refused[reason] += 1
        return Refusal(reason, message)

    def check_room(self) -> None:
        if self.closed:
            raise self.refusal(Reason.BUSY, "the receiver is shutting down")
        if self._holding.full:
            raise self.refusal(Reason.BUSY, "the receiver holds as much as --max-memory allows")

    def check_size(self, size: int) -> None:
        if size > self._max_request_bytes:
            limit = self._max_request_bytes >> 20
            raise self.refusal(Reason.TOO_LARGE, f"the request is larger than --max-request ({limit} MiB)")

    def accept(self, body: bytes, decode: Decode, *, gzipped: bool = False) -> ExportTraceServiceResponse:
        with self._turns:
            self.check_room()
            try:
                harvest = self._decoders.run(decode, self._inflated(body) if gzipped else body)
            except InputError as error:
                raise self.refusal(Reason.MALFORMED, str(error)) from None
            skipped = harvest.skipped
            with self._adding:
                self.check_room()
                for batch in harvest.batches:
                    self._holding.add(batch, time.monotonic())
                    self.accepted_spans += batch.num_rows
                self.rejected_spans += skipped.count
        response = ExportTraceServiceResponse()
        if skipped.count:
            response.partial_success.rejected_spans = skipped.count
            response.partial_success.error_message = skipped.first[0][1]
        return response

    def close(self) -> None:
        """Once this returns, nothing more is added."""
        with self._adding:
            self.closed = True

    def _inflated(self, body: bytes) -> bytes:
        try:
            plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self._max_request_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the body is not gzip: {error}") from None
        self.check_size(len(plain))
        return plain
