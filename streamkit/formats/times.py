"""Cells as times: ISO 8601, epoch numbers, a given format, or Arrow's own dates and timestamps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import SECOND
from streamkit.api.times import EARLIEST, LATEST
from streamkit.formats.arrow import Array, Int64s, Mask, bytes_within, cast_all, mask, matching, only, present, to_numpy
from streamkit.formats.cells import JSON, Causes, as_text, trimmed, unquoted
from streamkit.formats.dates import CLEAR_FORMS, read_dates
from streamkit.formats.numbers import MISSING, PLAIN, floats, spelling
from streamkit.formats.zones import Zone, named_offsets
from streamkit.time_format import pattern_of, zone_of

_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_SIZES = np.array([10**11, 10**14, 10**17])
"""Epoch numbers from these sizes on are milliseconds, microseconds and nanoseconds."""
_ISO = r"(?:19|20)\d\d-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])[T ](?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?"
_ISO_FORMS = {
    pa.timestamp("ns", "UTC"): _ISO + r"(?:Z|[-+][01]\d:[0-5]\d)",
    pa.timestamp("ns"): _ISO,
}
_MONTH, _DAY, _HOUR = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])", r"(?:[01]\d|2[0-4])"
_YEAR, _SIXTY = r"(?:1[89]|20)\d\d", r"[0-5]\d"
_DIGIT_DATE = rf"(?:19|20)\d\d{_MONTH}{_DAY}(?:{_HOUR}{_SIXTY}(?:{_SIXTY})?)?"
_DIGIT_DATES = [(19 * 10**n, 21 * 10**n) for n in (6, 10, 12)]
_EXCEL_EPOCH = 25_569
"""A spreadsheet's number for the first day of 1970."""
_LOOKALIKES = {
    "%Y%m%d%H": _YEAR + _MONTH + _DAY + _HOUR,
    "%Y%m%d": _YEAR + _MONTH + _DAY,
    "%Y%m": _YEAR + _MONTH,
    "%Y%j": _YEAR + r"[0-3]\d\d",
    "%Y": _YEAR,
    "%y%m%d%H%M%S": rf"[1-3]\d{_MONTH}{_DAY}{_HOUR}{_SIXTY}{_SIXTY}",
    "%y%m%d%H%M": rf"[23]\d{_MONTH}{_DAY}{_HOUR}{_SIXTY}",
    "%y%m%d": rf"[1-3]\d{_MONTH}{_DAY}",
    "%d%m%Y or %m%d%Y": rf"[0-3]?\d{_DAY}{_YEAR}",
    "excel": r"3[7-9]\d{3}|36[6-9]\d\d|4\d{4}|5[0-4]\d{3}",
}
"""Numbers that may be dates as well as epochs, by the format that they would have. `excel` covers 2000 to 2050."""
_SAMPLED = 4096
_PARTS = {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M", "second": "%S"}
_PARTS |= {"yr": "%Y", "mo": "%m", "dy": "%d", "hr": "%H", "min": "%M", "sec": "%S", "doy": "%j"}
"""The names of fields that each hold one part of a time, and so need no format."""

_ABSENT = "is missing, and every record needs a time"
_OUT_OF_RANGE = "is not a time between the years 1700 and 2200; for epoch numbers, check the time's unit"
_DAY_OR_MONTH = (
    "holds a date whose day and month are never guessed; set the time's format, "
    "such as %d/%m/%Y %H:%M:%S or %m/%d/%Y %H:%M:%S"
)
_DATE_OR_EPOCH = "may be a date in digits or an epoch number; set the time's format, such as {}, or its unit"
_DECIMAL_OR_THOUSANDS = "has a comma before three digits, which may be a decimal mark; set decimal to '.' or ','"
_ZONE_NAME = "names its zone by an abbreviation that the timezone does not have; set timezone, such as Europe/Berlin"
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

    def take(self, rows: Mask, times: Int64s, local: Mask | bool) -> None:
        """Gives those of `rows` that are still open their times."""
        if (rows := rows & self.open).all():
            self.times = times
        else:
            self.times = np.where(rows, times, self.times)
        if local is not False:
            self.local |= rows & local
        self.open &= ~rows

    def refuse(self, rows: Mask, cause: str) -> None:
        """Gives those of `rows` that are still open a cause in place of a time."""
        if (rows := rows & self.open).any():
            found = np.flatnonzero(rows)
            self.causes[cause] = np.union1d(self.causes[cause], found) if cause in self.causes else found
            self.open &= ~rows

    def usable(self) -> Mask:
        """The rows that were not refused."""
        usable = np.ones(len(self.times), bool)
        for rows in self.causes.values():
            usable[rows] = False
        return usable


class TimeSpelling(NamedTuple):
    """Which fields hold a record's time, and how it is spelt."""

    field: Sequence[str]
    format: str | None = None
    unit: str | None = None
    timezone: str | None = None


class TimeReader:
    """Reads the times of one file or topic."""

    def __init__(
        self, time: TimeSpelling, *, live: bool, state: dict[str, Any] | None = None, decimal: str | None = None
    ) -> None:
        state = state or {}
        if not isinstance(state.get("history"), dict):  # Version 0.1 stored only the history, without counts.
            state = {"history": {key: [[at, 1] for at in times] for key, times in state.items()}}
        self._time, self._live, self._decimal = time, live, decimal
        parts = [_PARTS.get(name.lower().rpartition(".")[2], "") for name in time.field]
        named = len(parts) > 1 and not time.unit and _is_format(" ".join(parts)) and all(parts)
        self._format = time.format or (" ".join(parts) if named else None)
        self._pattern = self._format and pattern_of(self._format)
        self._tzinfo = zone_of(time.timezone) if time.timezone else None
        self._zone = self._tzinfo and Zone(self._tzinfo, live=live, state=state["history"])
        self._lookalike: list[Any] | None = state.get("lookalike")
        """The key in `_LOOKALIKES` that the first numbers fitted, and their digits. `None` before any number."""

    def state(self) -> dict[str, Any]:
        """What the times so far mean for later ones, as plain data."""
        return {"history": self._zone.state() if self._zone else {}, "lookalike": self._lookalike}

    def read(self, columns: list[Array], keys: Array | None, filters: Sequence[Array] = ()) -> tuple[Int64s, Causes]:
        """Nanoseconds in UTC, from one column or from several that each hold a part of the time.

        `keys`, and the cells that `where` selects by in `filters`, tell the series apart in an hour that occurs twice.
        """
        cells = columns[0] if len(columns) == 1 else _joined(*columns)
        found = _Found(np.zeros(len(cells), np.int64), np.zeros(len(cells), bool), np.ones(len(cells), bool))
        if cells.null_count:
            found.refuse(~present(cells), _ABSENT)
        if pa.types.is_duration(cells.type):  # It counts from the epoch, as a number does.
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
            if texts.null_count:  # JSON's null is a cell like any other until it is text.
                found.refuse(~present(texts), _ABSENT)
            self._read_texts(found, texts, literal=cells.type == JSON and ~unquoted(cells)[1])
        if found.times.min(initial=0) < EARLIEST or found.times.max(initial=0) >= LATEST:
            found.open = found.usable()
            found.refuse((found.times < EARLIEST) | (found.times >= LATEST), _OUT_OF_RANGE)
        if not self._zone:
            return found.times, found.causes
        usable = found.usable() if keys is None else found.usable() & present(keys)
        times, never = self._zone.to_utc(found.times, found.local, usable, keys, filters)
        gap = f"is a local time that a clock change skips in {self._time.timezone}; check the timezone"
        return times, found.causes | {gap: never}

    def _read_texts(self, found: _Found, texts: Array, literal: Mask | bool) -> None:
        if not self._pattern and self._all_alike(found, texts):
            return
        texts = trimmed(texts)
        if self._pattern:
            self._read_form(found, texts, self._pattern)
        else:
            self._read_clear_forms(found, texts, literal)
        if not found.open.any():
            return
        texts = only(texts, found.open)
        found.refuse(mask(pc.is_in(pc.utf8_lower(texts), pa.array(MISSING))) | ~present(texts), _ABSENT)
        if self._pattern:
            found.refuse(found.open, f"is not a time in the format {self._format}; check the time's format")
        found.refuse(matching(texts, r"\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{4})(?:\D.*)?"), _DAY_OR_MONTH)
        found.refuse(matching(texts, r"\d\d?:\d\d(?::[\d.,]+)?"), "has no date; name a date field and a time field")
        several = f"{_NO_TIME}, with a space between the parts from its fields"
        found.refuse(found.open, several if len(self._time.field) > 1 else _NO_TIME)

    def _all_alike(self, found: _Found, texts: Array) -> bool:
        """The fast path: every cell is ISO 8601 with a zone, or every cell without, or every cell a whole number."""
        for kind in _ISO_FORMS:
            if (stamps := cast_all(texts, kind)) is not None:
                found.take(found.open, to_numpy(stamps.view(pa.int64()), 0), kind.tz is None)
                return True
        digits = bytes_within(texts, "0", "9")  # Arrow would also take hexadecimal numbers.
        if digits and (counts := cast_all(texts, pa.int64())) is not None:
            self._read_epochs(found, to_numpy(counts, 0), found.open.copy())
            return True
        return False

    def _read_clear_forms(self, found: _Found, texts: Array, literal: Mask | bool) -> None:
        for kind, pattern in _ISO_FORMS.items():
            rows = matching(only(texts, found.open), pattern)
            if rows.any() and (stamps := cast_all(only(texts, rows), kind)) is not None:
                found.take(rows, to_numpy(stamps.view(pa.int64()), 0), kind.tz is None)
        numbers = only(texts, found.open)
        numbers = pc.if_else(literal, numbers, self._plainly_spelt(numbers))
        whole = matching(numbers, r"-?(?:\d{1,18}|[0-8]\d{18})")
        self._read_epochs(found, to_numpy(only(numbers, whole).cast(pa.int64()), 0), whole)
        fractional = ~whole & matching(numbers, PLAIN)
        self._read_epochs(found, floats(numbers, fractional), fractional)
        found.refuse(matching(numbers, r"-?\d{1,3},\d{3}"), _DECIMAL_OR_THOUSANDS)
        for pattern in CLEAR_FORMS:
            self._read_form(found, texts, pattern)

    def _plainly_spelt(self, texts: Array) -> Array:
        """The texts, in which a number that has one reading gets a decimal point and loses its thousands marks."""
        fits = {mark: matching(texts, spelling(mark)) for mark in ".,"}
        for mark, other in (".,", ",."):
            rows = fits[mark] & (mark == self._decimal if self._decimal else ~fits[other])
            if rows.any():
                digits = pc.replace_substring_regex(only(texts, rows), rf"[^-+\deE{mark}]", "")
                texts = pc.coalesce(pc.replace_substring(digits, ",", "."), texts)
        return texts

    def _read_form(self, found: _Found, texts: Array, pattern: str) -> None:
        if not found.open.any():
            return
        dates = read_dates(only(texts, found.open), pattern)
        if (named := dates.valid & present(dates.zone_names)).any():
            offsets, known = named_offsets(only(dates.zone_names, named), dates.times, self._tzinfo)
            found.take(known, dates.times - offsets, local=False)
            found.refuse(named, _ZONE_NAME)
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
            self._refuse_lookalikes(found, numbers, rows & found.open)
            least, most = numbers.min(), numbers.max()
            sizes = np.searchsorted(_SIZES, np.abs([least, most]), side="right")
            alike = sizes[0] == sizes[1] and least >= 0
            unit = SECOND // 1000 ** (sizes[0] if alike else np.searchsorted(_SIZES, np.abs(numbers), side="right"))
            if not all(most < low or least >= high for low, high in _DIGIT_DATES):
                _refuse_digit_dates(found, numbers, rows)
        found.take(rows, _scaled(numbers, unit), local=False)

    def _refuse_lookalikes(self, found: _Found, numbers: Any, rows: Mask) -> None:
        """The first numbers tell whether the field may hold dates, since a later epoch looks like one by chance.

        In an unbounded run that is the very first, so that it does not matter where a batch ends.
        """
        if self._lookalike is None and rows.any():
            first = numbers[rows][: 1 if self._live else _SAMPLED]
            typical = f"{np.floor(np.sort(first)[len(first) // 2]):.0f}"
            forms = (form for form, pattern in _LOOKALIKES.items() if re.fullmatch(pattern, typical))
            fitting = (form for form in forms if matching(_digits(first), _LOOKALIKES[form]).mean() > 0.9)
            self._lookalike = next(([form, len(typical)] for form in fitting), [])
        if self._lookalike:
            form, digits = self._lookalike
            alike = rows & (numbers >= 10 ** (digits - 2)) & (numbers < 10 ** (digits + 1))
            found.refuse(alike, _DAYS_OR_SECONDS if form == "excel" else _DATE_OR_EPOCH.format(form))


def _is_format(text: str) -> bool:
    try:
        return bool(pattern_of(text))
    except ValueError:
        return False


def _digits(numbers: Any) -> Array:
    """The whole part of each number, as text."""
    return pa.array(np.clip(numbers, -(10**18), 10**18).astype(np.int64)).cast(pa.string())


def _refuse_digit_dates(found: _Found, numbers: Any, rows: Mask) -> None:
    """Refuses dates in digits, since as epoch numbers 20240314 would be a day in 1970, and 202403141000 one in 1976."""
    suspects = reduce(np.logical_or, ((numbers >= low) & (numbers < high) for low, high in _DIGIT_DATES)) & rows
    if suspects.any():
        found.refuse(matching(_digits(np.where(suspects, numbers, 0)), _DIGIT_DATE), _DATE_OR_EPOCH.format("%Y%m%d"))


def _scaled(numbers: Any, unit: Any) -> Int64s:
    """The numbers of `unit` as nanoseconds. What would overflow is cut off just outside the supported years."""
    bounded = np.clip(numbers, EARLIEST // unit - 10**4, LATEST // unit + 10**4)
    if numbers.dtype.kind != "f":
        return np.asarray(np.multiply(bounded, unit, out=bounded), np.int64)
    bounded = np.nan_to_num(bounded)
    whole = np.floor(bounded)
    step = np.where(np.abs(whole) * unit > 2**50, 1000, 1)  # A float cannot tell the nanoseconds of a recent time.
    fraction = np.rint((bounded - whole) * unit / step).astype(np.int64) * step
    return np.asarray(whole.astype(np.int64) * unit + fraction, np.int64)


def _joined(dates: Array, *others: Array) -> Array:
    """Joins the parts of a time. Spreadsheets and databases often give a date a time of midnight, which is dropped."""
    days = pc.replace_substring_regex(trimmed(as_text(dates)[0]), r"[T ]00:00:00(\.0+)?$", "")
    return pc.binary_join_element_wise(days, *(trimmed(as_text(cells)[0]) for cells in others), " ")
