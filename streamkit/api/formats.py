"""Readers of files. A format finds the cells; streamkit turns them into numbers, vectors, keys and times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class ReadRequest:
    """What a pipeline wants of one file."""

    name: str
    """The file, as messages should call it."""
    fields: tuple[str, ...]
    """The fields that are read. A format may give more."""
    texts: frozenset[str] = frozenset()
    """The fields that are read as text, where a number should keep its spelling."""
    times: frozenset[str] = frozenset()
    """The fields that are read as times, where a whole number should keep every digit."""
    encoding: str = "utf-8"
    delimiter: str | None = None
    columns: tuple[str, ...] | None = None
    """The names of the fields of a file without a header."""
    size: int = 2**22
    """About how many bytes of the file one table should stand for."""


class Malformed(NamedTuple):
    """A record that could not be read. It goes to `rejected`."""

    line: int
    cause: str
    """Never quotes the record: equal causes are counted together."""
    text: str


@dataclass(frozen=True)
class Table:
    """Some records of a file, by columns."""

    columns: Mapping[str, Any]
    """Lists, NumPy arrays or Arrow arrays of one length, by field. Text is parsed, and `None` is missing."""
    lines: ArrayLike | None = None
    """Each record's line, from 1. By default the records are counted."""
    texts: Any = None
    """Each record as it was written, for `rejected`. By default its fields, as JSON."""
    malformed: Sequence[Malformed] = ()
    delimiter: str | None = None
    """Set for delimited text, whose cells are trimmed and whose decimal mark is learned from its numbers."""


class Format:
    """A kind of file. Offer an instance through the hook `streamkit_formats`."""

    name: str
    """As `source.format` gives it."""
    suffixes: tuple[str, ...] = ()
    """The ends of the file names that imply it, in lower case, such as `.csv`."""

    def read(self, file: BinaryIO, request: ReadRequest) -> Iterator[Table]:
        """Reads a file from its start, a bounded part at a time. It comes decompressed, and may not be seekable.

        Raises `StreamkitError` if the file as a whole is unreadable.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read")
