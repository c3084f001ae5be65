"""What a summarizer gives: summaries with certificates, rows, and its state."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Result = dict[str, Any]
"""Only what JSON holds: dicts, lists, text, finite Python numbers, booleans and `None`."""

Cell = Literal["integer", "number", "text", "boolean", "time", "numbers"]
"""The type of a column in a flat table. `time` is ISO 8601 text, and `numbers` a list."""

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


class Row(NamedTuple):
    """A result that a type writes as it goes, and then forgets."""

    position: int
    """Tells this row from the summarizer's others; every version of an open row has the same."""
    result: Result


class Chunk:
    """A part of a `State` that is stored once, so that a commit writes only what is new.

    Within one summarizer a name must always stand for the same content. Chunks do not nest.
    """

    __slots__ = ("content", "name")  # no dataclass, which encoders would take for a dict

    def __init__(self, name: str, content: State) -> None:
        self.name = name
        self.content = content
