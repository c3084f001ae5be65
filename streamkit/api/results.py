"""What a summarizer gives (summaries with certificates, rows, and its state), and what a sink gets."""

import gc
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkit.api.times import format_times

Result = dict[str, Any]
"""What JSON holds (dicts, lists, text, finite Python numbers, booleans and `None`), and bytes in a `binary` cell."""

Cell = Literal["integer", "number", "text", "boolean", "time", "numbers", "binary"]
"""The type of a column in a flat table. In a result, `time` is ISO 8601 text, `numbers` a list, and `binary` bytes."""

Role = Literal["results", "rejected", "metrics"]
"""Which of a pipeline's outputs a sink takes."""

State = dict[str, Any]
"""Dicts with text keys, lists, text, bytes, numbers, `None`, NumPy arrays and `Chunk`s. Tuples return as lists."""


@dataclass(frozen=True, slots=True)
class Certificate:
    """A proof of how good a summary is."""

    error: float
    """Never below the summary's true error."""
    lower_bound: float | None = None
    """Never above the error of the best summary of that size."""
    confidence: float | None = None
    """The probability with which `error` holds, where it is not certain."""

    @property
    def ratio(self) -> float | None:
        """How far from the best the summary can be: 1 without error, `None` without a positive lower bound."""
        if self.error == 0:
            return 1.0
        ratio = self.error / self.lower_bound if self.lower_bound and self.lower_bound > 0 else float("inf")
        return ratio if ratio < float("inf") else None


@dataclass(frozen=True, slots=True)
class Summary:
    """A `result` that stands for `count` records."""

    count: int
    result: Result
    certificate: Certificate | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Summaries:
    """The summaries of many series, in columns. They are written with no Python object for each of their items.

    The result of summary `i` is `{items: [...]}`, with a dict for each index from `offsets[i]` up to `offsets[i + 1]`.

    >>> both = Summaries(np.array([5, 1]), "buckets", np.array([0, 2, 3]), {"value": np.array([1.0, 4.0, 2.0])})
    >>> both[1]
    Summary(count=1, result={'buckets': [{'value': 2.0}]}, certificate=None)
    """

    counts: NDArray[np.int64]
    items: str
    """The name of the list in each result, such as `buckets`."""
    offsets: NDArray[np.int64]
    columns: dict[str, NDArray[Any]]
    """The fields of the items, in their written order. Each is int64, float64, or datetime64[ns] for a time.

    Any but the first may be a masked array, for a field that only some items have.
    """
    errors: NDArray[np.float64] | None = None
    """The certified error of each summary, or `None` if the type has no certificates."""
    lower_bounds: NDArray[np.float64] | None = None

    def __len__(self) -> int:
        return len(self.counts)

    def __getitem__(self, index: int) -> Summary:
        return Summary(self.counts.item(index), self.result(index), self.certificate(index))

    def result(self, index: int) -> Result:
        span = slice(self.offsets[index], self.offsets[index + 1])
        items = zip(*(as_written(column[span]) for column in self.columns.values()), strict=True)
        pairs = (zip(self.columns, item, strict=True) for item in items)
        return {self.items: [{name: value for name, value in item if value is not None} for item in pairs]}

    def certificate(self, index: int) -> Certificate | None:
        if self.errors is None:
            return None
        return Certificate(
            self.errors.item(index), None if self.lower_bounds is None else self.lower_bounds.item(index)
        )


def as_written(column: NDArray[Any]) -> list[Any]:
    """The values of a column of `Summaries`, as a result holds them."""
    if column.dtype.kind != "M":
        return list(column.tolist())
    texts = format_times(np.asarray(column).view(np.int64))
    if type(column) is np.ndarray:
        return texts
    return [None if absent else text for text, absent in zip(texts, np.ma.getmaskarray(column), strict=True)]


class SummaryAt(msgspec.Struct, gc=False):
    """A reference to one of some `Summaries`, which stands for its result until that is needed."""

    summaries: Summaries
    index: int


class Row(NamedTuple):
    """A result that a type writes as it goes, and then forgets."""

    position: int
    """Tells this row from the summarizer's others; every version of an open row has the same."""
    result: Result


class ItemLists(NamedTuple):
    """Many lists of dicts, in columns. List `i` has a dict for each index from `offsets[i]` up to `offsets[i + 1]`."""

    offsets: NDArray[np.int64]
    columns: dict[str, NDArray[Any]]
    """The fields of the dicts, in their written order. Each is int64, float64, or objects that JSON can hold.

    A masked number is written as `None`.
    """


