"""One export request, whichever way it came: refuse it, or hold its spans."""

import asyncio
import gzip
import io
import threading
import time
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from otel_gap.errors import InputError
from otel_gap.receiver.decoding import Decoder
from otel_gap.receiver.holding import HeldTraces
from otel_gap.receiver.settings import ServeSettings
from otel_gap.receiver.splitting import TooMany
from otel_gap.sources.workers import Pool

RETRY_AFTER_SECONDS = 2
_MIN_ROOM = 32 << 20  # so that a Collector's usual batch fits, however small `--max-memory` is


class RefusalReason(StrEnum):
    """Why a request is refused."""

    BUSY = "busy"  # the only one after which a sender tries again
    MALFORMED = "malformed"
    TOO_LARGE = "too-large"
    UNAUTHENTICATED = "unauthenticated"
    UNSUPPORTED = "unsupported"


class Refusal(Exception):
    """A request that is not accepted, with the reason for its sender."""

    def __init__(self, reason: RefusalReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Intake:
    """Checks and decodes requests, for HTTP and gRPC alike."""

    def __init__(self, holding: HeldTraces, decoders: Pool, settings: ServeSettings) -> None:
        self._holding, self._decoders = holding, decoders
        room = max(settings.max_held_bytes, _MIN_ROOM)
        self._decode = {is_json: Decoder(is_json, settings.labels, room) for is_json in (False, True)}
        self.max_request_bytes = min(settings.max_request_bytes, room)
        self._limited_by = (
            "--max-request" if settings.max_request_bytes <= room else "what --max-memory allows"
        )
        # More at once would only take more memory. They are its own, so that no slow page holds up a sender.
        self._threads = ThreadPoolExecutor(decoders.size, "intake")
        self._adding = threading.Lock()
        self._counting = threading.Lock()
        self.closed = False
        self.refused = Counter(dict.fromkeys(RefusalReason, 0))
        self.accepted_spans = 0
        self.rejected_spans = 0
        self.own_spans = 0

    def refusal(self, reason: RefusalReason, message: str) -> Refusal:
        with self._counting:
            self.refused[reason] += 1
        return Refusal(reason, message)

    def check_room(self) -> None:
        if self.closed:
            raise self.refusal(RefusalReason.BUSY, "the receiver is shutting down")
        if self._holding.full:
            raise self.refusal(RefusalReason.BUSY, "the receiver holds as much as --max-memory allows")

    def check_size(self, size: int) -> None:
        if size > self.max_request_bytes:
            limit = f"{self._limited_by} ({self.max_request_bytes >> 20} MiB)"
            raise self.refusal(RefusalReason.TOO_LARGE, f"the request is larger than {limit}")

    def check_in_memory(self, size: int) -> None:
        """`size` is that of all the bodies that one protocol holds."""
        if size > 2 * self.max_request_bytes:
            raise self.refusal(RefusalReason.BUSY, "too many large requests are coming in at once")

    async def accept(
        self, body: bytes, *, is_json: bool, gzipped: bool = False
    ) -> ExportTraceServiceResponse:
        return await asyncio.wrap_future(self._threads.submit(self._accept, body, is_json, gzipped))

    def _accept(self, body: bytes, is_json: bool, gzipped: bool) -> ExportTraceServiceResponse:
        self.check_room()
        try:
            decoded, own = self._decoders.run(
                self._decode[is_json], self._inflated(body) if gzipped else body
            )
        except InputError as error:
            raise self.refusal(RefusalReason.MALFORMED, str(error)) from None
        except TooMany as error:
            message = f"the request holds {error}: send smaller batches, or raise --max-memory"
            raise self.refusal(RefusalReason.TOO_LARGE, message) from None
        skipped = decoded.skipped
        with self._adding:
            self.check_room()
            for batch in decoded.batches:
                self._holding.add(batch, time.monotonic())
                self.accepted_spans += batch.num_rows
            self.rejected_spans += skipped.count
            self.own_spans += own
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
            plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(self.max_request_bytes + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the body is not gzip: {error}") from None
        self.check_size(len(plain))
        return plain
