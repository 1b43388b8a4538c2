"""How a saved table writes numbers and dates, where one cell cannot tell: `4,016` and `10/9/2025`.

The table's other cells settle it. If none does, dates take the order that puts them closer together, or else
the month first with slashes and the day first otherwise; a number that is in doubt refuses the table. JSON
rows are settled a few thousand at a time.
"""

import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from unicodedata import normalize

import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.sources import times
from otel_gap.sources.limits import Unreadable

_NUMBER = re.compile(r"[+-]?(?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d{1,2})?")
_GROUPED = re.compile(r"([+-]?\d{1,3}([,.\s'\u2019_])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,](\d*))?")
_ROUNDED = re.compile(r"\d(?:[.,]\d{1,8})?E\+(\d\d)")  # a spreadsheet's rendering of a long number
_EITHER = r"-?[1-9]\d{0,2}[MARK]\d{3}"  # thousands or decimals
_EITHER_MARK = re.compile(_EITHER.replace("MARK", ".,"))
# Numbers in which MARK can only be the decimal mark, or OTHER only that of thousands.
_PROOF = (
    r"^-?(?:\d*[MARK](?:\d\d?|\d{4,})|(?:0|\d{4,})[MARK]\d+"
    r"|[\d\pZ'OTHER]+[\pZ'OTHER]\d{3}[MARK]\d+|\d+(?:[OTHER]\d{2,3}){2,})$"
)


def _any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


@dataclass
class Notation:
    """What the cells seen so far have shown."""

    has_semicolons: bool = False  # as CSV has where the decimal mark is a comma
    _decimal_marks: set[str] = field(default_factory=set)
    _doubtful_marks: set[str] = field(default_factory=set)
    _dates: set[str] = field(default_factory=set)  # those with the year last

    def observe(self, cells: pa.Array) -> None:
        if not _any(cells, r"^[^:]*[.,/]|^\d\d?-"):
            return
        for mark, other in (".,", ",."):
            if _any(cells, _PROOF.replace("MARK", mark).replace("OTHER", other)):
                self._decimal_marks.add(mark)
            elif _any(cells, f"^{_EITHER.replace('MARK', mark)}$") and (
                mark == "," or (self.has_semicolons and _any(cells, r"^\d+$"))
            ):
                self._doubtful_marks.add(mark)
        if _any(cells, r"^\d\d?[./-] ?\d\d?[./-]"):
            found = times.dates_with_year_last(pc.utf8_slice_codeunits(cells, 0, 13).unique().to_pylist())
            self._dates.update(date for date in found if _day(date, True) or _day(date, False))

    def is_settled(self) -> bool:
        """Whether further cells could not change how these are read."""
        return not self.dates_are_in_doubt() and bool(self._decimal_marks or not self._doubtful_marks)

    def dot_is_decimal(self) -> bool:
        return "." in self._decimal_marks or not (self._decimal_marks or "." in self._doubtful_marks)

    def number(
        self, text: str, column: str, *, is_whole: bool, is_duration: bool = True
    ) -> int | Decimal | None:
        """`is_whole` says that the column can have no fractions."""
        if text.isdecimal() and len(text) < 30:
            return int(text)
        text = normalize("NFKC", text).replace("\u2212", "-").removeprefix("'")
        if (rounded := _ROUNDED.fullmatch(text)) and int(rounded[1]) >= (11 if is_duration else 9):
            raise Unreadable(
                f"a spreadsheet has rounded the times in {column}, as in {text}: export them again as text"
            )
        is_fraction = bool(_EITHER_MARK.fullmatch(text)) and not is_whole and self._is_decimal(text, column)
        if not is_fraction and not text.lstrip("+-").startswith("0") and (match := _GROUPED.fullmatch(text)):
            text = f"{match[1].replace(match[2], '')}.{match[3] or ''}"
        text = text.replace(",", ".")
        return Decimal(text) if _NUMBER.fullmatch(text) else None

    def _is_decimal(self, text: str, column: str) -> bool:
        if len(self._decimal_marks) == 1:
            return text[-4] in self._decimal_marks
        if text[-4] == "." and self.dot_is_decimal():
            return True
        mark = "comma" if text[-4] == "," else "dot"
        raise Unreadable(
            f"the {mark} of {text} in {column} may mark thousands or decimals: save plain numbers"
        )

    def _days(self, day_first: bool) -> list[int]:
        return [day for date in self._dates if (day := _day(date, day_first))]

    def dates_are_in_doubt(self) -> bool:
        one, other = self._days(True), self._days(False)
        return len(one) == len(other) and one != other

    def day_first(self) -> bool:
        """The order in which more of the dates exist; failing that, lie closer together; or is usual."""

        def rank(day_first: bool) -> tuple[int, int, bool]:
            days = self._days(day_first)
            is_usual = day_first != any("/" in date for date in self._dates)
            return len(days), min(days, default=0) - max(days, default=0), is_usual

        return rank(True) > rank(False)

    def remark(self) -> str:
        """For a table whose dates are in doubt."""
        day_first = self.day_first()
        date = min(date for date in self._dates if _day(date, True) != _day(date, False))
        taken = datetime.fromtimestamp(_day(date, day_first) // 10**9, UTC)
        return (
            f"its dates do not show which is the day and which the month: "
            f"took the {'day' if day_first else 'month'} first, so {date} is {taken.day} {taken:%B %Y}"
        )


def _day(date: str, day_first: bool) -> int:
    """Its midnight, or 0 if there is no such date."""
    try:
        return max(times.parse_timestamp(date, day_first=day_first), 0)
    except ValueError:
        return 0
