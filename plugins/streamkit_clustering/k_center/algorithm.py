"""The type, as the ladder sees it. Modules with kernels are imported only when records come."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pydantic
from numpy.typing import NDArray
from pydantic import Field

from streamkit.api import (
    Cell,
    Certificate,
    Columns,
    Count,
    Epsilon,
    FieldName,
    Invalid,
    Number,
    Plot,
    PointSettings,
    Read,
    Records,
    Result,
    Summary,
    ThresholdAlgorithm,
    UsageError,
    named,
)
from streamkit_clustering.centers import Centers, CenterType
from streamkit_clustering.k_center.balls import CENTER, CHEAPEST, COUNT, Balls, Space, kept_columns
from streamkit_clustering.plots import plot_k_center

_LARGEST_COST = 1e290
_ROOMY_STEP = 1.2


class KCenterSettings(PointSettings):
    k: Count = Field(description="The most centers.")
    epsilon: Epsilon = 0.1
    cost: FieldName | None = Field(None, description="The numeric field that says what a record costs as a center.")
    budget: Annotated[Number, Field(ge=0)] | None = Field(None, description="The most that all centers may cost.")

    @pydantic.model_validator(mode="after")
    def _cost_has_budget(self) -> Self:
        if self.cost and self.budget is None:
            raise ValueError("cost needs a budget, the most that all centers may cost")
        return self

    def reads(self) -> dict[str, Read]:
        return super().reads() | ({} if self.budget is None else {"cost": Read("cost", "number", named(self.cost))})


class Block(NamedTuple):
    space: Space
    """The pool, and then the block's own records."""
    groups: tuple[Any, ...]


