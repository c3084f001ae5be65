"""A type under test, and the ways in which the checks drive it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from streamkit.api import BlockSummarizer, Chunk, Columns, Records, Result, Row, Settings, Summarizer, Summary
from streamkit.codec import seal, unseal
from streamkit.contracts import validated_rows, validated_state, validated_summary
from streamkit.registry import Kind
from streamkit.testing import samples

Data = Callable[[Generator, int], Any]
TrueError = Callable[[Result, Records], float]
BestError = Callable[[Records], float]

RECORDS = 400
SMALL_BLOCK = 64
"""Blocks are cut this small, so that short streams take the path of long ones."""


def require(holds: object, complaint: str) -> None:
    """`assert`, but `python -O` keeps it."""
    if not holds:
        raise AssertionError(complaint)


@dataclass(frozen=True)
class Subject:
    """A type under test, with the settings and the data that the checks give it."""

    kind: Kind
    settings: Settings
    data: Data | None = None
    true_error: TrueError | None = None
    best_error: BestError | None = None
    ratio: float | None = None
    seed: int = 0

    def rng(self) -> Generator:
        return np.random.default_rng(self.seed)

    def streams(self, count: int = RECORDS) -> Iterator[tuple[str, Records]]:
        """Streams of valid records, each with a name for messages. Every other one has times."""
        rng, found = self.rng(), False
        for number, name in enumerate(["your data", "your data with times"] if self.data else samples.SHAPES):
            records = self.valid(self.records(self._columns(name, rng, count), rng, timed=number % 2 == 1))
            if len(records) >= count / 2:
                found = True
                yield name, records
        require(found, "validate rules out most of the test records; give checks() a `data` function that suits")

    def records(self, columns: Columns, rng: Generator, *, timed: bool) -> Records:
        if timed or self.settings.needs_time():
            columns = {"time": samples.times(rng, len(columns["data"]))} | columns
        return Records(0, columns)

    def invalid(self, records: Records) -> Any:
        """A mask of the records that the type rules out."""
        masks = self.kind.invalid(self.settings, records)
        return np.any([np.zeros(len(records), bool), *masks.values()], axis=0)

    def valid(self, records: Records) -> Records:
        kept = ~self.invalid(records)
        return Records(0, {role: column[kept] for role, column in records.columns.items()})

    def start(self, block: int | None = SMALL_BLOCK) -> "Run":
        return Run(self, self.kind.start(self.settings), block)

    def _columns(self, name: str, rng: Generator, count: int) -> Columns:
        reads = self.settings.reads()
        shape = samples.SHAPES.get(name, samples.SHAPES["noise"])
        columns = {role: samples.column(read, shape, rng, count) for role, read in reads.items()}
        if self.data:
            given = self.data(rng, count)
            for role, column in (given if isinstance(given, dict) else {"data": given}).items():
                is_text = reads[role].kind == "text"
                columns[role] = np.fromiter(column, object) if is_text else np.ascontiguousarray(column, np.float64)
        return columns


@dataclass
class Run:
    """One summarizer, driven as a pipeline would drive it."""

    subject: Subject
    summarizer: Summarizer[Any]
    block: int | None
    count: int = 0
    rows: list[Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.block and isinstance(self.summarizer, BlockSummarizer):
            self.summarizer.block_records = self.block

    def feed(self, records: Records) -> "Run":
        """Hands over a copy, so that a type which spoils its input fails only the check for that."""
        return self.lend({role: column.copy() for role, column in records.columns.items()})

    def lend(self, columns: Columns) -> "Run":
        if count := len(columns["data"]):
            rows = self.summarizer.update(Records(self.count, columns))
            self.rows += [] if rows is None else validated_rows(rows)
            self.count += count
        return self

    def summary(self) -> Summary:
        return validated_summary(self.summarizer.summary())

    def all_rows(self) -> list[Row]:
        return self.rows + validated_rows(self.summarizer.open_rows())

    def output(self) -> dict[str, Any]:
        """All that a user would have seen if the stream ended here."""
        summary, rows = self.summary(), [row._asdict() for row in self.all_rows()]
        results = plain({"result": summary.result, "rows": rows})
        return {"count": summary.count, "certificate": summary.certificate, **results}

    def restored(self, stored: dict[str, bytes]) -> "Run":
        """A new summarizer from the stored form of this one. `stored` holds the chunks of earlier commits."""

        def set_aside(chunk: Chunk) -> None:
            content = seal(chunk.content)
            require(stored.setdefault(chunk.name, content) == content, f"the chunk {chunk.name!r} changed its content")

        state = unseal(seal(validated_state(self.summarizer.dump()), set_aside), stored.__getitem__)
        summarizer = self.subject.kind.start(self.subject.settings)
        summarizer.restore(state)
        return Run(self.subject, summarizer, self.block, self.count, list(self.rows))


def batches(records: Records, rng: Generator, cuts: int = 6) -> list[Records]:
    """Cuts the records into batches of uneven sizes, the first of which is a single record."""
    edges = np.unique([0, 1, *rng.integers(1, len(records) + 1, cuts), len(records)]).tolist()
    return [records.slice(start, stop) for start, stop in pairwise(edges)]


def plain(value: Any) -> Any:
    """A copy, as it would be read back from JSON."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def require_same(found: Any, expected: Any, complaint: str, place: str = "") -> None:
    """Names the first place at which two outputs differ."""
    if found == expected:
        return
    if isinstance(found, dict) and isinstance(expected, dict) and found.keys() == expected.keys():
        for key in found:
            require_same(found[key], expected[key], complaint, f"{place}.{key}" if place else key)
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            require_same(*pair, complaint, f"{place}[{index}]")
    raise AssertionError(f"{complaint}: {place} is {found!r:.200}, not {expected!r:.200}")
