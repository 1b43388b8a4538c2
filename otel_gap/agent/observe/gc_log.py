"""Recent garbage collections as plain data. Times are Unix nanoseconds."""

from bisect import bisect_right
from operator import itemgetter

_MAX_ENTRIES = 8192
_MERGE_NS = 5_000_000  # short collections this close together share an entry, so that the log reaches far

_Entry = tuple[int, int, int, int]  # start, end, time spent in it, and that of all entries before it
_END = itemgetter(1)


class GcLog:
    """A bounded log of recent collections. One thread may add while others ask."""

    def __init__(self) -> None:
        self.ongoing: tuple[int, int] | None = None  # the start and the thread of one that has not ended
        self._entries: dict[int | None, list[_Entry]] = {}  # by thread; None for all of them

    def add(self, start: int, end: int, thread: int) -> None:
        if end <= start:  # the clock was set back
            return
        for key in (None, thread):
            entries = self._entries.setdefault(key, [])
            first, last, spent, before = entries[-1] if entries else (0, 0, 0, 0)
            if start < last:  # likewise
                self._entries[key] = [(start, end, end - start, 0)]
            elif entries and end - first < _MERGE_NS:
                entries[-1] = first, end, spent + end - start, before
            else:
                entries.append((start, end, end - start, before + spent))
        if len(self._entries[None]) > _MAX_ENTRIES:
            oldest = self._entries[None][-_MAX_ENTRIES // 2][0]
            kept = {key: each[bisect_right(each, oldest, key=_END) :] for key, each in self._entries.items()}
            self._entries = {key: each for key, each in kept.items() if each}

    def between(self, start: int, end: int, thread: int) -> tuple[int, int]:
        """The time of collections in this stretch: on that thread, and on others."""
        own, total = (_spent_between(self._entries.get(key), start, end) for key in (thread, None))
        if ongoing := self.ongoing:
            so_far = max(0, end - max(start, ongoing[0]))
            own, total = own + so_far * (ongoing[1] == thread), total + so_far
        return own, max(0, total - own)


def _spent_between(entries: list[_Entry] | None, start: int, end: int) -> int:
    return max(0, _spent_until(entries, end) - _spent_until(entries, start)) if entries else 0


def _spent_until(entries: list[_Entry], moment: int) -> int:
    first, last, spent, before = entries[min(bisect_right(entries, moment, key=_END), len(entries) - 1)]
    return before + spent * min(max(moment - first, 0), last - first) // (last - first)
