"""The fast path for JSON: Arrow reads all records at once, if each field has one type throughout.

A sample record only proposes the types. Arrow fails on a cell of another type, and never converts it.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamkit.formats.arrow import Array, content, holds, offsets_of, whole
from streamkit.formats.fields import Path
from streamkit.formats.json.paths import ABSENT, follow

_SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), msgspec.Raw: pa.float64()}
_BLOCK = 2**18
"""What one of Arrow's threads parses at a time. It fits a core's cache."""
_check_syntax = msgspec.json.Decoder(msgspec.Raw).decode_lines


class FastReader:
    def __init__(self, spelt: frozenset[str], exact: frozenset[str]) -> None:
        """Numbers in the fields `spelt` must keep their spelling, and whole ones in `exact` every digit."""
        self._spelt, self._exact = spelt, exact
        self._types: dict[str, Any] = {}

    def read(self, records: Array, paths: Mapping[str, list[Path]], samples: list[Any]) -> dict[str, Array] | None:
        """`records` each begin with a brace, and end with one and a line feed. `None` if they need the slow path."""
        for field, ways in paths.items():
            values = (follow(sample, path) for sample in samples for path in ways)
            if (value := next((v for v in values if v is not None and v is not ABSENT), None)) is not None:
                self._types[field] = self._type_of(field, value)
        types = {
            field: self._types.get(field, pa.string() if field in self._spelt else pa.float64()) for field in paths
        }
        columns = self._read_as(records, paths, types)
        if columns is None and (wider := [f for f in self._exact - self._spelt if types.get(f) == pa.int64()]):
            columns = self._read_as(records, paths, types | dict.fromkeys(wider, pa.float64()))
        return columns

    def _type_of(self, field: str, value: Any) -> Any:
        if isinstance(value, list) and field not in self._spelt:
            return pa.list_(pa.float64())
        kind = _SCALARS.get(type(value), pa.null())
        if field in self._spelt:
            return pa.null() if kind == pa.float64() else kind
        return pa.float64() if kind == pa.int64() and field not in self._exact else kind

    def _read_as(
        self, records: Array, paths: Mapping[str, list[Path]], types: dict[str, Any]
    ) -> dict[str, Array] | None:
        schema = _struct({path: types[field] for field, ways in paths.items() for path in ways})
        if schema is None or pa.null() in types.values():
            return None
        longest = int(np.diff(offsets_of(records)).max())
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(content(records)),
                pyarrow.json.ReadOptions(block_size=max(_BLOCK, 2 * longest)),
                pyarrow.json.ParseOptions(explicit_schema=pa.schema(schema), unexpected_field_behavior="ignore"),
            )
            if holds(records, "\\"):  # Arrow passes over a wrong escape in a name that it does not need
                _check_syntax(content(records))
        except (pa.ArrowException, msgspec.DecodeError):
            return None
        if len(table) != len(records):  # a line with two objects
            return None
        columns = {field: pc.coalesce(*(_at(table, path) for path in ways)) for field, ways in paths.items()}
        rounded = (columns[field] for field in self._exact if types.get(field) == pa.float64())
        return None if any(pc.any(pc.greater(pc.abs(cells), 2.0**52)).as_py() for cells in rounded) else columns


def _struct(types: dict[Path, Any]) -> Any:
    """The type with these leaves. `None` if one is inside another."""
    inner: dict[str, dict[Path, Any]] = {}
    for (name, *below), kind in types.items():
        inner.setdefault(name, {})[tuple(below)] = kind
    members = {
        name: _struct(leaves) if () not in leaves else leaves[()] if len(leaves) == 1 else None
        for name, leaves in inner.items()
    }
    return None if any(kind is None for kind in members.values()) else pa.struct(members)


def _at(table: Any, path: Path) -> Array:
    cells = whole(table[path[0]])
    for name in path[1:]:
        cells = pc.struct_field(cells, [cells.type.get_field_index(name)])
    return cells
