"""The numeric fields of one split."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.config.transform import TransformPlan
from streamkit.formats.arrow import Array, Mask, initials, mask, only, present
from streamkit.formats.cells import NESTED, Causes, is_text
from streamkit.formats.numbers import A_LIST, A_TIME, NOT_A_NUMBER, Floats, NumberReader

PASSED_OVER = TEXT, ARRAYS, TIMES = "text", "arrays", "times"
"""What a cell under a glob may hold in place of a number, without being a fault."""
_KINDS = {NESTED: ARRAYS, A_LIST: ARRAYS, A_TIME: TIMES}
_LETTERS = np.array([code < 128 and chr(code).isalpha() for code in range(256)])
_NUMERIC_WORDS = pa.array(["false", "true", "inf", "infinity"])


class NumberFields:
    """Keeps a `NumberReader` for each field, since a field's earlier numbers tell how to read its later ones."""

    def __init__(self, plan: TransformPlan, *, live: bool, state: Mapping[str, Any]) -> None:
        self._plan, self._live = plan, live
        self._readers: dict[str, NumberReader] = {}
        self._stored = state
        self.irregular: set[str] = set()
        """The fields that have had text or a fault, and so are no longer read together with others."""
        self.native = NumberReader(".", plan.missing_values, live=live)
        """Reads the numbers whose spelling no setting affects: those in arrays, and those that a format has parsed."""

    def state(self) -> dict[str, Any]:
        return {**self._stored, **{field: sorted(each.signs) for field, each in self._readers.items() if each.signs}}

    def reader(self, field: str) -> NumberReader:
        if field not in self._readers:
            self._readers[field] = self._new_reader(self._stored.get(field, ()))
        return self._readers[field]

    def read_under_glob(self, field: str, cells: Array, delimiter: str | None) -> tuple[Floats, Causes]:
        """Reads a field that a glob has matched. The cause of a cell that is no number is one of `PASSED_OVER`."""
        if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
            kind = ARRAYS if pa.types.is_nested(cells.type) else TIMES
            return np.full(len(cells), np.nan), {kind: np.flatnonzero(present(cells))}
        text = self.words(cells) if is_text(cells) else None
        values, causes = self.reader(field).read(cells if text is None else only(cells, ~text), delimiter)
        found: Causes = {} if text is None else {TEXT: np.flatnonzero(text)}
        for cause, rows in causes.items():
            kind = _KINDS.get(cause, TEXT) if cause.startswith((NOT_A_NUMBER, NESTED, "is not text")) else cause
            found[kind] = np.r_[found[kind], rows] if kind in found else rows
        return values, found

    def read_together(self, columns: Mapping[str, Array], delimiter: str | None) -> dict[str, Floats]:
        """The values of those columns that can be read in one call, since a call costs as much as a thousand cells.

        Those have the same type and signs, and hold neither a fault nor anything that their readers would learn from.
        """
        groups: defaultdict[tuple[Any, frozenset[str]], list[str]] = defaultdict(list)
        for field, cells in columns.items():
            kind = cells.type
            if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
                groups[kind, frozenset()].append(field)
            elif is_text(cells) and field in self._readers and field not in self.irregular:
                groups[kind, frozenset(self._readers[field].signs)].append(field)
        found: dict[str, Floats] = {}
        for (_, signs), fields in groups.items():
            if len(fields) > 1:
                reader = self._new_reader(tuple(signs))
                values, causes = reader.read(pa.concat_arrays([columns[field] for field in fields]), delimiter)
                if reader.signs == signs and not any(map(len, causes.values())):
                    found |= zip(fields, values.reshape(len(fields), -1), strict=True)
        return found

    def _new_reader(self, signs: Sequence[str]) -> NumberReader:
        return NumberReader(self._plan.decimal, self._plan.missing_values, live=self._live, signs=signs)

    def words(self, texts: Array) -> Mask | None:
        """The cells that are plainly text, found far more quickly than by trying to read them as numbers."""
        if not (lettered := _LETTERS[initials(texts)]).any():
            return None
        lowered = pc.ascii_lower(pc.ascii_rtrim_whitespace(texts))
        special = mask(pc.is_in(lowered, _NUMERIC_WORDS)) | self.native.is_word(lowered)
        return np.asarray(lettered & present(texts) & ~special)
