"""Follows each stall from its first report, through its updates, to its end."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from otel_gap.agent.stalls.findings import FoundStall
from otel_gap.agent.stalls.reporter import StallReporter
from otel_gap.agent.stalls.suspects import StallSuspect
from otel_gap.threads.result import Stall

Mark = tuple[str, float]  # a suspect's key and its last progress: it changes as soon as the suspect moves

_FIRST_PAUSE = 2.0  # seconds before an update; it doubles with each
_MAX_PAUSE = 300.0
_MAX_NEW = 10  # stalls reported from one look, worst first; the others follow in later looks


@dataclass(slots=True)
class _Episode:
    """One stall that has not cleared, and what was last reported of it."""

    identity: str
    since: float
    marks: set[Mark]
    latest: Stall
    reported: Stall
    reported_at: float
    pause: float = _FIRST_PAUSE


def marks_of(suspects: Iterable[StallSuspect]) -> set[Mark]:
    return {(suspect.key, suspect.since) for suspect in suspects}


class Episodes:
    """The stalls that have been reported and have not cleared."""

    def __init__(self, reporter: StallReporter) -> None:
        self._reporter = reporter
        self._open: list[_Episode] = []

    def marks(self) -> set[Mark]:
        return {mark for episode in self._open for mark in episode.marks}

    def keep(self, marks: set[Mark], now: float) -> None:
        """Ends the stalls whose suspects have all moved on."""
        over = [episode for episode in self._open if episode.marks.isdisjoint(marks)]
        self._open = [episode for episode in self._open if not episode.marks.isdisjoint(marks)]
        self._end(over, now)

    def update(self, findings: list[FoundStall], now: float) -> None:
        known = {mark: episode for episode in self._open for mark in episode.marks}
        continued: dict[str, _Episode] = {}
        new = []
        for finding in findings:
            marks = marks_of(finding.suspects)
            earlier = min((known[mark] for mark in marks if mark in known), key=_start, default=None)
            if earlier is None:
                new.append(finding)
            elif earlier.identity in continued:  # threads that still move can part for a moment
                earlier.marks |= marks
            else:
                continued[earlier.identity] = earlier
                earlier.marks, earlier.latest = marks, finding.stall
                self._report_change(earlier, finding, now)
        # One that has become part of another is not over, and so gets no word.
        explained = {mark for finding in findings for mark in marks_of(finding.suspects)}
        over = [
            episode
            for episode in self._open
            if episode.identity not in continued and episode.marks.isdisjoint(explained)
        ]
        self._open = [*continued.values(), *(self._begin(finding, now) for finding in new[:_MAX_NEW])]
        self._end(over, now)

    def _end(self, episodes: list[_Episode], now: float) -> None:
        self._show()  # first, so that the gauges agree with the log
        for episode in episodes:
            self._reporter.cleared(episode.identity, episode.latest, now - episode.since)

    def _begin(self, finding: FoundStall, now: float) -> _Episode:
        since = min(suspect.since for suspect in finding.suspects)
        identity = os.urandom(8).hex()  # the `random` module's sequence is the application's
        episode = _Episode(identity, since, marks_of(finding.suspects), finding.stall, finding.stall, now)
        self._reporter.show(self._oldest([*self._open, episode]))  # the gauges agree with the span
        self._reporter.report(identity, finding, now - since, is_update=False)
        return episode

    def _report_change(self, episode: _Episode, finding: FoundStall, now: float) -> None:
        before, stall = episode.reported, finding.stall
        changed = _size(stall) > _size(before) or stall.kind != before.kind
        changed |= stall.root != before.root and not stall.peers
        if changed and now - episode.reported_at >= episode.pause:
            episode.reported, episode.reported_at = stall, now
            episode.pause = min(2 * episode.pause, _MAX_PAUSE)
            self._show()
            self._reporter.report(episode.identity, finding, now - episode.since, is_update=True)

    def _show(self) -> None:
        self._reporter.show(self._oldest(self._open))

    @staticmethod
    def _oldest(episodes: list[_Episode]) -> tuple[float, int] | None:
        oldest = min(episodes, key=_start, default=None)
        return (oldest.since, _size(oldest.latest)) if oldest else None


def _size(stall: Stall) -> int:
    return stall.blocked + stall.peers


def _start(episode: _Episode) -> float:
    return episode.since
