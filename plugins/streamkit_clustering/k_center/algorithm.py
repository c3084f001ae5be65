"""The type, as the ladder sees it. Modules with kernels are imported only when records come."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, Certificate, Columns, Invalid, Plot, Records, Result, Summary, ThresholdAlgorithm
from streamkit_clustering.centers import CenterType
from streamkit_clustering.k_center.balls import CENTER, CHEAPEST, Balls, Floats, Integers, Space, kept_columns
from streamkit_clustering.k_center.settings import KCenterSettings
from streamkit_clustering.plots import plot_k_center

_LARGEST_COST = 1e290
_ROOMY_STEP = 1.2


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

    # The ladder's copies keep the promise, but their centers are mediocre, so two more copies run beside them.
    # `shared` holds:
    # - `pool`, the columns of the records that some ball refers to;
    # - `table`, in which each of the ladder's copies is a row;
    # - `roomy`, many small balls to choose centers from, which never fails but raises its `threshold`;
    # - `seeded`, which starts from good centers for the first block, and is `None` once the stream has left them.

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
        empty = Balls.of_records(0, 0)
        table = _table_of(empty, self.settings.k)
        self.shared = {"pool": {}, "table": table, "roomy": list(empty), "threshold": 0.0, "seeded": None}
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
        stop: int = _feed(self.shared["table"], copy, np.array([2 * guess]), block, start).item()
        return None if stop < 0 else stop

    def feed_all(self, copies: list[int], guesses: Floats, block: Block) -> Iterable[tuple[int, int]]:
        with np.errstate(over="ignore"):
            stops = _feed(self.shared["table"], 0, 2 * guesses, block, 0)
        return [(copy, stops.item(copy)) for copy in np.flatnonzero(stops >= 0).tolist()]

    def restart(self, copy: int, guess: float) -> int:
        from streamkit_clustering.k_center.feeding import regroup

        self.shared["table"][2][copy] = regroup(self._space.oracle, *self._balls(copy), 2 * guess, self._space.costs)
        return copy

    def finish(self, block: Block) -> None:
        self._feed_roomy(block)
        self._feed_seeded(block)
        self._shrink_pool(block.space.columns)
        del self._space

    def first_guess(self, copy: int, block: Block, start: int) -> float:
        from streamkit_clustering.k_center.choice import witnessed_bound

        return witnessed_bound(block.space, self.settings.k)

    def error(self, copy: int, guess: float, carried: float) -> float:
        return self.settings.metric.above(self._balls(copy).radius, 4)

    def lower_bound(self, guess: float, carried: float) -> float:
        # The k + 1 records of a failure are real, so nothing that was carried counts against them.
        return self.settings.metric.below(guess, 4)

    @classmethod
    def ratio(cls, step: float, span: float) -> float:
        return 2 * step * span / (span - 1)

    def result(self, copy: int) -> Result:
        return Space(self.settings.metric, self.shared["pool"]).summary(self._balls(copy), 0.0).result

    def solve(self, records: Records) -> Summary:
        from streamkit_clustering.k_center.choice import summarize

        space = Space(self.settings.metric, kept_columns(records))
        return summarize(self.settings, space, Balls.of_records(0, len(records)), 0.0)

    def report(self, copy: int, count: int, certificate: Certificate) -> Summary:
        if not count:
            return Summary(0, {"centers": []}, certificate)
        from streamkit_clustering.k_center.choice import choose, filled_up, summarize

        space, k = Space(self.settings.metric, self.shared["pool"], self._known), self.settings.k
        bound, roomy = certificate.lower_bound or 0.0, Balls(*self.shared["roomy"])
        if self.settings.budget is not None:
            return summarize(self.settings, space, self._finest(copy), bound)
        chosen, witnessed = choose(space, roomy, k)
        rivals = [self._balls(copy)] + ([Balls(*self.shared["seeded"])] if self.shared["seeded"] else [])
        rival = min(rivals, key=lambda balls: balls.radius)
        if rival.radius < chosen.radius:
            chosen = filled_up(space, rival, roomy, k)
        return space.summary(chosen, max(bound, witnessed))

    @classmethod
    def validate(cls, settings: KCenterSettings, records: Records) -> Invalid:
        invalid = super().validate(settings, records)
        if (costs := records.columns.get("cost")) is not None:
            invalid |= {"the cost is negative": costs < 0, "the cost lies beyond 1e290": costs > _LARGEST_COST}
        return invalid

    @classmethod
    def merge_results(cls, settings: KCenterSettings, parts: Sequence[Summary]) -> Summary:
        from streamkit_clustering.k_center.choice import merged

        return merged(settings, parts)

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
        return min(Balls(*self.shared["roomy"]), self._balls(copy), key=lambda balls: balls.radius)

    def _block(self, columns: Columns, balls: Balls) -> Block:
        from streamkit_clustering.k_center.groups import make_groups

        pool, links = self.shared["pool"], balls.links.copy()
        if pool:
            links[:, CENTER] += len(pool["data"])
            links[:, CHEAPEST] += len(pool["data"])
            columns = {name: np.concatenate([pool[name], columns[name]]) for name in pool}
        space = self._space = Space(self.settings.metric, columns, self._known)
        return Block(space, make_groups(space.oracle, links, balls.radii, space.costs))

    def _feed_roomy(self, block: Block) -> None:
        from streamkit_clustering.k_center.choice import gathered, spread_out

        before, threshold = Balls(*self.shared["roomy"]), self.shared["threshold"]
        balls = _fed(before, len(before.radii) + len(block.groups[0]), threshold, block)
        assert balls, "there is room for every ball of the block"
        if len(balls.radii) > self.room:
            cover = spread_out(block.space, balls, self.room * 3 // 4)
            balls = gathered(block.space, balls, cover)
            self.shared["threshold"] = max(threshold * _ROOMY_STEP, float(cover[2].max()))
        self.shared["roomy"] = list(balls)

    def _feed_seeded(self, block: Block) -> None:
        from streamkit_clustering.k_center.choice import choose

        if self.shared["seeded"]:
            before = Balls(*self.shared["seeded"])
            balls = _fed(before, self.settings.k, 2 * before.radius, block)
            self.shared["seeded"] = balls and list(balls)
        elif not self.shared["pool"] and self.settings.budget is None:
            self.shared["seeded"] = list(choose(block.space, Balls(*block.groups[:2]), self.settings.k)[0])

    def _shrink_pool(self, columns: Columns) -> None:
        """Keeps the records that some ball refers to, and renumbers them."""
        links, radii, sizes = self.shared["table"]
        unused = np.arange(links.shape[1]) >= sizes[:, None]
        links[unused], radii[unused] = 0, 0
        holders = filter(None, (self.shared[name] for name in ("table", "roomy", "seeded")))
        references = [holder[0][..., field] for holder in holders for field in (CENTER, CHEAPEST)]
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


def _feed(table: list[Any], row: int, thresholds: Floats, block: Block, start: int) -> Integers:
    from streamkit_clustering.k_center.feeding import feed

    space = block.space
    return feed(space.oracle, tuple(table), row, thresholds, block.groups, start, space.costs, space.above(5e-324))


def _fed(balls: Balls, room: int, threshold: float, block: Block) -> Balls | None:
    """A copy outside the ladder after the block, or `None` if it failed."""
    table = links, radii, sizes = _table_of(balls, room)
    if _feed(table, 0, np.array([threshold]), block, 0).item() >= 0:
        return None
    return Balls(links[0, : sizes[0]].copy(), radii[0, : sizes[0]].copy())
