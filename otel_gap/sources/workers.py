"""Decodes the blocks of a large source on several cores. The decoders hold the GIL, so it takes processes."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

from otel_gap import processes
from otel_gap.sources.extents import Extent
from otel_gap.sources.limits import MIB

Result = TypeVar("Result")

_QUEUED = 3  # blocks for each worker, so that it never waits for the next
_MIN_SENT, _MAX_SENT = MIB // 64, 32 * MIB


def _decode(decode: Callable[[Any], Result], block: object) -> Result:
    return decode(block.read() if isinstance(block, Extent) else block)


def _load_decoders() -> None:
    import_module("otel_gap.sources.formats.otlp_proto")


class Pool:
    """Decodes in this process until it is started, and whenever its workers cannot."""

    def __init__(self) -> None:
        self._executor: Executor | None = None
        self._workers = 0
        self._started = False
        self._bytes = 0
        self._decoding = threading.Lock()  # it holds the GIL, so two at once would only double its memory

    @property
    def size(self) -> int:
        return 1 + self._workers

    def start(self) -> None:
        """For `run`: a worker for each core but this process's own."""
        self._start(processes.cores() - 1)
        self._submit(_load_decoders)

    def expect(self, size: int) -> None:
        """Start the workers for `map`, if so many bytes are worth it."""
        if size > processes.WORTHWHILE_BYTES and processes.cores() > 1:
            # One for each core: while this process decoded, their results would wait for its GIL.
            self._start(processes.cores())

    def _start(self, workers: int) -> None:
        if workers and not self._started:
            self._started = True
            with suppress(OSError, NotImplementedError):  # such as a system with no semaphores
                self._executor = processes.executor(min(workers, processes.MAX_WORKERS))
                self._workers = min(workers, processes.MAX_WORKERS)

    def _submit(self, work: Callable[[], Result]) -> "Future[Result] | None":
        if self._executor is None:
            return None
        try:
            return self._executor.submit(work)
        except (OSError, RuntimeError, AssertionError):  # a worker has died, or none may be started here
            self.close()
            return None

    def run(self, decode: Callable[[bytes], Result], block: bytes) -> Result:
        """One block, for any thread. A small one is not worth sending."""

        def decode_here() -> Result:
            with self._decoding:
                return decode(block)

        is_sent = _MIN_SENT < len(block) < _MAX_SENT
        return _result(self._submit(partial(decode, block)) if is_sent else None, decode_here)

    def map(
        self, decode: Callable[[Any], Result], blocks: Iterable[Any], size_of: Callable[[Any], int] = len
    ) -> Iterator[Result]:
        """What `decode` makes of each block, in order. An `Extent` is read where it is decoded."""
        waiting: deque[tuple[Future[Result] | None, Callable[[], Result]]] = deque()
        for block in blocks:
            size, work = size_of(block), partial(_decode, decode, block)
            self._bytes += size
            self.expect(self._bytes)
            waiting.append((self._submit(work) if _MIN_SENT < size < _MAX_SENT else None, work))
            while waiting and (
                size >= _MAX_SENT
                or len(waiting) > _QUEUED * self._workers
                or (future := waiting[0][0]) is None
                or future.done()
            ):
                yield _result(*waiting.popleft())
        while waiting:
            yield _result(*waiting.popleft())

    def close(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.shutdown()


def _result(future: "Future[Result] | None", decode_here: Callable[[], Result]) -> Result:
    if future is not None:
        with suppress(BrokenExecutor):
            return future.result()
    return decode_here()
