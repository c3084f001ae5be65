"""Cells as numbers, however their decimals and thousands are marked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamkit.formats.arrow import Array, Mask, cast_all, holds, mask, matching, only, present, to_numpy
from streamkit.formats.cells import JSON, NESTED, Causes, as_text, nested, trimmed, unquoted

Floats = NDArray[np.float64]

MISSING = ("null", "nan", "-nan", "na", "n/a", "#n/a")
PLAIN = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
NOT_A_NUMBER = "is not a number; if it marks a missing value, add it to missing_values"
INFINITE = "is infinite, or too large for a float"
_AMBIGUOUS = "has a mark before three digits, which may be a decimal mark or part thousands; set decimal to '.' or ','"
_POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}(?:[eE].*)?"
_SPACES = " '’_\u00a0\u202f\u2009"
_OTHER = {".": ",", ",": "."}


def _spelling(decimal: str) -> str:
    """The pattern of numbers with this decimal mark, and perhaps with their thousands marked."""
    grouped = [rf"[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+" for mark in (_OTHER[decimal], _SPACES)]
    lakhs = [r"[1-9]\d?(?:,\d\d)+,\d{3}"] if decimal == "." else []
    whole = "|".join([r"\d+", *grouped, *lakhs])
    return rf"[-+]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?"


def floats(texts: Array, rows: Mask) -> Floats:
    """The plain numbers in some rows, correctly rounded, and NaN in the others."""
    return to_numpy(only(texts, rows).cast(pa.float64()), np.nan)


class NumberReader:
    """Reads one field of one file.

    `1,234` and `1.234` can each be read in two ways. Unless `decimal` is set, the field's other numbers decide: `signs`
    holds what they have shown, such as `decimal ,` or `thousands .`. On a live source only earlier numbers count, so
    that it does not matter where a batch ends.
    """

    def __init__(self, decimal: str | None, markers: Sequence[str], *, live: bool, signs: Sequence[str] = ()) -> None:
        self.signs = set(signs)
        self._decimal, self._live = decimal, live
        self._words = pa.array([*MISSING, *(marker.strip().lower() for marker in markers)], pa.string())
        spelt = pa.array([marker.strip().replace(",", ".") for marker in markers], pa.string())
        self._markers = floats(spelt, matching(spelt, PLAIN))

    def read(self, cells: Array, delimiter: str | None) -> tuple[Floats, Causes]:
        """Finite values, and NaN where a cell is missing or invalid."""
        values, causes = self._parse(cells, delimiter)
        if len(self._markers):
            values = np.where(self.marked(values, cells.type), np.nan, values)
        if (infinite := np.isinf(values)).any():
            return np.where(infinite, np.nan, values), causes | {INFINITE: np.flatnonzero(infinite)}
        return values, causes

    def marked(self, values: Floats, kind: Any) -> Mask:
        """The values that stand for a missing one. A float32 holds the marker only as nearly as it can."""
        with np.errstate(over="ignore"):
            return np.isin(values, self._markers.astype(np.float32) if kind == pa.float32() else self._markers)

    def is_word(self, texts: Array) -> Mask:
        """The texts that stand for a missing value."""
        return mask(pc.is_in(pc.utf8_lower(texts), self._words))

    def _parse(self, cells: Array, delimiter: str | None) -> tuple[Floats, Causes]:
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
            return to_numpy(cells.cast(pa.float64(), safe=False), np.nan), {}
        if cells.type == JSON:  # `decimal` is about text, and not about JSON's own numbers
            texts, quoted = unquoted(cells)
            literal = ~quoted & matching(texts, f"{PLAIN}|-?Infinity")
            inner = nested(texts, quoted)
            values, causes = self._parse(only(texts, ~literal & ~inner), None)
            return np.where(literal, floats(texts, literal), values), causes | {NESTED: np.flatnonzero(inner)}
        texts, causes = as_text(cells)
        if (quick := self._all_plain(texts, delimiter)) is not None:
            return quick, causes
        texts = trimmed(texts)
        texts = only(texts, ~self.is_word(texts))
        if (quick := self._all_plain(texts, delimiter)) is not None:
            return quick, causes
        values, more = self._one_by_one(texts, delimiter)
        return values, causes | more

    def _all_plain(self, texts: Array, delimiter: str | None) -> Floats | None:
        """The fast path: every cell is a finite number with no mark but the one known to be the decimal mark."""
        mark = self._decimal or ("," if self.signs == {"decimal ,"} else ".")
        if (mark == "," and holds(texts, ".")) or (numbers := cast_all(_pointed(texts, mark), pa.float64())) is None:
            return None
        values = to_numpy(numbers, np.nan)
        if np.count_nonzero(np.isfinite(values)) + numbers.null_count < len(values):
            return None
        settled = self._decimal or not delimiter or self.signs == {"decimal ."} or not holds(texts, ".")
        return values if settled or self._points_are_decimal(texts, delimiter) else None

    def _points_are_decimal(self, texts: Array, delimiter: str | None) -> bool:
        """For plain numbers: learns what `_choose` would, and tells if it would read each point as a decimal mark."""
        if self.signs:
            return False
        doubted = delimiter == ";"
        for part in (texts.slice(0, 1),) if doubted and self._live else (texts.slice(0, 256), texts):
            if (mask(pc.match_substring(part, ".")) & ~matching(part, _POINT_OR_THOUSANDS)).any():
                self.signs.add("decimal .")
                return True
        return not doubted

    def _one_by_one(self, texts: Array, delimiter: str | None) -> tuple[Floats, Causes]:
        texts = _respelt(texts)
        fits = {mark: matching(texts, _spelling(mark)) for mark in ".,"}
        has = {mark: mask(pc.match_substring(texts, mark)) for mark in ".,"}
        if self._decimal:
            taken = {self._decimal: fits[self._decimal]}
            unclear = f"is not a number with the decimal mark {self._decimal!r}; check decimal"
        else:
            taken, unclear = self._choose(fits, has, delimiter), _AMBIGUOUS
        values = np.full(len(texts), np.nan)
        for mark, rows in taken.items():
            digits = texts.filter(rows)
            if holds(digits, _OTHER[mark]) or (numbers := cast_all(_pointed(digits, mark), pa.float64())) is None:
                digits = pc.replace_substring_regex(digits, f"[{_OTHER[mark]}{_SPACES}]", "")
                numbers = _pointed(digits, mark).cast(pa.float64())
            values[rows] = to_numpy(numbers)
        left = present(texts) & np.isnan(values)
        numeric = fits["."] | fits[","]
        infinite = matching(only(texts, left), "(?i)[-+]?(?:inf|infinity|∞)")
        values[infinite] = np.inf
        return values, {
            unclear: np.flatnonzero(left & numeric),
            NOT_A_NUMBER: np.flatnonzero(left & ~numeric & ~infinite),
        }

    def _choose(self, fits: dict[str, Mask], has: dict[str, Mask], delimiter: str | None) -> dict[str, Mask]:
        """The rows that are to be read with each decimal mark."""
        both = fits["."] & fits[","]
        sure = {mark: fits[mark] & ~both for mark in ".,"}
        taken = {".": sure["."] | (both & ~has["."] & ~has[","]), ",": sure[","].copy()}
        if not delimiter:
            return taken | {".": taken["."] | (both & has["."])}
        decimal = {mark: self._shown(f"decimal {mark}", sure[mark] & has[mark]) for mark in ".,"}
        thousands = {mark: self._shown(f"thousands {mark}", sure[_OTHER[mark]] & has[mark]) for mark in ".,"}
        for mark, other in _OTHER.items():
            usual = mark == "." and delimiter != ";"  # semicolons are what spreadsheets write beside decimal commas
            against = thousands[mark] | (decimal[other] & ~(decimal[mark] & usual))
            taken[mark] |= both & has[mark] & (decimal[mark] | usual) & ~against
            taken[other] |= both & has[mark] & thousands[mark] & ~decimal[mark]
        return taken

    def _shown(self, sign: str, rows: Mask) -> Mask:
        """The rows for which the sign counts, given the rows that show it."""
        known = sign in self.signs
        if rows.any():
            self.signs.add(sign)
        return np.logical_or.accumulate(rows) | known if self._live else np.full(len(rows), sign in self.signs)


def _respelt(texts: Array) -> Array:
    """With ASCII digits, and with the minus in front where accountants write `(1.5)` or `1.5-`."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring(texts, "−", "-")
        if (wide := matching(texts, r"[０-９．，＋－\d.,+-]+")).any():
            texts = pc.if_else(wide, pc.utf8_normalize(texts, "NFKC"), texts)
    if holds(texts, "(") or pc.any(pc.ends_with(texts, "-")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(?:\((\d[^()]*)\)|(\d.*)-)$", r"-\1\2")
    return texts


def _pointed(texts: Array, mark: str) -> Array:
    return pc.replace_substring(texts, ",", ".") if mark == "," else texts