@dataclass(frozen=True, eq=False)
class RowColumns:
    """Many rows, in columns. They are checked, sent between processes and written with no dict for each of them.

    >>> near = ItemLists(np.array([0, 0, 1]), {"distance": np.array([0.5])})
    >>> rows = RowColumns(np.array([7, 8]), {"name": np.array(["a", None]), "near": near})
    >>> list(rows)[1]
    Row(position=8, result={'name': None, 'near': [{'distance': 0.5}]})
    """

    positions: NDArray[np.int64]
    """They ascend."""
    columns: dict[str, NDArray[Any] | ItemLists]
    """The fields of the results, in their written order. An array is as a column of `ItemLists`."""

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Row]:
        return map(Row, self.positions.tolist(), self.results)

    @cached_property
    def results(self) -> list[Result]:
        """The result of each row. NumPy's numbers and arrays among the objects become Python's."""
        # These are thousands of containers without a cycle. Collecting meanwhile would triple their cost.
        if was_collecting := gc.isenabled():  # Otherwise another thread may be about to switch it on again.
            gc.disable()
        try:
            structs = as_structs(self.columns, 0, len(self))
            return list(msgspec.to_builtins(structs, builtin_types=[bytes], enc_hook=lambda own: own.tolist()))
        finally:
            if was_collecting:
                gc.enable()


def as_structs(columns: Mapping[str, NDArray[Any] | ItemLists], start: int, stop: int) -> list[Any]:
    """The entries of some columns as objects that msgspec encodes as it would their dicts, and that cost far less."""

    def values(column: NDArray[Any] | ItemLists) -> Any:
        if isinstance(column, np.ndarray):
            return column[start:stop].tolist()
        offsets = column.offsets[start : stop + 1]
        items, bounds = as_structs(column.columns, offsets[0], offsets[-1]), (offsets - offsets[0]).tolist()
        return map(items.__getitem__, map(slice, bounds, bounds[1:]))

    return list(map(_struct_with(*columns), *map(values, columns.values())))


@lru_cache(256)
def _struct_with(*fields: str) -> Any:
    if re.search(r'[\\"\0-\x1f]', "".join(fields)):  # A struct cannot have a name that JSON must escape.
        return lambda *values: dict(zip(fields, values, strict=True))
    names = {f"field{index}": field for index, field in enumerate(fields)}  # A field need not be an identifier.
    return msgspec.defstruct("Entry", list(names), rename=names, gc=False)


class RowAt(msgspec.Struct, gc=False):
    """A reference to one of some `RowColumns`, which stands for its result until that is needed."""

    rows: RowColumns
    index: int


class Advice(NamedTuple):
    """What `tune` shows of one series, or of several that are to share their settings."""

    figures: Result
    """A row of its table."""
    legend: str
    """Sentences that explain the columns."""
    settings: dict[str, Any]
    """The suggested settings, as a pipeline gives them."""


class Chunk:
    """A part of a `State` that is stored once, so that a commit writes only what is new.

    Within one summarizer a name must always stand for the same content. Chunks do not nest.
    """

    __slots__ = ("content", "name")  # It is not a dataclass, since encoders would write that as a dict.

    def __init__(self, name: str, content: State) -> None:
        self.name = name
        self.content = content


class OutputRecord(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """One written summary or row, with the fields that `docs/output.md` describes."""

    version: Literal[1]
    kind: Literal["summary", "row"]
    id: str
    pipeline: str
    summary: str
    type: str
    settings: dict[str, Any] | None = None
    """Only a summary has `settings`, `count`, `missing` and `certificate`."""
    key: str | None
    key_fields: dict[str, str | None] | None = None
    field: str | None = None
    window: dict[str, Any] | None
    part: str | None
    final: bool
    count: int | None = None
    missing: int | None = None
    certificate: dict[str, Any] | msgspec.UnsetType | None = msgspec.UNSET
    content: Any = msgspec.field(name="result")
    """The result, or a reference to it. Read `result` instead."""

    @property
    def result(self) -> Result:
        content = self.content
        if type(content) is RowAt:
            return content.rows.results[content.index]
        return content.summaries.result(content.index) if type(content) is SummaryAt else content

    def as_dict(self) -> dict[str, Any]:
        """The fields of the record's JSON object."""
        fields = msgspec.structs.asdict(self)
        for name in ("settings", "key_fields", "field", "count", "missing"):
            if fields[name] is None:
                del fields[name]
        if self.certificate is msgspec.UNSET:
            del fields["certificate"]
        del fields["content"]
        fields["result"] = self.result
        return fields


class Results(ABC):
    """A batch of output for one sink, which gives itself in the form that the sink needs."""

    role: Role
    records: Sequence[Any]
    """`OutputRecord`s if the role is `results`, and otherwise dicts."""

    def __len__(self) -> int:
        return len(self.records)

    @property
    @abstractmethod
    def columns(self) -> dict[str, Cell]:
        """The columns of a flat table that are known before any row is. The last is `other`."""

    @abstractmethod
    def dicts(self, flat: bool = False) -> list[dict[str, Any]]:
        """A dict for each record or, if `flat`, for each row of a table."""

    @abstractmethod
    def json_lines(self, flat: bool = False) -> bytes:
        """The same as JSON, each on a line."""

    @abstractmethod
    def messages(self, flat: bool = False) -> tuple[list[str | None], list[bytes]]:
        """The same as two lists: the key of each, and its JSON."""

    @abstractmethod
    def table(self, columns: Mapping[str, Cell] | None = None) -> Any:
        """The flat rows as an Arrow table, by default under `self.columns`. Any further field goes into `other`."""

    @abstractmethod
    def estimated_bytes(self) -> int:
        """About how long `json_lines()` is, judged from a few records."""
