"""The rows of totals and averages that a spreadsheet has below its records, and that would pass for readings."""

import re
from copy import deepcopy
from typing import Any

import numpy as np

from streamkit.api import Table, UsageError
from streamkit.formats.arrow import Array, initials, matching
from streamkit.formats.csv.body import rejecting
from streamkit.formats.csv.header import STATUS, is_figure
from streamkit.formats.csv.later import cells_of
from streamkit.formats.numbers import Floats, NumberReader

_FOOTER = "the row seems to be a footer of totals or averages, and so is no record; if it is one, change its first cell"
_WORDS = {
    "sum": r"(?:sub-?)?tota(?:ls?|le|al|lt)|sum|summa|suma|somme|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?",
    "mean": r"average|avg|mean|mittel(?:wert)?|durchschnitt|moyenne|promedio|gemiddelde",
    "min": r"min|minimum",
    "max": r"max|maximum",
    "count": r"count|anzahl",
    "median": r"median",
    "spread": r"stdd?ev|std|standard deviation|variance",
}
_LABEL = re.compile("|".join(rf"\b(?P<{figure}>{words})\b" for figure, words in _WORDS.items()), re.IGNORECASE)
_NAMES = ("min", "max")
"""These labels are also names, and a record of that name may well equal the least or the greatest above it."""
_CHECKED = 3
"""How many columns of numbers are added up."""
_MOST_ORDINARY = 100
"""A file in which so many records have such a word in their first cell is taken to have no footers."""


