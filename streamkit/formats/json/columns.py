"""The values that a scan found, as Arrow columns."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import StreamkitError
from streamkit.api.formats import Cells
from streamkit.batch import Indexes
from streamkit.formats.arrow import Array, Mask, to_numpy
from streamkit.formats.cells import as_json
from streamkit.formats.json import kernels
from streamkit.formats.json.kernels import ARRAY, ESCAPED, FALSE, FLOAT, INT, LONG, NULL, OBJECT, STRING, TRUE, Tape

_EXACT = 2.0**52
"""Larger numbers stay text, so that a whole one keeps every digit."""


class Values:
    """The tape's entries over the bytes that they point into. The entry -1 stands for a value that is absent."""

    def __init__(self, data: kernels.Bytes, tape: Tape) -> None:
        self._data, self._tape = data, tape

    def column(self, entries: Indexes, *, spelt: bool) -> Array:
        """The values in the simplest type that keeps them whole. If `spelt`, a number must keep its spelling too."""
        tape = self._tape
        kinds = tape.kinds.take(entries)
        found = _kinds_among(kinds) - {kernels.ABSENT, NULL}
        valid = kinds > NULL
        nulls = None if valid.all() else ~valid
        if not found:
            return pa.nulls(len(entries))
        if found == {INT}:
            return pa.array(tape.numbers.take(entries), mask=nulls)
        if found <= {FALSE, TRUE}:
            return pa.array(kinds == TRUE, mask=nulls)
        if found <= {INT, FLOAT, LONG} and not spelt:
            numbers = self._floats(entries, kinds)
            if not (np.abs(numbers) >= _EXACT).any():
                return pa.array(numbers, mask=nulls)
        starts, ends = tape.starts.take(entries) * valid, tape.ends.take(entries) * valid
        if found <= {STRING, ESCAPED}:
            return self.texts(starts + valid, ends - valid, kinds == ESCAPED, nulls)
        if found == {ARRAY} and not spelt and (lists := self._lists(starts, ends, nulls)) is not None:
            return lists
        return as_json(self.texts(starts, ends, None, nulls))

    def cells(
        self, entries: Any, rows: Indexes, codes: kernels.Int32s, wants: kernels.Bytes, names: list[str]
    ) -> Cells:
        """The entries under globs in long form. `codes` and `wants` are the trie's, by node."""
        tape = self._tape
        chosen = slice(len(rows)) if entries is None else entries
        nodes, kinds = tape.nodes[chosen], tape.kinds[chosen]
        fields = codes[nodes]
        kept = (fields >= 0) & (kinds > NULL) & (kinds != OBJECT)
        if (arrays := np.flatnonzero(kinds == ARRAY)).size:  # the items of some are fields themselves
            kept[arrays] &= wants[nodes[arrays]] & kernels.ANY_ITEM == 0
        entries = np.flatnonzero(kept) if entries is None else entries[kept]
        if len(entries) < len(kept):
            rows, fields, kinds = rows[kept], fields[kept], kinds[kept]
        numbers = self._floats(entries, kinds)
        numbers[np.abs(numbers) >= _EXACT] = np.nan
        others = entries[np.isnan(numbers)]
        return Cells(rows, fields, names, numbers, as_json(self.texts(tape.starts[others], tape.ends[others])))

    def texts(self, starts: Any, ends: Any, escaped: Mask | None = None, nulls: Mask | None = None) -> Array:
        """Spans of the bytes, as strings."""
        offsets = np.zeros(len(starts) + 1, np.int32)
        if (size := int((ends - starts).sum(dtype=np.int64))) >= 2**31:
            raise StreamkitError("explode makes over 2 GiB of one read by repeating outer fields; read smaller ones")
        out = np.empty(size, np.uint8)
        flags = np.zeros(len(starts), np.uint8) if escaped is None else escaped.view(np.uint8)
        kernels.copy_spans(self._data, np.ascontiguousarray(starts), np.ascontiguousarray(ends), flags, out, offsets)
        validity = None if nulls is None else pa.py_buffer(np.packbits(~nulls, bitorder="little"))
        return pa.Array.from_buffers(pa.string(), len(starts), [validity, pa.py_buffer(offsets), pa.py_buffer(out)])

    def _floats(self, entries: Indexes, kinds: kernels.Bytes) -> Any:
        """The numbers and booleans as floats, and NaN for all else."""
        bits = self._tape.numbers.take(entries)
        numbers = bits.view(np.float64)
        if (rest := np.flatnonzero(kinds != FLOAT)).size:
            numbers[rest] = np.where(kinds[rest] == INT, bits[rest], _BY_KIND[kinds[rest]])
            if (long := rest[kinds[rest] == LONG]).size:
                texts = self.texts(self._tape.starts[entries[long]], self._tape.ends[entries[long]])
                numbers[long] = to_numpy(texts.cast(pa.float64()))
        return numbers

    def _lists(self, starts: Any, ends: Any, nulls: Mask | None) -> Array | None:
        """Arrays as lists of floats, if they hold nothing else."""
        spans = np.empty((2, int((ends - starts).sum()) // 2), np.int32)
        offsets = np.zeros(len(starts) + 1, np.int32)
        if not kernels.find_numbers(self._data, starts, ends, spans, offsets):
            return None
        numbers = self.texts(*spans[:, : offsets[-1]]).cast(pa.float64())
        if len(numbers) and pc.max(pc.abs(numbers)).as_py() >= _EXACT:
            return None
        return pa.ListArray.from_arrays(offsets, numbers, mask=None if nulls is None else pa.array(nulls))


_BY_KIND = np.array([{FALSE: 0, TRUE: 1}.get(kind, np.nan) for kind in range(OBJECT + 1)])


def _kinds_among(kinds: kernels.Bytes) -> set[int]:
    bits = int(np.bitwise_or.reduce(np.left_shift(np.uint16(1), kinds), initial=0))
    return {kind for kind in range(OBJECT + 1) if bits >> kind & 1}
