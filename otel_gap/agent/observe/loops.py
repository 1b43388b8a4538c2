"""Event loops that have stopped turning."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from otel_gap.agent.observe.open_spans import TaskHandle


@dataclass
class _Ping:
    """A callback that was given to a loop, to see whether it runs."""

    sent: float | None  # None once answered
    is_first: bool = True

    def answer(self) -> None:
        self.sent = None


class LoopPings:
    """Finds blocked event loops, by giving each a callback to run. That works for uvloop as well."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._pings: dict[int, _Ping] = {}

    def ping(self, tasks: Collection[TaskHandle], now: float) -> None:
        """Asks the running loops of these tasks, and forgets the others."""
        earlier, self._pings = self._pings, {}
        for task in {task.loop_id: task for task in tasks}.values():
            if (loop := task.loop()) is None or not loop.is_running():
                continue
            ping = earlier.get(id(loop))
            if ping and ping.sent is not None:
                ping.is_first = False
            else:
                ping = _Ping(now, is_first=ping is None)
                with suppress(RuntimeError):  # it has been closed
                    loop.call_soon_threadsafe(ping.answer)
            self._pings[id(loop)] = ping

    def is_blocked(self, task: TaskHandle, now: float) -> bool | None:
        """None while it is too early to say of this task's loop."""
        ping = self._pings.get(task.loop_id)
        if ping is None or ping.is_first:
            return None
        return ping.sent is not None and now - ping.sent >= self._patience
