"""JSON objects in, the columns of the wanted fields out. One that is broken costs only itself."""

import codecs
import json
import re
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkit.api import ReadRequest
from streamkit.batch import Indexes
from streamkit.formats.arrow import Array, Mask, content, cut_at, mask, offsets_of, replaced, undecodable
from streamkit.formats.cells import as_json
from streamkit.formats.json.fast import FastReader
from streamkit.formats.json.paths import ABSENT, follow, names_in, paths_of, spelt_in
from streamkit.formats.limits import MAX_DEPTH, MAX_RECORD, TOO_DEEP, TOO_LONG, not_text

_BROKEN = "the record is not valid JSON"
_NO_OBJECT = "the record is not a JSON object"
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_AT_ONCE = 4096
"""How many records are Python objects at a time."""

_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode  # a number keeps its spelling
_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


class Parsed(NamedTuple):
    columns: dict[str, Array]
    rows: Indexes
    """The records that the columns hold."""
    faults: dict[int, str]
    """The records that are malformed. What is in neither is blank."""


class JsonRecords:
    def __init__(self, request: ReadRequest, spellings: dict[str, list[str]] | None = None) -> None:
        self._paths = {field: list(dict.fromkeys(paths_of(field))) for field in request.fields}
        self._fast = FastReader(request.texts, request.times)
        self._encoding = request.encoding
        self.unseen = set(self._paths)
        """The fields that no record has had."""
        self.names: dict[str, None] = {}
        """Some of the fields that records have had."""
        self.wrapper: str | None = None
        """A field that holds a list of objects, as where a web API wraps its records."""
        self.spellings = spellings
        """The fields that the first record spelt in another case, and how. `None` until there was a record."""
        self._add_spellings()

    def parse(self, records: Array) -> Parsed:
        """`records` is a binary array, in which each ends with a line feed."""
        faults = dict.fromkeys(undecodable(records).tolist(), not_text(self._encoding))
        faults |= dict.fromkeys(_too_deep(records), TOO_DEEP)
        faults |= dict.fromkeys(np.flatnonzero(np.diff(offsets_of(records)) > MAX_RECORD).tolist(), TOO_LONG)
        kept, braced = np.ones(len(records), bool), _braced(records)
        kept[list(faults)] = False
        if len(odd := np.flatnonzero(kept & ~braced)):
            kept[odd] = False
            odd = odd[mask(pc.match_substring_regex(records.take(odd), r"[^\s\x1a]"))]
            kept[self._objects(records, odd, faults)[0]] = True
        rows = np.flatnonzero(kept)
        self._learn_spellings(records, rows)
        if len(rows) and braced[rows].all():
            chosen = records if len(rows) == len(records) else records.take(rows)
            samples = self._objects(records, rows[:: max(1, len(rows) // 16)], {})[1]
            self._note(samples)
            columns = self._fast.read(chosen, self._paths, samples)
            if columns and self._accounts_for_unseen(columns, chosen):
                return Parsed(columns, rows, faults)
        return self._one_by_one(records, rows, faults)

    def columns_of(self, objects: list[dict[str, Any]]) -> dict[str, Array]:
        """The wanted fields of Python objects, as JSON text."""
        self._note(objects)
        columns = {}
        for field, (plain, *others) in self._paths.items():
            values = [record.get(plain[0]) for record in objects]
            for path in others:
                values = [
                    follow(r, path) if v is None or v is ABSENT else v for r, v in zip(objects, values, strict=True)
                ]
            columns[field] = _as_texts([None if value is ABSENT else value for value in values] if others else values)
        return columns

    def _one_by_one(self, records: Array, rows: Indexes, faults: dict[int, str]) -> Parsed:
        good, parts = [rows[:0]], [self.columns_of([])]
        for first in range(0, len(rows), _AT_ONCE):
            found, objects = self._objects(records, rows[first : first + _AT_ONCE], faults)
            good.append(found)
            parts.append(self.columns_of(objects))
        columns = {field: pa.concat_arrays([part[field] for part in parts]) for field in self._paths}
        return Parsed(columns, np.concatenate(good), faults)

    def _objects(self, records: Array, rows: Indexes, faults: dict[int, str]) -> tuple[Indexes, list[dict[str, Any]]]:
        objects, good = [], np.ones(len(rows), bool)
        for index, text in enumerate(records.take(rows).to_pylist()):
            try:
                value = _decode(text)
            except ValueError:
                value = _leniently(text)
            if type(value) is dict:
                objects.append(value)
            else:
                good[index] = False
                faults[rows.item(index)] = _BROKEN if value is ABSENT else _NO_OBJECT
        return rows[good], objects

    def _learn_spellings(self, records: Array, rows: Indexes) -> None:
        for first in range(0, len(rows), 64):
            if self.spellings is not None:
                return
            for record in self._objects(records, rows[first : first + 64], {})[1][:1]:
                spelt = {
                    f: next(filter(None, (spelt_in(record, p) for p in ways)), None) for f, ways in self._paths.items()
                }
                self.spellings = {f: list(path) for f, path in spelt.items() if path and path not in self._paths[f]}
                self._add_spellings()

    def _add_spellings(self) -> None:
        for field, path in (self.spellings or {}).items():
            if field in self._paths:
                self._paths[field].append(tuple(path))

    def _note(self, objects: list[dict[str, Any]]) -> None:
        for field in list(self.unseen):
            if any(follow(record, path) is not ABSENT for record in objects for path in self._paths[field]):
                self.unseen.remove(field)
        if self.unseen and len(self.names) < 1000:
            self.names |= dict.fromkeys(name for record in objects[:16] for name in names_in(record))
            lists = ((name, value) for record in objects[:1] for name, value in record.items() if type(value) is list)
            self.wrapper = next((name for name, value in lists if value and type(value[0]) is dict), self.wrapper)

    def _accounts_for_unseen(self, columns: dict[str, Array], records: Array) -> bool:
        """Arrow does not tell null from absent. A field that may be there as a null is left to the slow path."""
        self.unseen -= {field for field, cells in columns.items() if cells.null_count < len(cells)}
        names = (re.escape(path[-1]) for field in self.unseen for path in self._paths[field])
        return not any(re.search(rf'"{name}"\s*:\s*null'.encode(), content(records)) for name in names)


def _braced(records: Array) -> Mask:
    """The records that begin and end like an object. No such record can run on into the next, in valid JSON."""
    codes, offsets = np.frombuffer(content(records), np.uint8), offsets_of(records)
    if len(records):
        starts, ends = offsets[:-1] - offsets[0], offsets[1:] - offsets[0] - 2
        if (braced := (codes[starts] == ord("{")) & (codes.take(ends, mode="clip") == ord("}"))).all():
            return np.asarray(braced)
    texts = pc.ascii_trim_whitespace(records.view(pa.string()))
    return mask(pc.and_(pc.starts_with(texts, "{"), pc.ends_with(texts, "}")))


def _too_deep(records: Array) -> list[int]:
    offsets = offsets_of(records)
    if not len(records) or np.diff(offsets).max() <= 2 * MAX_DEPTH:  # a shorter one that is too deep is broken too
        return []
    openings = np.flatnonzero((np.frombuffer(content(records), np.uint8) | 32) == ord("{"))  # `[` differs in one bit
    rows = np.flatnonzero(np.diff(np.searchsorted(openings, offsets - offsets[0])) > MAX_DEPTH)
    rows = rows[np.diff(offsets)[rows] > 2 * MAX_DEPTH]
    return [row for row in rows.tolist() if _depth(records[row].as_py()) > MAX_DEPTH]


def _depth(text: bytes) -> int:
    codes = np.frombuffer(_STRING.sub(b"", text), np.uint8) | 32
    steps = (codes == ord("{")).view(np.int8) - (codes == ord("}")).view(np.int8)
    return int(np.cumsum(steps, dtype=np.int32).max(initial=0))


def _leniently(text: bytes) -> Any:
    """Python writes NaN and Infinity, and joined files keep their byte-order marks. `ABSENT` if it is broken."""
    if not (b"NaN" in text or b"Infinity" in text or text.startswith(codecs.BOM_UTF8)):
        return ABSENT
    try:
        value = json.loads(text.decode("utf-8-sig"), parse_float=msgspec.Raw, parse_constant=msgspec.Raw)
        _encoder.encode(value)  # fails on half a surrogate pair
    except ValueError:
        return ABSENT
    return value


def _as_texts(values: list[Any]) -> Array:
    lines = _encoder.encode_lines(values)
    texts = cut_at(lines, np.r_[0, np.flatnonzero(np.frombuffer(lines, np.uint8) == ord("\n")) + 1]).view(pa.string())
    # A Python float that is not finite was written as null, and an infinity must not pass for missing.
    rows: list[int] = np.flatnonzero(mask(pc.match_substring(texts, "null"))).tolist() if b"null" in lines else []
    if infinite := [row for row in rows if _is_infinite(values[row])]:
        texts = replaced(texts, np.array(infinite), [json.dumps(values[row], default=str) for row in infinite])
    return as_json(texts)


def _is_infinite(value: Any) -> bool:
    return any(map(_is_infinite, value)) if type(value) is list else type(value) is float and abs(value) == np.inf
