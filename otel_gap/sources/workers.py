"""Decodes the blocks of a large source on several cores. The decoders hold the GIL, so it takes processes.

These are plain subprocesses: `multiprocessing` would import the user's main script again.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from otel_gap.sources.extents import Extent
from otel_gap.sources.limits import MIB
from otel_gap.sources.spans import Harvest

Block = TypeVar("Block", bytes, list[bytes])

WORTHWHILE_BYTES = 48 * MIB  # less is read before a worker has started
_MOST_WORKERS = 3  # each takes about 80 MB
_QUEUED = 3  # blocks with each worker, so that it never waits for the next
_LARGEST_SENT = 32 * MIB
_START = "import sys; sys.path[:] = sys.argv[1:]; from otel_gap.sources.workers import serve; serve()"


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


def _decoded(decode: Callable[[Any], Harvest], block: object) -> Harvest:
    return decode(block.read() if isinstance(block, Extent) else block)


def serve() -> None:
    """A worker's life. It ends when its parent closes the channel, or dies."""
    gc.freeze()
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
                    sender.submit(_send, channel, _decoded(decode, message))
        finally:
            channel.shutdown(socket.SHUT_RDWR)


class _Worker:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            for end in (self._channel, theirs):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * MIB)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, *sys.path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the parent to handle
            )
        self._sender, self._receiver = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._ready = self._receiver.submit(_receive, self._channel)
        self._replies: deque[Future[Any]] = deque(maxlen=_QUEUED)
        self._decode: object = None

    def has_room(self) -> bool:
        return self._ready.done() and (len(self._replies) < _QUEUED or self._replies[0].done())

    def submit(self, decode: object, block: object) -> Future[Harvest]:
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


def _result(reply: Future[Harvest], decode_here: Callable[[], Harvest]) -> Harvest:
    try:
        return reply.result()
    except OSError:  # the worker has died
        return decode_here()


class Pool:
    """This process and, once started, its workers."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []
        self._started = False
        self._bytes = 0

    def start(self) -> None:
        if self._started or os.name != "posix" or not sys.executable:
            return
        self._started = True
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with suppress(OSError):  # where no process can be started, this one does it all
            for _ in range(min(cores - 1, _MOST_WORKERS)):
                self._workers.append(_Worker())

    def map(self, decode: Callable[[Block], Harvest], blocks: Iterable[Block | Extent]) -> Iterator[Harvest]:
        """Each block's harvest, in order."""
        waiting: deque[tuple[Future[Harvest], Callable[[], Harvest]]] = deque()
        most_waiting = 2 * _QUEUED * (_MOST_WORKERS + 1)
        for block in blocks:
            size = sum(map(len, block)) if isinstance(block, list) else len(block)
            self._bytes += size
            if self._bytes > WORTHWHILE_BYTES:
                self.start()
            worker = next((worker for worker in self._workers if worker.has_room()), None)
            if worker and MIB < size < _LARGEST_SENT:
                waiting.append((worker.submit(decode, block), partial(_decoded, decode, block)))
            else:
                done: Future[Harvest] = Future()
                done.set_result(_decoded(decode, block))
                waiting.append((done, done.result))
            while waiting and (waiting[0][0].done() or len(waiting) > most_waiting):
                yield _result(*waiting.popleft())
        while waiting:
            yield _result(*waiting.popleft())

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
