"""Dates and times of day, written as text in a form that a pattern describes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import SECOND
from streamkit.formats.arrow import Array, Int64s, Mask, mask, only, present, to_numpy
from streamkit.formats.cells import not_empty
from streamkit.time_format import OFFSET, ZONE_NAME, offset_seconds

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, len(name))}
_ZONE = rf"(?: ?{ZONE_NAME}? ?(?P<zone>{OFFSET}(?:\[[\w/+-]+\])?)?)"
_UTC = pa.array(["z", "ut", "utc", "gmt"])
_CLOCK = (
    r"(?:(?:t|_|,? +)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?)?"
    rf"(?:[ \x{{202f}}]?(?P<half>[ap])m)?{_ZONE})?"
)
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"

CLEAR_FORMS = (
    rf"(?P<year>\d{{4}})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?){_CLOCK}",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)[t_ ](?P<hour>\d\d)(?P<minute>\d\d)"
    rf"(?:(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?{_ZONE}",
    r"(?P<year>\d{4})-(?P<month>\d\d)",
    rf"{_WEEKDAY}(?P<day>\d\d?)[- ](?P<month_name>[a-z]{{3,9}})[- ](?P<year>\d{{4}}){_CLOCK}",
    rf"{_WEEKDAY}(?P<month_name>[a-z]{{3,9}}) (?P<day>\d\d?),? (?P<year>\d{{4}}){_CLOCK}",
)
"""The forms that need no `format`, since nothing in them has to be guessed."""


class Dates(NamedTuple):
    """What a pattern found in a column of texts."""

    times: Int64s
    """Nanoseconds. A date far beyond the supported years gives a time that is out of range too, but not exact."""
    zoned: Mask
    """Where a time is in UTC. The others are as a local clock shows them."""
    valid: Mask
    zone_names: Array
    """Where a local time names its zone, such as `CEST`, that name. Otherwise null."""


def read_dates(texts: Array, pattern: str) -> Dates:
    """Reads the texts that fit a pattern with named groups, as `pattern_of` makes them."""
    found = pc.extract_regex(texts, f"(?i)^(?:{pattern})$")
    parts = {field.name: not_empty(part) for field, part in zip(found.type, found.flatten(), strict=True)}
    nothing = pa.nulls(len(texts), pa.string())

    def number(name: str, default: int = 0) -> Int64s:
        return to_numpy(parts.get(name, nothing).cast(pa.int64()), default)

    def looked_up(name: str, meaning: Callable[[str], int]) -> Int64s:
        words = parts.get(name, nothing).dictionary_encode()
        meanings = np.array([*(meaning(word.lower()) for word in words.dictionary.to_pylist()), 0])
        return np.asarray(meanings[to_numpy(words.indices, -1)], np.int64)

    year = number("year") if "year" in parts else (number("short_year") + 31) % 100 + 1969
    month = looked_up("month_name", lambda name: _MONTHS.get(name, 0)) if "month_name" in parts else number("month", 1)
    day, span = (number("year_day"), 12) if "year_day" in parts else (number("day", 1), 1)
    months = (np.clip(year, 1690, 2210) - 1970) * 12 + month - 1
    first, after = ((months + later).astype("M8[M]").astype("M8[D]").view(np.int64) for later in (0, span))
    hour, minute, second = number("hour"), number("minute"), number("second")
    half = looked_up("half", lambda letter: 1 if letter == "a" else 2)
    valid = present(found) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= after - first)
    valid &= (minute < 60) & (second <= 60) & ((hour < 24) | ((hour == 24) & (minute + second == 0)))
    valid &= (half == 0) | (hour <= 12)
    hour = np.where(half == 0, hour, hour % 12 + 12 * (half - 1))
    offset = looked_up("zone", lambda zone: 0 if zone == "z" else offset_seconds(zone.partition("[")[0]))
    times = ((first + day - 1) * 86_400 + hour * 3600 + minute * 60 + second - offset) * SECOND
    if "fraction" in parts:
        digits = pc.utf8_slice_codeunits(pc.ascii_rpad(parts["fraction"], 9, "0"), 0, 9)
        times += to_numpy(digits.cast(pa.int64()), 0)
    names = parts.get("zone_name", nothing)
    zoned = present(parts.get("zone", nothing)) | mask(pc.is_in(pc.ascii_lower(names), _UTC))
    return Dates(times, zoned, valid, only(names, ~zoned))