class Footers:
    """Tells footers from records. A word such as `Total` or `Max` is not enough, since it may be a name.

    A row with that word is a footer if the first column otherwise holds numbers or dates, if its number is that figure
    of the rows above, or if it follows a footer. A label that a record has had is never a footer's.
    """

    def __init__(self, name: str, delimiter: str, state: dict[str, Any] | None) -> None:
        self._name, self._delimiter = name, delimiter
        mark = rf"\x{ord(delimiter):02x}"
        self._labelled = rf'(?is)[\s"{mark}]*[^{mark}]*\b(?:{"|".join(_WORDS.values())})\b.*'
        self._unlabelled = rf'(?s) *(?:"")?{mark}.*'
        self._state: dict[str, Any] = deepcopy(state or {"first": None, "above": {}, "ordinary": [], "after": False})
        """The kind of the first record's first cell, the figures of some columns, the labels that records have had,
        and whether the last row was a footer."""

    def state(self) -> dict[str, Any]:
        return deepcopy(self._state)

    def awaits_more(self, lines: Array, blank: str) -> int:
        """How many of the last lines wait for the next, since it matters what follows a labelled row."""
        last = lines[-64:]
        filled = ~matching(last, blank)
        labelled = self._candidates(last) & filled
        closing = np.flatnonzero(labelled & np.logical_and.accumulate((labelled | ~filled)[::-1])[::-1])
        return len(last) - closing.item(0) if len(closing) else 0

    def without_footers(self, table: Table, *, lookahead: bool, at_end: bool) -> Table:
        """The table with its footers rejected. With `lookahead`, what follows a row counts as evidence too."""
        state, texts = self._state, table.texts
        if not len(texts) or len(state["ordinary"]) >= _MOST_ORDINARY:
            return table
        if state["first"] is None:
            cells = cells_of(texts[0].as_py(), self._delimiter) or [""]
            state["first"] = "figure" if is_figure(cells[0]) else "text" if cells[0] else "empty"
            numeric = [name for name, column in table.columns.items() if _has_figures(column)]
            state["above"] = {name: [0, 0, 0, 0, 0] for name in numeric[: 1 if is_figure(cells[0]) else _CHECKED]}
        reader = NumberReader(None, (), live=False)
        numbers = {n: reader.read(table.columns[n], self._delimiter)[0] for n in state["above"] if n in table.columns}
        candidates, footers, start = np.r_[self._candidates(texts), at_end], [], 0
        for row in np.flatnonzero(candidates[:-1]).tolist():
            label = self._words(table, row)[0]
            if label in state["ordinary"] or len(state["ordinary"]) >= _MOST_ORDINARY:
                continue
            self._add(numbers, start, start := row)
            is_footer = self._is_footer(label, table, numbers, row, closing=lookahead and candidates[row + 1])
            if is_footer and label.lower() in _NAMES and not (state["first"] == "figure" or state["after"]):
                is_footer = self._is_no_name(table, numbers, row)
            if is_footer:
                footers.append(row)
                start, state["after"] = row + 1, True
            else:
                state["ordinary"].append(label)
        self._add(numbers, start, len(texts))
        return rejecting(table, footers, _FOOTER) if footers else table

    def _words(self, table: Table, row: int) -> list[str]:
        """The beginnings of a row's cells that are no figures, of which the first is its label."""
        cells = cells_of(table.texts[row].as_py(), self._delimiter)
        return [cell[:60] for cell in cells if cell and not is_figure(cell)] or [""]

    def _is_no_name(self, table: Table, numbers: dict[str, Floats], row: int) -> bool:
        """Whether a `Min` or `Max` that has the right number is a footer. A lone last one cannot be told."""
        label, *other_words = self._words(table, row)
        if other_words:
            return False
        if row + 1 < len(table.texts):
            word = _LABEL.search(below := self._words(table, row + 1)[0])
            return self._is_footer(below, table, numbers, row + 1, closing=bool(word and word.lastgroup != "sum"))
        raise UsageError(
            f"{self._name}:{np.asarray(table.lines)[row]}: the last row, {label!r}, may be a record or a footer, since "
            f"it has the {label.lower()}imum of the rows above; remove it if it is a footer, or else move it up"
        )

    def _candidates(self, lines: Array) -> Any:
        first = initials(lines)
        rows = np.flatnonzero((first < ord("0")) | (first > ord("9")) | (self._state["first"] != "figure"))
        pattern = self._labelled + (f"|{self._unlabelled}" if self._state["first"] != "empty" else "")
        found = np.zeros(len(lines), bool)
        found[rows] = matching(lines if len(rows) == len(lines) else lines.take(rows), pattern)
        return found

    def _add(self, numbers: dict[str, Floats], start: int, end: int) -> None:
        """Counts some records among those above. For each column: count, sum, sum since a footer, least, greatest."""
        for name, values in numbers.items():
            if len(part := values[start:end][~np.isnan(values[start:end])]):
                count, total, since, least, most = self._state["above"][name]
                extremes = [part.min().item(), part.max().item(), *([least, most] if count else [])]
                added, since = float(part.sum()), 0 if self._state["after"] else since
                figures = [count + len(part), total + added, since + added, min(extremes), max(extremes)]
                self._state["above"][name] = figures
        self._state["after"] &= start == end

    def _is_footer(self, label: str, table: Table, numbers: dict[str, Floats], row: int, *, closing: bool) -> bool:
        """`closing` says that the row is the file's last, or that the next has such a label too."""
        word = _LABEL.search(label)
        if word and (self._state["first"] == "figure" or self._state["after"]):
            return True
        if not word and not closing:
            return False
        figure, bare = (word.lastgroup, word[0] == label.rstrip(":")) if word else ("sum", False)
        for name, values in numbers.items():
            count, total, since, least, most = self._state["above"][name]
            value = values.item(row)
            if count < 2 or np.isnan(value):
                continue
            decimals = re.search(r"[.,](\d+)", table.columns[name][row].as_py())
            slack = 0.51 * 10.0 ** -len(decimals[1] if decimals else "") + 1e-9 * abs(value)
            is_sum = value != 0 and min(abs(value - total), abs(value - since)) <= slack + 1e-3 * abs(value)
            is_sum &= closing or not least <= value <= most
            is_mean = count > 2 and (closing or bool(decimals)) and abs(value - total / count) <= slack
            agrees = {
                "sum": is_sum or (bare and closing and value > total > most),
                "mean": is_mean,
                "min": bare and closing and value == least,
                "max": bare and closing and value == most,
                "count": bare and closing and value == count,
                "median": bare and closing and least <= value <= most,
                "spread": bare and closing,
            }
            if agrees[str(figure)]:
                return True
        return False


def _has_figures(cells: Array) -> bool:
    """Whether the first record's cell is a number, or else may stand for one."""
    cell = (cells[0].as_py() or "").strip()
    return not cell or is_figure(cell) or bool(STATUS.fullmatch(cell))
