"""The metric `levenshtein`: an example of a distance on text, for `k-center`, `k-median` and `neighbors`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

from streamkit.api import Invalid, Metric, hookimpl

STREAMKIT_API = 1

LONGEST = 10_000
"""The cost of a distance grows with the product of the lengths, so one huge line could stall a pipeline."""


class EditDistance(Metric):
    """The fewest characters to insert, delete or replace. RapidFuzz's `ratio` scores are no metrics; this is one."""

    def __init__(self) -> None:
        super().__init__("levenshtein", Levenshtein.distance, kind="text")

    def invalid(self, points: NDArray[Any]) -> Invalid:
        return {f"the text is longer than {LONGEST:,} characters": np.array([len(p) > LONGEST for p in points], bool)}

    def pairwise(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
        """Optional: the whole table in one compiled call."""
        return np.asarray(cdist(a, b, scorer=Levenshtein.distance), np.float64).reshape(len(a), len(b))

    def above(self, distance: float, terms: int = 1) -> float:
        """Optional: whole numbers need no allowance for rounding."""
        return float(distance)

    below = above


@hookimpl
def streamkit_distances() -> list[Metric]:
    return [EditDistance()]
