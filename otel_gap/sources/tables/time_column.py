"""Reads a table's column of times or of durations as nanoseconds."""

import re
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from otel_gap.durations import parse_duration
from otel_gap.errors import InputError
from otel_gap.sources import arrays, times
from otel_gap.sources.limits import LATEST_NS, Unreadable
from otel_gap.sources.options import TIME_UNITS
from otel_gap.sources.tables import cells
from otel_gap.sources.tables.notation import Notation
from otel_gap.sources.times import ABSENT, INVALID, Times

_EPOCH_SECONDS = (6 * 10**8, 42 * 10**8)  # 1989 to 2103: no number is such a time in two units
_WITH_UNIT = re.compile(r"(.*\d)\s?(ns|[uµμ]s|ms|s)")
# As .NET, Kusto, PostgreSQL and pandas write a duration.
_CLOCK_DURATION = re.compile(r"(?:(\d{1,5})(?:\.| days?,? ))?(\d{1,6}):(\d\d):(\d\d(?:[.,]\d+)?)")
_ISO_DURATION = re.compile(r"P(?:(\d{1,5})D)?T(?:(\d{1,6})H)?(?:(\d{1,6})M)?(?:(\d{1,9}(?:\.\d+)?)S)?")
_DATE = r"^(?:\d{1,4}[-/.]\s?\d\d?[-/.]\s?(?:\d\d?|\d{4})(?:\D|$)|.*[\pL:].*[\pL:])"
# A spreadsheet's own count of days, in this century. A time since a trace began has fewer decimals.
_SERIAL = r"^[3-6]\d{4}[.,]\d{7,}$"
_SERIAL_OF_1970 = 25_569
_BLANKS = arrays.texts(sorted(cells.BLANKS))


