"""Quantiles from the KLL sketch of Apache DataSketches."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from datasketches import kll_doubles_sketch
from pydantic import Field

from streamkit.api import (
    Cell,
    Certificate,
    Count,
    Dots,
    Number,
    Plot,
    Records,
    Result,
    State,
    Summarizer,
    Summary,
    ValueSettings,
)

CONFIDENCE = 0.99
"""DataSketches fits its rank error to the 99th percentile of the errors that it measured. It is not a proof."""


class KllSettings(ValueSettings):
    """The settings of `kll`."""

    k: Annotated[Count, Field(ge=8, le=65535)] = Field(200, description="The sketch's size; the error falls as 1/k.")
    ranks: list[Annotated[Number, Field(ge=0, le=1)]] = Field(
        [0.5, 0.9, 0.99], min_length=1, description="The quantiles to report, from 0 to 1."
    )


class Kll(Summarizer[KllSettings]):
    """Quantiles, each within the certified error of its rank."""

    name = "kll"
    settings_model = KllSettings
    repeatable = False  # the sketch tosses a coin whenever it halves a level, and DataSketches offers no seed

    def __init__(self, settings: KllSettings) -> None:
        super().__init__(settings)
        self._sketch = kll_doubles_sketch(settings.k)

    def update(self, records: Records) -> None:
        self._sketch.update(records.data)

    def summary(self) -> Summary:
        sketch, ranks = self._sketch, self.settings.ranks
        values = sketch.get_quantiles(ranks, inclusive=True)
        result = {"quantiles": [{"rank": rank, "value": value} for rank, value in zip(ranks, values, strict=False)]}
        if not sketch.is_estimation_mode():  # it still holds every value
            return Summary(sketch.n, result, Certificate(0.0))
        return Summary(sketch.n, result, Certificate(sketch.normalized_rank_error(False), confidence=CONFIDENCE))

    def dump(self) -> State:
        return {"sketch": self._sketch.serialize()}

    def restore(self, state: State) -> None:
        self._sketch = kll_doubles_sketch.deserialize(state["sketch"])

    def merge(self, later: Self) -> None:
        self._sketch.merge(later._sketch)

    @classmethod
    def flat_columns(cls, settings: KllSettings) -> dict[str, Cell]:
        return {"rank": "number", "value": "number"}

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        ranks, values = ([quantile[field] for quantile in results[0]["quantiles"]] for field in ("rank", "value"))
        dots = Dots(ranks, values, "rank", settings.get("value", "value"))
        return Plot([dots], "Each value's true rank is within {error} of the one shown.")
