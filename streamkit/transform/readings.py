"""The numbers under a glob or a list of fields, in long form, so that sparse fields cost only what they hold.

In transformed rows, each record has a list of entries. An entry has a value and a label, which is a JSON pair of the
field and of a cause: null for a number, one of `PASSED_OVER`, or else what is wrong with the cell. Labels are
dictionary-encoded, so Arrow unifies them when rows are merged.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from streamkit.api import Table
from streamkit.api.formats import MAX_FIELDS, Cells, too_many_fields
from streamkit.api.names import dotted, field_matches, is_glob, loose
from streamkit.batch import Indexes, Readings
from streamkit.formats.arrow import Array, to_numpy
from streamkit.formats.cells import plain, unquoted
from streamkit.transform.fields import Leaf, grouped, leaves
from streamkit.transform.numbers import PASSED_OVER, TEXT, NumberFields

_NO_ENTRY = -1

_Entries = tuple[Indexes, Any, Any]
"""Rows, labels and values."""


class FieldsReader:
    """Reads one list of fields and globs from the tables of one split.

    The fields `aside`, which make the key and the time, match no glob.
    """

    def __init__(self, patterns: Sequence[str], aside: Collection[str], numbers: NumberFields) -> None:
        self._patterns, self._numbers = patterns, numbers
        self._named = [name for name in patterns if not is_glob(name)]
        self._globs = [name for name in patterns if is_glob(name)]
        self._aside = {loose(spelling) for name in (*aside, *self._named) for spelling in (name, dotted(name))}
        self._labels: dict[tuple[str, str | None], int] = {}
        self._dictionary = pa.array([], pa.string())
        self._matched: dict[str, bool] = {}
        self._fields: set[str] = set()

    def read(self, table: Table, named: Mapping[str, Array], count: int) -> tuple[Array, Indexes]:
        """Each record's list of entries, and the records that have an invalid one."""
        found = [(Leaf(name, named[name]), True) for name in self._named]
        if self._globs:
            # A format that gives long form has the fields under globs there, and only named ones as columns.
            matched = leaves(table.columns, self._globs) if table.cells is None else ()
            found += [(leaf, False) for leaf in matched if self._takes(leaf.name)]
        parts = [
            (leaf.rows, *self._entries(leaf, listed, table.delimiter))
            for leaf, listed in found
            if leaf.rows is not None
        ]
        if count and (dense := [(leaf, listed) for leaf, listed in found if leaf.rows is None]):
            parts.insert(0, self._dense_entries(dense, table.delimiter, count))
        if table.cells is not None and self._globs:
            parts.append(self._sparse_entries(table.cells))
        rows, labels, values = self._with_own_names_winning(_in_row_order(parts))
        faulty = np.array([cause not in (None, *PASSED_OVER) for _, cause in self._labels], bool)
        entries = pa.StructArray.from_arrays([self._encoded(labels), pa.array(values)], ["label", "value"])
        offsets = np.searchsorted(rows, np.arange(count + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, entries), rows[faulty[labels]] if faulty.any() else rows[:0]

    def _takes(self, name: str) -> bool:
        if name not in self._matched:
            matches = any(field_matches(glob, name) for glob in self._globs)
            self._matched[name] = matches and bool(name) and loose(name) not in self._aside
        return self._matched[name]

    def _label(self, field: str, cause: str | None = None) -> int:
        if (field, cause) not in self._labels:
            self._fields.add(field)
            if len(self._fields) > MAX_FIELDS:
                raise too_many_fields(field)
            self._labels[field, cause] = len(self._labels)
        return self._labels[field, cause]

    def _dense_entries(self, found: list[tuple[Leaf, bool]], delimiter: str | None, count: int) -> _Entries:
        """The entries of whole columns, each with whether it is listed by name."""
        together = self._numbers.read_together({leaf.name: leaf.cells for leaf, _ in found}, delimiter)
        labels, values = np.empty((len(found), count), np.int32), np.empty((len(found), count))
        optional = np.zeros((len(found), 1), bool)
        for i, (leaf, listed) in enumerate(found):
            if leaf.name in together:
                labels[i], values[i], optional[i] = self._label(leaf.name), together[leaf.name], not listed
            else:
                labels[i], values[i] = self._entries(leaf, listed, delimiter)
        labels[np.isnan(values) & optional] = _NO_ENTRY
        return np.repeat(np.arange(count), len(found)), labels.T.ravel(), values.T.ravel()

    def _entries(self, leaf: Leaf, listed: bool, delimiter: str | None) -> tuple[Any, Any]:
        """A label and a value for each cell. Only a field that is listed by name has entries for its empty cells."""
        name, cells = leaf.name, plain(leaf.cells)
        if listed:
            values, causes = self._numbers.reader(name).read(cells, delimiter)
            labels = np.full(len(cells), self._label(name), np.int32)
        else:
            values, causes = self._numbers.read_under_glob(name, cells, delimiter)
            labels = np.where(np.isnan(values), np.int32(_NO_ENTRY), np.int32(self._label(name)))
        for cause, rows in causes.items():
            if len(rows):
                self._numbers.irregular.add(name)
                labels[rows] = self._label(name, cause if cause in PASSED_OVER else f"the field {name!r} {cause}")
        return labels, values

    def _sparse_entries(self, cells: Cells) -> _Entries:
        occurs = np.zeros(len(cells.names), bool)
        occurs[cells.fields] = True
        labels_of = np.full(len(occurs), _NO_ENTRY, np.int32)
        names = (cells.names[code] for code in np.flatnonzero(occurs).tolist())
        labels_of[occurs] = [self._label(name) if self._takes(name) else _NO_ENTRY for name in names]
        labels = labels_of[cells.fields]
        values, _ = self._numbers.native.read(pa.array(cells.numbers), None)
        others, taken = np.flatnonzero(np.isnan(cells.numbers)), labels != _NO_ENTRY
        labels[np.isnan(values)] = _NO_ENTRY
        if len(others):
            values, fields, unread = values.copy(), cells.fields[others], taken[others]
            if (words := self._numbers.words(unquoted(cells.others)[0])) is not None:
                words &= unread
                codes, inverse = np.unique(fields[words], return_inverse=True)
                text_labels = [self._label(cells.names[code], TEXT) for code in codes.tolist()]
                labels[others[words]], unread = np.array(text_labels, np.int32)[inverse], unread & ~words
            left = np.flatnonzero(unread)
            for code, at in grouped(fields[left]):
                leaf = Leaf(cells.names[code], cells.others.take(left[at]))
                labels[others[left[at]]], values[others[left[at]]] = self._entries(leaf, False, None)
        return cells.rows, labels, values

    def _with_own_names_winning(self, entries: _Entries) -> _Entries:
        """Where a record has a field whose own name is a glob, that glob matches nothing else."""
        rows, labels, values = entries
        for glob in self._fields.intersection(self._globs):
            names, others = [name for name, _ in self._labels], [other for other in self._globs if other != glob]
            own = np.array([name == glob for name in names])
            stays = own | [name in self._named or any(field_matches(g, name) for g in others) for name in names]
            kept = stays[labels] | ~np.isin(rows, rows[own[labels]])
            rows, labels, values = rows[kept], labels[kept], values[kept]
        return rows, labels, values

    def _encoded(self, labels: Any) -> Array:
        if len(self._dictionary) < len(self._labels):
            alone = self._globs[0] if len(self._patterns) == 1 else None
            pairs = ((None if field == alone else field, cause) for field, cause in self._labels)
            self._dictionary = pa.array([msgspec.json.encode(pair) for pair in pairs], pa.string())
        return pa.DictionaryArray.from_arrays(labels, self._dictionary, safe=False)


def _in_row_order(parts: list[_Entries]) -> _Entries:
    if not parts:
        return np.empty(0, np.intp), np.empty(0, np.int32), np.empty(0)
    rows, labels, values = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    if (labels == _NO_ENTRY).any():
        kept = labels != _NO_ENTRY
        rows, labels, values = rows[kept], labels[kept], values[kept]
    order = np.argsort(rows, kind="stable") if len(parts) > 1 else slice(None)
    return rows[order], labels[order], values[order]


def readings_of(lists: Array) -> Readings:
    """The engine's form of the records' lists of entries."""
    encoded, numbers = lists.flatten().flatten()
    rows = np.repeat(np.arange(len(lists)), to_numpy(lists.value_lengths()))
    labels, values = to_numpy(encoded.indices), to_numpy(numbers)
    counts = np.bincount(labels, minlength=len(encoded.dictionary))
    used = np.flatnonzero(counts)
    pairs = dict(zip(used.tolist(), map(msgspec.json.decode, encoded.dictionary.take(used).to_pylist()), strict=True))
    names: dict[str | None, int] = {}
    passed: Counter[tuple[str, str]] = Counter()
    codes = np.full(len(counts), _NO_ENTRY, np.int32)
    for label, (field, cause) in pairs.items():
        if cause in PASSED_OVER:
            passed[field or "*", cause] += counts.item(label)
        else:
            codes[label] = names.setdefault(field, len(names))
    if len(names) > MAX_FIELDS:
        raise too_many_fields(str(next(reversed(names))))
    fields = codes[labels]
    if passed:
        kept = fields != _NO_ENTRY
        rows, fields, labels, values = rows[kept], fields[kept], labels[kept], values[kept]
    invalid = {}
    if faults := [label for label, (_, cause) in pairs.items() if cause not in (None, *PASSED_OVER)]:
        faulty = np.flatnonzero(np.isin(labels, faults))
        invalid = {pairs[label][1]: faulty[at] for label, at in grouped(labels[faulty])}
    return Readings(rows, fields, values, list(names), invalid, dict(passed))


def written_readings(entries: list[dict[str, Any]], own_name: str) -> dict[str, float]:
    """One record's entries by field, for showing a record that has no text."""
    pairs = ((*msgspec.json.decode(entry["label"]), entry["value"]) for entry in entries)
    return {field or own_name: value for field, cause, value in pairs if cause is None}
