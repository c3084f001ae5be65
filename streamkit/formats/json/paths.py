"""Where a dotted field may be in a record."""

from collections.abc import Iterator
from typing import Any

from streamkit.formats import fields
from streamkit.formats.fields import Path

ABSENT: Any = object()


def paths_of(field: str) -> list[Path]:
    """The ways to read its dots, with the plain name first. Of a very deep field, only the two usual ones."""
    if field.count(".") > 3:
        return [(field,), tuple(field.split("."))]
    return [(field,), *((name, *path) for name, below in fields.splits(field) for path in paths_of(below))]


def follow(record: Any, path: Path) -> Any:
    """The value at the end of a path, or `ABSENT`."""
    for name in path:
        if not isinstance(record, dict):
            return ABSENT
        record = record.get(name, ABSENT)
    return record


def spelt_in(record: Any, path: Path) -> Path | None:
    """The path as the record spells it, if it has it in any case."""
    if not path:
        return ()
    names = list(record) if isinstance(record, dict) else []
    if len(found := fields.matches(path[0], names)) != 1:
        return None
    below = spelt_in(record[names[found[0]]], path[1:])
    return None if below is None else (names[found[0]], *below)


def names_in(record: dict[str, Any]) -> Iterator[str]:
    """The dotted names of all its values."""
    for name, value in record.items():
        yield from (f"{name}.{inner}" for inner in names_in(value)) if isinstance(value, dict) and value else [name]
