"""Keeps summaries at several resolutions, so that a query of any range reads few rows.

Receivers only add rows, at level 0. Once a level's period is over, any receiver adds up the rows that were
written in it to one row of that level. A query takes the middle of its range from the coarsest level, and
its edges and the newest data from finer ones.
"""

import logging
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from otel_gap.history.database import EVENTS, SUMMARIES, TRACES, HistoryDatabase
from otel_gap.history.summary import Summary

_log = logging.getLogger(__name__)
Row = dict[str, Any]
Range = tuple[int, int]  # a first minute, and the one after the last


class Level(NamedTuple):
    """One resolution at which summaries are kept."""

    minutes: int  # its resolution, and the period in which one row's parts were written
    course_minutes: int


# Stored rows depend on these. Each is a multiple of the one before.
LEVELS = (Level(1, 1), Level(1, 1), Level(10, 1), Level(60, 10), Level(360, 60), Level(1440, 60))
_MIN_PERIODS_KEPT = 7  # so history outlasts `--keep` by a seventh at most
_MIN_COURSE_STEPS = 30
_GRACE_SECONDS = 5
_MAX_ROLLED_BYTES = 16 << 20
_MAX_DELETED = 20_000  # in one transaction
_S = SUMMARIES.c


def summary_rows(summary: Summary, level: int, written: int) -> Iterator[Row]:
    for piece in summary.trimmed().pieces():
        minutes = piece.minutes
        yield {
            "id": uuid.uuid4().hex,
            "written": written,
            "level": level,
            "rolled_up": False,
            "first_minute": int(minutes[0]),
            "last_minute": int(minutes[-1]) + LEVELS[level].course_minutes - 1,
            "data": piece.encode(),
        }


def _top_level(keep: float) -> int:
    fitting = (n for n, level in enumerate(LEVELS) if level.minutes * 60 * _MIN_PERIODS_KEPT <= keep)
    return max(fitting, default=0)


def roll_up(database: HistoryDatabase, keep: float, now: float) -> bool:
    """Does one period of each level that has one due, and says whether there was any."""
    return any([_roll_up(database, level, now) for level in range(1, _top_level(keep) + 1)])  # noqa: C419


def _roll_up(database: HistoryDatabase, level: int, now: float) -> bool:
    seconds = LEVELS[level].minutes * 60
    waiting = (_S.level == level - 1) & (_S.rolled_up == sa.false())
    columns = (_S.id, _S.written, (_S.last_minute - _S.first_minute), sa.func.length(_S.data))
    with database.transaction() as connection:
        periods = defaultdict(list)
        for row in connection.execute(sa.select(*columns).where(waiting).order_by(_S.written).limit(1000)):
            periods[row.written // seconds].append(row)
        # An old export that is sent again covers far more time than it took to write, so it does not wait.
        enough_minutes = max(120, 3 * LEVELS[level].minutes)
        due = [
            rows
            for period, rows in periods.items()
            if (period + 1) * seconds + _GRACE_SECONDS * level <= now
            or sum(row[2] for row in rows) >= enough_minutes
        ]
        if not due:
            return False
        ids, size = [], 0
        for row in due[0]:
            if size < _MAX_ROLLED_BYTES:
                ids.append(row.id)
                size += row[3]
        parts = connection.execute(sa.select(_S.id, _S.data).where(_S.id.in_(ids))).all()
    summaries = [summary for part in parts if part.data and (summary := _decoded(part))]
    rows = list(summary_rows(Summary.sum_of(summaries, *LEVELS[level]), level, due[0][-1].written))
    # Level 1 has all that level 0 has. The empty row stays, so that a retry of its write is noticed.
    changes = {"rolled_up": True} | ({"data": b""} if level == 1 else {})
    with database.transaction() as connection:
        claimed = connection.execute(SUMMARIES.update().where(waiting & _S.id.in_(ids)).values(changes))
        if claimed.rowcount != len(ids):  # another receiver was first
            connection.rollback()
        elif rows:
            connection.execute(SUMMARIES.insert(), rows)
    return True


def _decoded(row: Any) -> Summary | None:
    try:
        return Summary.decode(row.data)
    except (ValueError, OSError) as error:
        _log.warning("the stored summary %s is damaged, and is left out: %s", row.id, error)
        return None


def expire(database: HistoryDatabase, keep: float, now: float) -> bool:
    """Deletes some of what is too old, and says whether there is more. All levels lose the same periods."""
    top = _top_level(keep)
    seconds = LEVELS[top].minutes * 60 if top else 1
    before, has_more = int(now - keep) // seconds * seconds, False
    for table in (TRACES, EVENTS, SUMMARIES):
        with database.transaction() as connection:
            old = sa.select(table.c.id).where(table.c.written < before).limit(_MAX_DELETED)
            has_more |= connection.execute(table.delete().where(table.c.id.in_(old))).rowcount == _MAX_DELETED
    return has_more


def held_minutes(connection: sa.Connection) -> Range | None:
    """By the levels that know the minute, and that have all the data between them."""
    exact = (_S.level == 1) | ((_S.level == 0) & (_S.rolled_up == sa.false()))
    extremes = sa.select(sa.func.min(_S.first_minute), sa.func.max(_S.last_minute)).where(exact)
    first, last = connection.execute(extremes).one()
    return None if first is None else (first, last + 1)


class FoundSummaries(NamedTuple):
    """The summaries that cover a range, and how many could not be read."""

    summaries: list[Summary]
    course_minutes: int
    damaged: int


def read_range(connection: sa.Connection, wanted: Range, held: Range) -> FoundSummaries:
    length = min(wanted[1], held[1]) - max(wanted[0], held[0])
    top = max(
        n for n, level in enumerate(LEVELS) if n <= 2 or level.course_minutes * _MIN_COURSE_STEPS <= length
    )
    whole = [
        (-(-wanted[0] // each.minutes) * each.minutes, wanted[1] // each.minutes * each.minutes)
        for each in LEVELS
    ]
    ranges: dict[tuple[int, bool], list[Range]] = {}
    for level, (first, stop) in enumerate(whole[: top + 1]):
        ranges[level, False] = ranges[level, True] = [(first, stop)]
        if level < top and (inner := whole[level + 1])[0] < inner[1]:
            ranges[level, True] = [(first, inner[0]), (inner[1], stop)]
    # One statement, so that a roll-up meanwhile counts nothing twice.
    selects = [
        sa.select(_S.id, _S.data, *map(sa.literal, (first, stop))).where(
            _S.level == level, _S.rolled_up == rolled_up, _S.last_minute >= first, _S.first_minute < stop
        )
        for (level, rolled_up), each in ranges.items()
        for first, stop in each
        if first < stop
    ]
    summaries, damaged = [], 0
    for row in connection.execute(sa.union_all(*selects)).all() if selects else ():
        if summary := _decoded(row):
            summaries.append(summary.during([(row[2], row[3])]))
        else:
            damaged += 1
    return FoundSummaries(summaries, LEVELS[top].course_minutes, damaged)
