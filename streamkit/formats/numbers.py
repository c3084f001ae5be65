"""Cells as numbers, however their decimals, thousands and units are marked."""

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
NOT_A_NUMBER = "is not a number"
"""The cause for a cell of mere text begins with these words."""
INFINITE = "is infinite, or too large for a float"
ROUNDED = "is above 2^53, where a float cannot hold all its digits; subtract a base, or save it as a float"
A_TIME = f"{NOT_A_NUMBER} but a date or a time; check the field's name"
A_LIST = f"{NOT_A_NUMBER} but a list or an object; name one item of it, or read it as a point"
_A_LIMIT = f"{NOT_A_NUMBER} but a limit, such as <0.5; replace it with the value that should count"
_EXACT = 2.0**53
_OTHER_UNIT = f"{NOT_A_NUMBER} in the unit of the field's other values; a unit is read only if all of them have it"
_LIKELY_CAUSES = {
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:[T ].*)?|\d\d?:\d\d.*": A_TIME,
    r"[\[({].*": A_LIST,
    r"[<>≤≥]=? ?[-+]?[\d.,]+.*": _A_LIMIT,
    r"0[xX][[:xdigit:]]+": f"{NOT_A_NUMBER} in decimal digits; convert it from hexadecimal",
    rf"{PLAIN}(?:[,;|\s]+{PLAIN})+": f"{NOT_A_NUMBER} but several; check delimiter",
    r"#.*|[^\d\s]{1,12}(?: [^\d\s]{1,12})?": f"{NOT_A_NUMBER}; if it marks a missing value, add it to missing_values",
    r"(?s).*": f"{NOT_A_NUMBER}; check the field's name",
}
"""The cause for a text of each shape. The first pattern that matches counts."""
_SYMBOL = r"[\pL°%‰℃℉²³\p{Sc}]+[23]?"
_QUANTITY = (
    r"^(?P<sign>[-+]?)(?:(?P<currency>\p{Sc}) ?)?(?P<number>[-+]?[.,]?\d(?:[\d.,'’\pZ]*\d)?(?:[eE][-+]?\d+)?)"
    rf"\pZ?(?P<unit>(?:° )?{_SYMBOL}(?:[/·]{_SYMBOL})*)?$"
)
_NO_UNIT = r"[eESx][23]?|° ?[NSEW]|(?i:[ap]m)"
"""These follow a number and change its meaning: a broken exponent, a hemisphere, or a half of the day."""
_BOOLEANS = pa.array(["false", "true"])
_AMBIGUOUS = "has a mark before three digits, which may be a decimal mark or part thousands; set decimal to '.' or ','"
_POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}(?:[eE].*)?"
_SPACES = " '’_\u00a0\u202f\u2009"
_OTHER = {".": ",", ",": "."}


