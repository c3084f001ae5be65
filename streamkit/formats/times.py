"""Cells as times: ISO 8601, epoch numbers, a given format, or Arrow's own dates and timestamps."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import SECOND
from streamkit.api.times import EARLIEST, LATEST
from streamkit.config.source import Time
from streamkit.config.time_format import pattern_of, zone_of
from streamkit.formats.arrow import Array, Int64s, Mask, cast_all, mask, matching, only, present, to_numpy
from streamkit.formats.cells import Causes, as_text, trimmed
from streamkit.formats.dates import CLEAR_FORMS, read_dates
from streamkit.formats.numbers import MISSING, PLAIN, floats
from streamkit.formats.zones import Zone

_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_SIZES = np.array([10**11, 10**14, 10**17])
"""Epoch numbers from these sizes on are milliseconds, microseconds and nanoseconds."""
_ISO = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?"
_ISO_FORMS = {
    pa.timestamp("ns", "UTC"): _ISO + r"(?:Z|[-+][01]\d:[0-5]\d)",
    pa.timestamp("ns"): _ISO,
}
_DIGIT_DATE = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:(?:[01]\d|2[0-3])[0-5]\d(?:[0-5]\d)?)?"
_DIGIT_DATES = [(19 * 10**n, 21 * 10**n) for n in (6, 10, 12)]
_EXCEL_EPOCH = 25_569
_EXCEL_DAYS = (36_526, 54_789)
"""How a spreadsheet numbers the first days of 1970, and of 2000 and 2050."""

_ABSENT = "is missing, and every record needs a time"
_OUT_OF_RANGE = "is not a time between the years 1700 and 2200; for epoch numbers, check the time's unit"
_DAY_OR_MONTH = (
    "holds a date whose day and month are never guessed; set the time's format, "
    "such as %d/%m/%Y %H:%M:%S or %m/%d/%Y %H:%M:%S"
)
_DATE_OR_EPOCH = "may be a date in digits or an epoch number; set the time's format, such as %Y%m%d, or its unit"
_DAYS_OR_SECONDS = "may be a spreadsheet's number of a day, or seconds; set the time's unit to excel or s"
_NO_TIME = "is not a time in ISO 8601 or an epoch number; for other forms, set the time's format"


@dataclass
class _Found:
    """The times of a column, as they are found."""

    times: Int64s
    local: Mask
    open: Mask
    """The rows that have neither a time nor a cause yet."""
    causes: Causes = field(default_factory=dict)
    guessed_unit: bool = False

    def take(self, rows: Mask, times: Int64s, local: Mask | bool) -> None:
        rows = rows & self.open
        np.copyto(self.times, times, where=rows)
        self.local |= rows & local
        self.open &= ~rows

    def refuse(self, rows: Mask, cause: str) -> None:
        if (rows := rows & self.open).any():
            found = np.flatnonzero(rows)
            self.causes[cause] = np.union1d(self.causes[cause], found) if cause in self.causes else found
            self.open &= ~rows


class TimeReader:
    """Reads the times of one file or topic."""

    def __init__(self, time: Time, *, live: bool, state: dict[str, Any] | None = None) -> None:
        self._time = time
        self._pattern = time.format and pattern_of(time.format)
        self._zone = Zone(zone_of(time.timezone), live=live, state=state) if time.timezone else None
        self._like_excel: bool | None = False if live else None
        """Whether a finished file's first times were all numbers such as a spreadsheet has for days."""

    def state(self) -> dict[str, Any]:
        return self._zone.state() if self._zone else {}

    def read(self, columns: list[Array], keys: Array | None) -> tuple[Int64s, Causes]:
        """Nanoseconds in UTC, from one column or from a date and a time of day."""
        cells = columns[0] if len(columns) == 1 else _joined(*columns)
        found = _Found(np.zeros(len(cells), np.int64), np.zeros(len(cells), bool), np.ones(len(cells), bool))
        found.refuse(~present(cells), _ABSENT)
        if pa.types.is_duration(cells.type):  # since the epoch, as a number is
            cells = cells.view(pa.timestamp(cells.type.unit, "UTC"))
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            stamps = cells.cast(pa.timestamp("ms")) if pa.types.is_date(cells.type) else cells
            counts = to_numpy(stamps.view(pa.int64()), 0)
            found.take(found.open, _scaled(counts, _UNITS[stamps.type.unit]), stamps.type.tz is None)
        elif not self._pattern and (pa.types.is_signed_integer(cells.type) or pa.types.is_floating(cells.type)):
            wide = pa.float64() if pa.types.is_floating(cells.type) else pa.int64()
            self._read_epochs(found, to_numpy(cells.cast(wide), 0), found.open.copy())
        else:
            texts, causes = as_text(cells)
            for cause, rows in causes.items():
                found.causes[cause], found.open[rows] = rows, False
            found.refuse(~present(texts), _ABSENT)  # JSON's null is a cell like any other until it is text
            self._read_texts(found, texts)
        usable = np.ones(len(cells), bool)
        for rows in found.causes.values():
            usable[rows] = False
        if (outside := usable & ((found.times < EARLIEST) | (found.times >= LATEST))).any():
            found.causes[_OUT_OF_RANGE] = np.flatnonzero(outside)
        if self._like_excel is None and usable.any():
            self._like_excel = found.guessed_unit and bool(_like_excel(found.times[usable]).all())
        if self._like_excel:
            found.causes[_DAYS_OR_SECONDS] = np.flatnonzero(usable & _like_excel(found.times))
            usable[found.causes[_DAYS_OR_SECONDS]] = False
        if not self._zone:
            return found.times, found.causes
        usable &= ~outside if keys is None else ~outside & present(keys)
        times, never = self._zone.to_utc(found.times, found.local, usable, keys)
        gap = f"is a local time that a clock change skips in {self._time.timezone}; check the timezone"
        return times, found.causes | {gap: never}

    def _read_texts(self, found: _Found, texts: Array) -> None:
        if not self._pattern and self._all_alike(found, texts):
            return
        texts = trimmed(texts)
        if self._pattern:
            self._read_form(found, texts, self._pattern)
        else:
            self._read_clear_forms(found, texts)
        if not found.open.any():
            return
        texts = only(texts, found.open)
        found.refuse(mask(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING))) | ~present(texts), _ABSENT)
        if self._pattern:
            found.refuse(found.open, f"is not a time in the format {self._time.format}; check the time's format")
        found.refuse(matching(texts, r"\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{4})(?:\D.*)?"), _DAY_OR_MONTH)
        found.refuse(matching(texts, r"\d\d?:\d\d(?::[\d.,]+)?"), "has no date; name a date field and a time field")
        found.refuse(found.open, _NO_TIME)

    def _all_alike(self, found: _Found, texts: Array) -> bool:
        """The fast path: every cell is ISO 8601 with a zone, or every cell without, or every cell a whole number."""
        for kind in _ISO_FORMS:
            if (stamps := cast_all(texts, kind)) is not None:
                found.take(found.open, to_numpy(stamps.view(pa.int64()), 0), kind.tz is None)
                return True
        digits = pc.all(pc.ascii_is_decimal(texts)).as_py()  # Arrow would also take hexadecimal
        if digits and (counts := cast_all(texts, pa.int64())) is not None:
            self._read_epochs(found, to_numpy(counts, 0), found.open.copy())
            return True
        return False

    def _read_clear_forms(self, found: _Found, texts: Array) -> None:
        for kind, pattern in _ISO_FORMS.items():
            rows = matching(only(texts, found.open), pattern)
            if rows.any() and (stamps := cast_all(only(texts, rows), kind)) is not None:
                found.take(rows, to_numpy(stamps.view(pa.int64()), 0), kind.tz is None)
        numbers = only(texts, found.open)
        whole = matching(numbers, r"-?(?:\d{1,18}|[0-8]\d{18})")
        self._read_epochs(found, to_numpy(only(numbers, whole).cast(pa.int64()), 0), whole)
        numbers = pc.replace_substring_regex(only(numbers, ~whole), r"^(\d{4,}),(\d+)$", r"\1.\2")
        fractional = matching(numbers, PLAIN)
        self._read_epochs(found, floats(numbers, fractional), fractional)
        for pattern in CLEAR_FORMS:
            self._read_form(found, texts, pattern)

    def _read_form(self, found: _Found, texts: Array, pattern: str) -> None:
        if found.open.any():
            dates = read_dates(only(texts, found.open), pattern)
            found.take(dates.valid, dates.times, ~dates.zoned)

    def _read_epochs(self, found: _Found, numbers: Any, rows: Mask) -> None:
        if not rows.any():
            return
        if numbers.dtype.kind == "f":
            found.refuse(rows & np.isnan(numbers), _ABSENT)
        if self._time.unit == "excel":
            days = np.clip(numbers.astype(np.float64), -(10**6), 10**6) - _EXCEL_EPOCH
            found.take(rows, _scaled(np.rint(days * 86_400_000), _UNITS["ms"]), local=True)
            return
        if self._time.unit:
            unit: Any = _UNITS[self._time.unit]
        else:
            found.guessed_unit = True
            least, most = numbers.min(), numbers.max()
            sizes = np.searchsorted(_SIZES, np.abs([least, most]), side="right")
            alike = sizes[0] == sizes[1] and least >= 0
            unit = SECOND // 1000 ** (sizes[0] if alike else np.searchsorted(_SIZES, np.abs(numbers), side="right"))
            if not all(most < low or least >= high for low, high in _DIGIT_DATES):
                _refuse_digit_dates(found, numbers, rows)
        found.take(rows, _scaled(numbers, unit), local=False)


