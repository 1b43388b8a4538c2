"""Decodes the blocks of a large source on several cores. The decoders hold the GIL, so it takes processes."""

import gc
import pickle
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from otel_gap import processes
from otel_gap.sources.extents import Extent
from otel_gap.sources.limits import MIB
from otel_gap.sources.spans import DecodedSpans

Block = TypeVar("Block", bytes, list[bytes])
Reply = Future[DecodedSpans | None]

_QUEUED = 3  # blocks with each worker, so that it never waits for the next
_SMALLEST_SENT, _LARGEST_SENT = MIB // 64, 32 * MIB


def _send(channel: socket.socket, value: object) -> None:
    data = value if isinstance(value, bytes) else pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    channel.sendall((2 * len(data) + (data is value)).to_bytes(8))
    channel.sendall(data)


def _receive_exactly(channel: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        # In one call, since each further one would wait for the GIL.
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionError("the other process has ended")
        data += more
    return data


def _receive(channel: socket.socket) -> Any:
    size, is_bytes = divmod(int.from_bytes(_receive_exactly(channel, 8)), 2)
    data = _receive_exactly(channel, size)
    return data if is_bytes else pickle.loads(data)


def _decoded(decode: Callable[[Any], DecodedSpans], block: object) -> DecodedSpans:
    return decode(block.read() if isinstance(block, Extent) else block)


def _attempted(decode: Callable[[Any], DecodedSpans], block: object) -> DecodedSpans | None:
    """After a failure, the parent does it again and meets the error itself."""
    try:
        return _decoded(decode, block)
    except Exception:
        return None


def serve() -> None:
    """A worker's life. It ends when its parent closes the channel, or dies."""
    gc.freeze()
    gc.set_threshold(processes.GC_THRESHOLD)
    channel = socket.socket(fileno=sys.stdin.fileno())
    with suppress(ConnectionError), ThreadPoolExecutor(1) as receiver, ThreadPoolExecutor(1) as sender:
        _send(channel, "ready")
        upcoming = receiver.submit(_receive, channel)
        try:
            while True:
                message = upcoming.result()
                upcoming = receiver.submit(_receive, channel)
                if callable(message):
                    decode = message
                else:
                    sent = sender.submit(_send, channel, _attempted(decode, message))
                    if isinstance(message, bytes) and len(message) < MIB:
                        sent.result()  # someone waits for it, and the next block would keep the GIL
        finally:
            channel.shutdown(socket.SHUT_RDWR)


class _Worker:
    def __init__(self, child: processes.Child) -> None:
        self._process, self._channel = child
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._ready = self._receiver.submit(_receive, self._channel)
        self._replies: deque[Future[Any]] = deque(maxlen=_QUEUED)
        self._decode: object = None

    def has_room(self) -> bool:
        return self._ready.done() and (len(self._replies) < _QUEUED or self._replies[0].done())

    def backlog(self) -> int:
        return sum(not reply.done() for reply in self._replies)

    def submit(self, decode: object, block: object) -> Reply:
        if decode is not self._decode:
            self._decode = decode
            self._sender.submit(_send, self._channel, decode)
        self._sender.submit(_send, self._channel, block)
        self._replies.append(self._receiver.submit(_receive, self._channel))
        return self._replies[-1]

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._sender.shutdown(cancel_futures=True)
        self._receiver.shutdown(cancel_futures=True)
        self._channel.close()


def _result(reply: Reply, decode_here: Callable[[], DecodedSpans]) -> DecodedSpans:
    try:
        return reply.result() or decode_here()
    except OSError:  # the worker has died
        return decode_here()


class Pool:
    """This process and, once started, its workers."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._started = False
        self._bytes = 0
        self._submitting = threading.Lock()
        self._decoding = threading.Lock()  # it holds the GIL, so two at once would only double its memory

    @property
    def size(self) -> int:
        return 1 + len(self._workers)

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._workers = [_Worker(child) for child in processes.start()]

    def run(self, decode: Callable[[bytes], DecodedSpans], block: bytes) -> DecodedSpans:
        """One block, for any thread. A small one is not worth sending."""

        def decode_here() -> DecodedSpans:
            with self._decoding:
                return decode(block)

        if not (self._workers and _SMALLEST_SENT < len(block) < _LARGEST_SENT):
            return decode_here()
        with self._submitting:
            reply = min(self._workers, key=_Worker.backlog).submit(decode, block)
        return _result(reply, decode_here)

    def map(
        self, decode: Callable[[Block], DecodedSpans], blocks: Iterable[Block | Extent]
    ) -> Iterator[DecodedSpans]:
        """Each block's spans, in order."""
        waiting: deque[tuple[Reply, Callable[[], DecodedSpans]]] = deque()
        max_waiting = 2 * _QUEUED * (processes.MAX_WORKERS + 1)
        for block in blocks:
            size = sum(map(len, block)) if isinstance(block, list) else len(block)
            self._bytes += size
            if self._bytes > processes.WORTHWHILE_BYTES:
                self.start()
            worker = next((worker for worker in self._workers if worker.has_room()), None)
            if worker and MIB < size < _LARGEST_SENT:
                waiting.append((worker.submit(decode, block), partial(_decoded, decode, block)))
            else:
                done: Future[Any] = Future()
                done.set_result(_decoded(decode, block))
                waiting.append((done, done.result))
            while waiting and (waiting[0][0].done() or len(waiting) > max_waiting):
                yield _result(*waiting.popleft())
        while waiting:
            yield _result(*waiting.popleft())

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
