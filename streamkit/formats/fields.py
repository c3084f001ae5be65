"""How the fields that a pipeline names are found among those that a file has."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from streamkit.api import UsageError
from streamkit.api.names import loose

Path = tuple[str, ...]
_LISTED = 40


def matches(field: str, names: Sequence[str]) -> list[int]:
    """The indexes of the names that are spelt like the field, or else of those that are loosely so."""
    if exact := [index for index, name in enumerate(names) if name == field]:
        return exact
    wanted = loose(field)
    return [index for index, name in enumerate(names) if loose(name) == wanted]


def splits(field: str) -> Iterator[tuple[str, str]]:
    """Each way to read a dotted field as a name and the path below it, the longest name first."""
    for dot in reversed(range(len(field))):
        if field[dot] == ".":
            yield field[:dot], field[dot + 1 :]


def absent(file: str, field: str, names: Iterable[str], hint: str = "") -> UsageError:
    """The error for a field that a file does not have at all."""
    known = [name[:60] for name in dict.fromkeys(names) if name]
    listed = ", ".join(map(repr, known[:_LISTED])) + (", …" if len(known) > _LISTED else "")
    if "explode" not in hint and (nearest := get_close_matches(field, known[:1000], n=1)):
        hint = f"did you mean {nearest[0]!r}?"
    return UsageError(f"{file}: there is no field {field!r}; it has {listed or 'none'}" + (f"; {hint}" if hint else ""))


def no_array(file: str, field: str) -> UsageError:
    return UsageError(f"{file}: explode needs a field that holds an array, and {field!r} holds none")