def _like_excel(times: Int64s) -> Mask:
    return (times >= _EXCEL_DAYS[0] * SECOND) & (times < _EXCEL_DAYS[1] * SECOND)


def _refuse_digit_dates(found: _Found, numbers: Any, rows: Mask) -> None:
    """20240314 would be a day in 1970, and 202403141000 one in 1976."""
    suspects = reduce(np.logical_or, ((numbers >= low) & (numbers < high) for low, high in _DIGIT_DATES)) & rows
    if suspects.any():
        digits = pa.array(np.where(suspects, numbers, 0).astype(np.int64)).cast(pa.string())
        found.refuse(matching(digits, _DIGIT_DATE), _DATE_OR_EPOCH)


def _scaled(numbers: Any, unit: Any) -> Int64s:
    """Nanoseconds. What would overflow is cut off just outside the supported years."""
    bounded = np.clip(numbers, EARLIEST // unit - 10**4, LATEST // unit + 10**4)
    if numbers.dtype.kind != "f":
        return np.asarray(bounded * unit, np.int64)
    bounded = np.nan_to_num(bounded)
    whole = np.floor(bounded)
    step = np.where(np.abs(whole) * unit > 2**50, 1000, 1)  # a float cannot tell the nanoseconds of a recent time
    fraction = np.rint((bounded - whole) * unit / step).astype(np.int64) * step
    return np.asarray(whole.astype(np.int64) * unit + fraction, np.int64)


def _joined(dates: Array, clocks: Array) -> Array:
    """Spreadsheets and databases often give a date a time of midnight, which the time of day replaces."""
    days = pc.replace_substring_regex(trimmed(as_text(dates)[0]), r"[T ]00:00:00(\.0+)?$", "")
    return pc.binary_join_element_wise(days, trimmed(as_text(clocks)[0]), " ")
