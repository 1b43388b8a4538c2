"""Event loops that have stopped turning."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


@dataclass
class _Ping:
    sent: float | None  # None once answered
    is_first: bool = True

    def answer(self) -> None:
        self.sent = None


class Loops:
    """A loop that does not run a callback it is given is blocked. That holds for uvloop as well."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._pings: dict[int, _Ping] = {}

    def ping(self, loops: Collection[Any], now: float) -> None:
        """Asks these loops, and forgets the others."""
        earlier, self._pings = self._pings, {}
        for loop in loops:
            ping = earlier.get(id(loop))
            if ping and ping.sent is not None:
                ping.is_first = False
            else:
                ping = _Ping(now, is_first=ping is None)
                with suppress(RuntimeError):  # it has been closed
                    loop.call_soon_threadsafe(ping.answer)
            self._pings[id(loop)] = ping

    def is_blocked(self, loop: object, now: float) -> bool | None:
        """None while it is too early to say."""
        ping = self._pings.get(id(loop))
        if ping is None or ping.is_first:
            return None
        return ping.sent is not None and now - ping.sent >= self._patience
