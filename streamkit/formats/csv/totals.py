"""The row of totals that a spreadsheet may have below its records, and that would pass for a spike."""

import numpy as np

from streamkit.formats.arrow import Array, matching

TOTALS = "the last row seems to hold totals, and so is no record; if it is one, remove the word in its first cell"
_WORDS = "(?:grand )?totals?|sum|summe|gesamt|totale|totaal"


class Totals:
    """It is the last record, and the only one whose first cell is such a word."""

    def __init__(self, delimiter: str, blank: str) -> None:
        self._pattern = rf'(?is) *"?(?:{_WORDS}):?"? *\x{ord(delimiter):02x}.*'
        self._blank = blank
        self._ordinary = False

    def find(self, lines: Array) -> int | None:
        """The line that holds the totals if nothing follows these lines."""
        if self._ordinary or not len(rows := np.flatnonzero(matching(lines, self._pattern))):
            return None
        self._ordinary = not matching(lines.slice(rows[0] + 1), self._blank).all()
        return None if self._ordinary else int(rows[0])
