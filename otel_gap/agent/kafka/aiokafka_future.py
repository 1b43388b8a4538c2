"""The future that aiokafka's `send` returns under the agent, which notices who waits for it.

It is a subclass of `asyncio.Future` with the same result or exception. `gather`, `wait`, `wait_for` and
`shield` count as waiting; one call on many futures is one span. A cancelled wait is an error span that says
in which phase the record was; the client sends the record all the same, and its outcome is still reported.
"""

import asyncio
import sys
from collections.abc import Callable, Generator
from contextvars import Context, copy_context
from time import monotonic_ns
from typing import Any

from otel_gap.agent.guard import guarded
from otel_gap.agent.kafka.progress import NOTES, SentRecord, slowest
from otel_gap.agent.kafka.recorder import Recorder, calling_line

# These functions of asyncio wait without `await`: each adds one callback to all the futures that it is given.
_CALLBACKS = {
    "gather": "_done_callback",
    "_wait": "_on_completion",
    "shield": "_inner_done_callback",
    "wait_for": "_release_waiter",  # until Python 3.11
}


class DeliveryFuture(asyncio.Future[Any]):
    """A future that mirrors the client's own, which is written in C and takes no hook.

    Cancelling it leaves that one alone. The client sends the record either way, so the outcome still shows.
    """

    def __init__(self, original: asyncio.Future[Any], record: SentRecord, recorder: Recorder) -> None:
        super().__init__(loop=original.get_loop())
        self._record = record
        self._recorder = recorder
        self._error: BaseException | None = None  # asking `exception()` would silence asyncio's warning
        original.add_done_callback(self._mirror)

    def _mirror(self, original: asyncio.Future[Any]) -> None:
        if original.cancelled():
            self.cancel()
            return
        self._error = error = original.exception()
        if not self.done():
            if error is None:
                self.set_result(original.result())
            else:
                self.set_exception(error)
        self._recorder.settled(self._record, error)

    def __await__(self) -> Generator[Any, None, Any]:
        if self.done() and self._error is None and not self.cancelled():
            return self.result()
        record, started = self._record, monotonic_ns()
        record.waiters += 1
        try:
            result = yield from super().__await__()
        except (Exception, asyncio.CancelledError) as error:
            self._recorder.waited(record.topic, started, record, error)
            raise
        finally:
            record.waiters -= 1
        self._recorder.waited(record.topic, started, record, None)
        return result

    __iter__ = __await__

    def add_done_callback(self, fn: Callable[[Any], object], /, *, context: Context | None = None) -> None:
        self._note_waiter(fn)  # first, so that the span is made before the waiter goes on
        super().add_done_callback(fn, context=copy_context() if context is None else context)

    def remove_done_callback(self, fn: Callable[[Any], object], /) -> int:
        if isinstance(wait := getattr(fn, NOTES, None), _JointWait):
            wait.give_up()
        return super().remove_done_callback(fn)

    @guarded
    def _note_waiter(self, callback: Any) -> None:
        caller = sys._getframe(2).f_back  # past the guard and `add_done_callback`
        if caller is None or caller.f_globals is not vars(asyncio.tasks) or self.done():
            return
        helper = caller.f_code.co_name
        if getattr(getattr(callback, "func", callback), "__name__", "") == _CALLBACKS.get(helper):
            wait = getattr(callback, NOTES, None)
            if wait is None:
                wait = _JointWait(self._recorder, gives_up_quietly=helper == "_wait")
                setattr(callback, NOTES, wait)
            wait.add(self._record)
            super().add_done_callback(wait.count)


class _JointWait:
    """One wait for several records, which lasts until all are answered or the waiter gives up."""

    def __init__(self, recorder: Recorder, *, gives_up_quietly: bool) -> None:
        self._recorder = recorder
        self._gives_up_quietly = gives_up_quietly
        self._context = copy_context()
        self._line = calling_line()
        self._started = monotonic_ns()
        self._records: list[SentRecord] = []
        self._left = 0
        self._failed: SentRecord | None = None
        self._error: BaseException | None = None

    def add(self, record: SentRecord) -> None:
        record.waiters += 1
        self._records.append(record)
        self._left += 1

    @guarded
    def count(self, future: DeliveryFuture) -> None:
        error = asyncio.CancelledError() if future.cancelled() else future._error
        if self._error is None and error is not None:
            self._failed, self._error = future._record, error
        self._left -= 1
        if not self._left:
            self._end()

    @guarded
    def give_up(self) -> None:
        if self._error is None and not self._gives_up_quietly:
            self._error = asyncio.CancelledError()
        self._end()

    def _end(self) -> None:
        records, self._records = self._records, []
        for each in records:
            each.waiters -= 1
        if records and (record := self._failed or slowest(records)):
            arguments = (record.topic, self._started, record, self._error)
            self._context.run(self._recorder.waited, *arguments, details=self._line)