class KCenter(ThresholdAlgorithm[KCenterSettings], CenterType[KCenterSettings]):
    """At most k records such that the largest distance to the nearest of them is within 2 + epsilon of the least.

    A record farther than twice the guess from every center becomes one, and a copy fails when it would need k + 1.
    """

    name = "k-center"
    settings_model = KCenterSettings
    alpha = 2.0

    # `shared` holds the `pool` of records that balls refer to; the `table`, in which each copy is a row; and one more,
    # `roomy` copy with its `threshold`. That one never fails, and its many small balls give better centers.

    def __init__(self, settings: KCenterSettings) -> None:
        super().__init__(settings)
        self._known: dict[tuple[int, int], float] = {}
        self._space: Space
        """That of the block being fed."""

    @property
    def room(self) -> int:
        """The most balls that the roomy copy keeps. Each costs calls to a Python metric."""
        k = self.settings.k
        return 8 * k if self.settings.metric.code is None else max(8 * k, min(32 * k, 2048))

    def shortest_block(self) -> int:
        return self.room

    def start(self) -> int:
        self.shared = {
            "pool": {},
            "table": _table_of(Balls.of_records(0, 0), self.settings.k),
            "roomy": list(Balls.of_records(0, 0)),
            "threshold": 0.0,
        }
        return 0

    def spread(self, copy: int, count: int) -> list[int]:
        self.shared["table"] = [part.repeat(count, axis=0) for part in self.shared["table"]]
        return list(range(count))

    def prepare(self, records: Records) -> Block:
        return self._block(kept_columns(records), Balls.of_records(0, len(records)))

    def prepare_later(self, later: Self, copy: int, first: int) -> Block:
        pool = later.shared["pool"]
        return self._block(pool | {"position": pool["position"] + first}, later._finest(copy))

    def feed(self, copy: int, guess: float, block: Block, start: int) -> int | None:
        stop = _feed(self.shared["table"], copy, np.array([2 * guess]), block, start).item()
        return None if stop < 0 else stop

    def feed_all(self, copies: list[int], guesses: NDArray[np.float64], block: Block) -> Iterable[tuple[int, int]]:
        with np.errstate(over="ignore"):
            stops = _feed(self.shared["table"], 0, 2 * guesses, block, 0)
        return [(copy, stops.item(copy)) for copy in np.flatnonzero(stops >= 0).tolist()]

    def restart(self, copy: int, guess: float) -> int:
        from streamkit_clustering.k_center.feeding import regroup

        self.shared["table"][2][copy] = regroup(self._space.oracle, *self._balls(copy), 2 * guess, self._space.costs)
        return copy

    def finish(self, block: Block) -> None:
        self._feed_roomy(block)
        self._shrink_pool(block.space.columns)
        del self._space

    def first_guess(self, copy: int, block: Block, start: int) -> float:
        from streamkit_clustering.k_center.choice import witnessed_bound

        return witnessed_bound(block.space, self.settings.k)

    def error(self, copy: int, guess: float, carried: float) -> float:
        return self.settings.metric.above(self._balls(copy).radii.max(initial=0), 4)

    def lower_bound(self, guess: float, carried: float) -> float:
        # The k + 1 records of a failure are real, so nothing that was carried counts against them.
        return self.settings.metric.below(guess, 4)

    @classmethod
    def ratio(cls, step: float, span: float) -> float:
        return 2 * step * span / (span - 1)

    def result(self, copy: int) -> Result:
        from streamkit_clustering.k_center.choice import summary_of

        return summary_of(Space(self.settings.metric, self.shared["pool"]), self._balls(copy), 0).result

    def solve(self, records: Records) -> Summary:
        space = Space(self.settings.metric, kept_columns(records))
        return _summarize(self.settings, space, Balls.of_records(0, len(records)), 0.0)

    def report(self, copy: int, count: int, certificate: Certificate) -> Summary:
        if not count:
            return Summary(0, {"centers": []}, certificate)
        space = Space(self.settings.metric, self.shared["pool"], self._known)
        bound = certificate.lower_bound or 0.0
        if self.settings.budget is not None:
            return _summarize(self.settings, space, self._finest(copy), bound)
        polished = _summarize(self.settings, space, Balls(*self.shared["roomy"]), bound)
        assert polished.certificate
        if polished.certificate.error <= certificate.error:
            return polished
        return Summary(count, self.result(copy), Certificate(certificate.error, polished.certificate.lower_bound))

    @classmethod
    def validate(cls, settings: KCenterSettings, records: Records) -> Invalid:
        invalid = super().validate(settings, records)
        if (costs := records.columns.get("cost")) is not None:
            invalid |= {"the cost is negative": costs < 0, "the cost lies beyond 1e290": costs > _LARGEST_COST}
        return invalid

    @classmethod
    def merge_results(cls, settings: KCenterSettings, parts: Sequence[Summary]) -> Summary:
        from streamkit_clustering.k_center.choice import witnessed_bound

        if not all(part.result["centers"] for part in parts):
            raise UsageError("a summary in which no record was affordable has no centers to merge; leave it out")
        centers = Centers.of_parts(parts, settings.metric)
        columns: Columns = {"data": centers.points, "position": centers.positions}
        columns |= {} if centers.ids is None else {"id": centers.ids}
        balls = Balls(Balls.of_records(0, len(centers.radii)).links, centers.radii)
        balls.links[:, COUNT] = centers.counts
        if settings.budget is None:
            bound = max((part.certificate.lower_bound or 0.0 for part in parts if part.certificate), default=0.0)
            return _summarize(settings, Space(settings.metric, columns), balls, bound)
        # A cheap record that no part wrote may beat any bound that rests on the budget.
        columns["cost"] = np.array([center["cost"] for part in parts for center in part.result["centers"]], np.float64)
        space = Space(settings.metric, columns)
        merged = _summarize(settings, space, balls, 0.0)
        assert merged.certificate
        return Summary(
            merged.count, merged.result, Certificate(merged.certificate.error, witnessed_bound(space, settings.k))
        )

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_k_center(settings, results)

    @classmethod
    def flat_columns(cls, settings: KCenterSettings) -> dict[str, Cell]:
        return super().flat_columns(settings) | ({} if settings.budget is None else {"cost": "number"})

    def _balls(self, copy: int) -> Balls:
        links, radii, sizes = self.shared["table"]
        return Balls(links[copy, : sizes[copy]], radii[copy, : sizes[copy]])

    def _finest(self, copy: int) -> Balls:
        return min(Balls(*self.shared["roomy"]), self._balls(copy), key=lambda balls: balls.radii.max())

    def _block(self, columns: Columns, balls: Balls) -> Block:
        from streamkit_clustering.k_center.groups import make_groups

        pool, links = self.shared["pool"], balls.links.copy()
        if pool:
            links[:, [CENTER, CHEAPEST]] += len(pool["data"])
            columns = {name: np.concatenate([pool[name], columns[name]]) for name in pool}
        space = self._space = Space(self.settings.metric, columns, self._known)
        return Block(space, make_groups(space.oracle, links, balls.radii, space.costs))

    def _feed_roomy(self, block: Block) -> None:
        from streamkit_clustering.k_center.choice import gathered, spread_out

        balls, threshold = Balls(*self.shared["roomy"]), self.shared["threshold"]
        table = links, radii, sizes = _table_of(balls, len(balls.radii) + len(block.groups[0]))
        _feed(table, 0, np.array([threshold]), block, 0)
        balls = Balls(links[0, : sizes[0]].copy(), radii[0, : sizes[0]].copy())
        if sizes[0] > self.room:
            cover = spread_out(block.space, balls, self.room * 3 // 4)
            balls = gathered(block.space, balls, cover)
            self.shared["threshold"] = max(threshold * _ROOMY_STEP, float(cover[2].max()))
        self.shared["roomy"] = list(balls)

    def _shrink_pool(self, columns: Columns) -> None:
        """Keeps the records that some ball refers to, and renumbers them."""
        links, radii, sizes = self.shared["table"]
        unused = np.arange(links.shape[1]) >= sizes[:, None]
        links[unused], radii[unused] = 0, 0
        references = [part[..., field] for part in (links, self.shared["roomy"][0]) for field in (CENTER, CHEAPEST)]
        kept = np.zeros(len(columns["data"]), bool)
        for indexes in references:
            kept[indexes] = True
        numbers = kept.cumsum() - 1
        for indexes in references:
            indexes[...] = numbers[indexes]
        pool = self.shared["pool"] = {name: column[kept] for name, column in columns.items()}
        if self._known:
            held = set(pool["position"].tolist())
            self._known = {pair: found for pair, found in self._known.items() if held.issuperset(pair)}


def _table_of(balls: Balls, room: int) -> list[NDArray[Any]]:
    size = len(balls.radii)
    links, radii = np.zeros((1, room, 3), np.int64), np.zeros((1, room))
    links[0, :size], radii[0, :size] = balls
    return [links, radii, np.array([size])]


def _feed(table: list[Any], row: int, thresholds: NDArray[np.float64], block: Block, start: int) -> NDArray[np.int64]:
    from streamkit_clustering.k_center.feeding import feed

    space = block.space
    return feed(space.oracle, tuple(table), row, thresholds, block.groups, start, space.costs, space.above(5e-324))


def _summarize(settings: KCenterSettings, space: Space, balls: Balls, bound: float) -> Summary:
    from streamkit_clustering.k_center.choice import choose, choose_within, summary_of, witnessed_bound

    if settings.budget is None:
        chosen, proven = choose(space, balls, settings.k)
    elif found := choose_within(space, balls, settings.k, settings.budget, settings.epsilon):
        chosen, proven = found[0], max(found[1], witnessed_bound(space, settings.k))
    else:
        return Summary(int(balls.links[:, COUNT].sum()), {"centers": []}, None)
    return summary_of(space, chosen, max(bound, proven))