def spelling(decimal: str) -> str:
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
    holds what they have shown, such as `decimal ,` or `thousands .`. In a `live` split only earlier numbers count, so
    that it does not matter where a batch ends.

    The field's first numbers also settle its unit, such as `°C`, or that it has none. True is 1, and false is 0.
    """

    def __init__(self, decimal: str | None, markers: Sequence[str], *, live: bool, signs: Sequence[str] = ()) -> None:
        self._marks = {sign for sign in signs if not sign.startswith("unit ")}
        self._unit = next((sign.removeprefix("unit ") for sign in signs if sign.startswith("unit ")), None)
        """The unit is empty if the numbers have none, and `None` until one of them has shown that."""
        self._decimal, self._live = decimal, live
        self._words = pa.array([*MISSING, *(marker.strip().lower() for marker in markers)], pa.string())
        spelt = pa.array([marker.strip().replace(",", ".") for marker in markers], pa.string())
        self._markers = floats(spelt, matching(spelt, PLAIN))

    @property
    def signs(self) -> set[str]:
        """What the numbers so far have shown. A new reader that is given these goes on in the same way."""
        return self._marks if self._unit is None else {*self._marks, f"unit {self._unit}"}

    def read(self, cells: Array, delimiter: str | None, *, exact: bool = True) -> tuple[Floats, Causes]:
        """Finite values, and NaN where a cell is missing or invalid.

        If `exact`, a number is invalid whose whole part a float would round.
        """
        values, causes = self._parse(cells, delimiter)
        if len(self._markers):
            values = np.where(self.marked(values, cells.type), np.nan, values)
        if not len(values) or not (np.fmax.reduce(values) >= _EXACT or np.fmin.reduce(values) <= -_EXACT):
            return values, causes
        infinite = np.isinf(values)
        rounded = _rounded(cells, values, (np.abs(values) >= _EXACT) & ~infinite & exact)
        causes = causes | {INFINITE: np.flatnonzero(infinite), ROUNDED: np.flatnonzero(rounded)}
        return np.where(infinite | rounded, np.nan, values), {
            cause: rows for cause, rows in causes.items() if len(rows)
        }

    def marked(self, values: Floats, kind: Any) -> Mask:
        """The values that stand for a missing one. A float32 holds the marker only as nearly as it can."""
        with np.errstate(over="ignore"):
            return np.isin(values, self._markers.astype(np.float32) if kind == pa.float32() else self._markers)

    def is_word(self, texts: Array) -> Mask:
        """The texts that stand for a missing value."""
        return mask(pc.is_in(pc.utf8_lower(texts), self._words))

    def _parse(self, cells: Array, delimiter: str | None) -> tuple[Floats, Causes]:
        if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or cells.type == pa.bool_():
            return to_numpy(cells.cast(pa.float64(), safe=False), np.nan), {}
        if cells.type == JSON:  # `decimal` is about text, and not about JSON's own numbers.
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
        truths = pc.index_in(pc.ascii_lower(texts), _BOOLEANS)
        texts = only(texts, ~present(truths))
        quick = self._all_plain(texts, delimiter)
        values, more = self._one_by_one(texts, delimiter) if quick is None else (quick, {})
        return np.where(present(truths), to_numpy(truths, 0), values), causes | more

    def _all_plain(self, texts: Array, delimiter: str | None) -> Floats | None:
        """The fast path: every cell is a finite number with no mark but the one known to be the decimal mark."""
        if self._unit:
            return None
        mark = self._decimal or ("," if self._marks == {"decimal ,"} else ".")
        if (mark == "," and holds(texts, ".")) or (numbers := cast_all(_pointed(texts, mark), pa.float64())) is None:
            return None
        values = to_numpy(numbers, np.nan)
        if np.count_nonzero(np.isfinite(values)) + numbers.null_count < len(values):
            return None
        settled = self._decimal or not delimiter or self._marks == {"decimal ."} or not holds(texts, ".")
        if not (settled or self._points_are_decimal(texts, delimiter)):
            return None
        if self._unit is None and (np.abs(values) > 0).any():
            self._unit = ""
        return values

    def _points_are_decimal(self, texts: Array, delimiter: str | None) -> bool:
        """Whether `_choose` would read every point in these plain numbers as a decimal mark. Notes the same signs."""
        if self._marks:
            return False
        doubted = delimiter == ";"
        for part in (texts.slice(0, 1),) if doubted and self._live else (texts.slice(0, 256), texts):
            if (mask(pc.match_substring(part, ".")) & ~matching(part, _POINT_OR_THOUSANDS)).any():
                self._marks.add("decimal .")
                return True
        return not doubted

    def _one_by_one(self, texts: Array, delimiter: str | None) -> tuple[Floats, Causes]:
        texts, other_unit = self._without_unit(_respelt(texts))
        fits = {mark: matching(texts, spelling(mark)) for mark in ".,"}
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
        causes = {unclear: np.flatnonzero(left & numeric), _OTHER_UNIT: np.flatnonzero(other_unit)}
        return values, causes | _explained(texts, left & ~numeric & ~infinite)

    def _without_unit(self, texts: Array) -> tuple[Array, Mask]:
        """The texts without the field's unit, and the rows that have another, which become null. Zero needs no unit."""
        bare = matching(texts, f"{spelling('.')}|{spelling(',')}")
        sign, currency, number, unit = pc.extract_regex(only(texts, ~bare), _QUANTITY).flatten()
        units = pc.if_else(bare, "", pc.binary_join_element_wise(currency, unit, ""))
        telling = np.where(bare, ~matching(texts, "[-+]?[0.,]+"), mask(pc.not_equal(units, "")))
        telling &= ~matching(units, _NO_UNIT)
        if not telling.any():
            return texts, telling
        if self._unit is None:
            shown = units.filter(telling)
            self._unit = shown[0].as_py() if self._live or len(shown.unique()) == 1 else ""
        other = telling & mask(pc.not_equal(units, self._unit))
        texts = pc.if_else(telling & ~bare, pc.binary_join_element_wise(sign, number, ""), texts)
        return only(texts, ~other), other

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
            usual = mark == "." and delimiter != ";"  # Spreadsheets write semicolons beside decimal commas.
            against = thousands[mark] | (decimal[other] & ~(decimal[mark] & usual))
            taken[mark] |= both & has[mark] & (decimal[mark] | usual) & ~against
            taken[other] |= both & has[mark] & thousands[mark] & ~decimal[mark]
        return taken

    def _shown(self, sign: str, rows: Mask) -> Mask:
        """The rows for which the sign counts, given the rows that show it."""
        known = sign in self._marks
        if rows.any():
            self._marks.add(sign)
        return np.logical_or.accumulate(rows) | known if self._live else np.full(len(rows), sign in self._marks)


def _explained(texts: Array, rows: Mask) -> Causes:
    """The likely cause for each of the rows, whose texts are no numbers."""
    causes, left = {}, np.flatnonzero(rows)
    for shape, cause in _LIKELY_CAUSES.items():
        if len(left) and (alike := matching(texts.take(left), shape)).any():
            causes[cause], left = left[alike], left[~alike]
    return causes


def _rounded(cells: Array, values: Floats, large: Mask) -> Mask:
    """Which of the `large` values differ from their cell before the decimal mark. An exponent marks a float."""
    if pa.types.is_floating(cells.type) or not large.any():
        return np.zeros(len(cells), bool)
    texts = as_text(cells.filter(large))[0]
    digits = pc.ascii_ltrim(pc.replace_substring_regex(texts, r"\D", ""), "0").to_pylist()
    rounded = large.copy()
    rounded[large] = [not text.startswith(f"{abs(held):.0f}") for text, held in zip(digits, values[large], strict=True)]
    rounded[large] &= ~matching(texts, r".*\d[.,]?[eE][-+]?\d.*")
    return rounded


def _respelt(texts: Array) -> Array:
    """The texts with ASCII digits, and with the minus in front where accountants write `(1.5)` or `1.5-`."""
    if not pc.all(pc.string_is_ascii(texts)).as_py():
        texts = pc.replace_substring(texts, "−", "-")
        if (wide := matching(texts, r"[０-９．，＋－\d.,+-]+")).any():
            texts = pc.if_else(wide, pc.utf8_normalize(texts, "NFKC"), texts)
    if holds(texts, "(") or pc.any(pc.ends_with(texts, "-")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(?:\((\d[^()]*)\)|(\d.*)-)$", r"-\1\2")
    return texts


def _pointed(texts: Array, mark: str) -> Array:
    return pc.replace_substring(texts, ",", ".") if mark == "," else texts