class TimeColumn:
    """One column of times or durations, with the notation that its cells have shown."""

    def __init__(
        self, name: str, unit: str | None, notation: Notation, *, is_duration: bool, fallback: str | None
    ) -> None:
        """`fallback` is the unit of numbers that do not show one."""
        self.name, self._unit, self._notation = name, unit, notation
        self._is_duration, self._fallback = is_duration, fallback
        self._has_serials = False

    def observe(self, column: pa.Array) -> None:
        if not pa.types.is_temporal(column.type):
            self._notation.observe(cells.texts(column))

    def shows_fractions(self, column: pa.Array) -> bool:
        """Whether its cells have room for a fraction of a second."""
        if pa.types.is_temporal(column.type) or self._unit not in (None, "s"):
            return True
        return bool(
            pc.any(pc.match_substring_regex(cells.texts(column), r"^\d+[.,]\d+$|:\d\d[.,]\d")).as_py()
        )

    def read(self, column: pa.Array, reasons: dict[int, str]) -> Times:
        """Adds the reason for each cell that is `INVALID`."""
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            return _scaled(column.view(pa.int64()), TIME_UNITS[column.type.unit])
        texts = cells.texts(column)
        if pc.min(pc.binary_length(texts)).as_py() < 10:
            texts = pc.if_else(pc.is_in(pc.ascii_lower(texts), _BLANKS), pa.scalar(None, pa.string()), texts)
        sample = texts.drop_null()[:200]
        if not self._is_duration and self._unit is None and _most(sample, _SERIAL) and self._fallback != "s":
            self._has_serials = True
        if self._has_serials:
            found = self._plain_numbers(texts)
        elif not self._is_duration and _most(sample, _DATE):
            found = times.parse_column(texts, {}, day_first=self._notation.day_first())
        else:
            if self._unit is None and (
                numbers := sorted(filter(None, map(self._number, sample.to_pylist())))
            ):
                self._unit = self._unit_of(numbers[len(numbers) // 2])
            found = self._plain_numbers(texts)
        rows = np.flatnonzero(found == INVALID)
        if len(rows):
            found, day_first = found.copy(), self._notation.day_first()
            for row, text in zip(rows.tolist(), texts.take(arrays.numbers(rows)).to_pylist(), strict=True):
                try:
                    found[row] = self._convert(text, day_first)
                except (ValueError, InputError) as error:
                    reasons[row] = str(error)
        return found

    def _plain_numbers(self, texts: pa.Array) -> Times:
        """`INVALID` where a cell has to be looked at alone."""
        if self._unit is None:
            return np.where(arrays.to_mask(texts.is_valid()), INVALID, ABSENT)
        scale = TIME_UNITS[self._unit]
        if pc.all(pc.ascii_is_decimal(texts)).as_py():
            with suppress(pa.ArrowInvalid):
                return _scaled(texts.cast(pa.int64()), scale)
        fraction = r"(?:\.(?P<part>\d*))?" if self._notation.dot_is_decimal() and scale > 1 else "(?P<part>)"
        parts = pc.extract_regex(texts, rf"^(?P<whole>[0-8]?\d{{1,18}}){fraction}$")
        whole, part = parts.flatten()
        billionths = pc.utf8_slice_codeunits(pc.ascii_rpad(part, 9, "0"), 0, 9).cast(pa.int64())
        found = _scaled(whole.cast(pa.int64()), scale) + arrays.filled(billionths, 0) * scale // 10**9
        return np.where(arrays.to_mask(texts.is_valid()) & (found < 0), INVALID, found)

    def _is_serial(self, text: str) -> bool:
        return self._has_serials and bool(re.fullmatch(r"\d{5}(?:[.,]\d{1,20})?", text))

    def _number(self, text: str) -> int | Decimal | None:
        is_whole = self._unit == "ns" or self.name.endswith(".duration.us")  # Elastic's is an integer
        return self._notation.number(text, self.name, is_whole=is_whole, is_duration=self._is_duration)

    def _unit_of(self, typical: int | Decimal) -> str:
        for unit, scale in TIME_UNITS.items():
            seconds = int(typical * scale) // 10**9  # a `Decimal` refuses a quotient of many digits
            if not self._is_duration and _EPOCH_SECONDS[0] <= seconds <= _EPOCH_SECONDS[1]:
                return unit
        if self._fallback:
            return self._fallback
        raise Unreadable(
            f"the unit of {self.name} (such as {typical}) is ambiguous: give --time-unit s, ms, us or ns"
        )

    def _convert(self, text: str, day_first: bool) -> int:
        if self._is_serial(text):
            nanos = round((Decimal(text.replace(",", ".")) - _SERIAL_OF_1970) * 86_400_000) * 10**6
        elif (number := self._number(text)) is not None:
            if number and self._unit is None:
                self._unit = self._unit_of(number)
            nanos = int(number * TIME_UNITS[self._unit or "ns"])
        else:
            nanos = (
                self._duration(text)
                if self._is_duration
                else times.parse_timestamp(text, day_first=day_first)
            )
        if abs(nanos) >= LATEST_NS:
            raise ValueError("its time is not between 1970 and 2262")
        return nanos

    def _duration(self, text: str) -> int:
        if match := _CLOCK_DURATION.fullmatch(text) or _ISO_DURATION.fullmatch(text):
            days, hours, minutes, seconds = (Decimal(each.replace(",", ".")) for each in match.groups("0"))
            return int((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 10**9)
        if (match := _WITH_UNIT.fullmatch(text)) and (
            number := self._notation.number(match[1], self.name, is_whole=False)
        ) is not None:
            return int(number * TIME_UNITS.get(match[2], 1000))
        return round(parse_duration(text[:100]) * 1e9)


def _most(texts: pa.Array, pattern: str) -> bool:
    return bool(2 * (pc.sum(pc.match_substring_regex(texts, pattern)).as_py() or 0) > len(texts))


def _scaled(counts: pa.Array, scale: int) -> Times:
    values = arrays.filled(counts, ABSENT)
    fits = (values > -(LATEST_NS // scale)) & (values < LATEST_NS // scale)
    return np.where(fits, values * scale, np.where(values == ABSENT, ABSENT, INVALID))
