"""`k-center` as a threshold algorithm for the ladder. Modules with kernels are imported only when records come."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Cell, Certificate, Columns, Invalid, Plot, Records, Result, State, Summary, ThresholdAlgorithm
from streamkit_clustering.arrays import CENTER, CHEAPEST, FLOAT32_ERROR, Floats, Integers, Table
from streamkit_clustering.centers import CenterType
from streamkit_clustering.k_center.balls import Balls, Space, kept_columns
from streamkit_clustering.k_center.settings import KCenterSettings
from streamkit_clustering.plots import plot_k_center

_LARGEST_COST = 1e290
_CORESET_STEP = 1.2
"""The least factor by which the coreset's threshold rises when it has too many balls."""
_BLOCK_COORDINATES = 2**23


class Block(NamedTuple):
    """Balls to feed, cut into groups, and the records that they refer to."""

    space: Space
    """The records that earlier balls refer to, and then the block's own."""
    groups: tuple[Any, ...]


class KCenter(ThresholdAlgorithm[KCenterSettings], CenterType[KCenterSettings]):
    """At most k records such that the largest distance to the nearest of them is within 2 + epsilon of the least.

    A record farther than twice the guess from every center becomes one, and a copy fails when it would need k + 1.
    """

    name = "k-center"
    settings_model = KCenterSettings
    alpha = 2.0
    state_version = 2

    # The ladder's copies keep the promise, but their centers are mediocre, so two more copies run beside them.
    # `shared` holds:
    # - `pool`, the columns of the records that some ball refers to;
    # - `table`, the balls of the ladder's copies, packed;
    # - `error`, the relative error of the distances that were measured;
    # - `coreset`, many small balls to choose centers from, which never fails but raises its `threshold`;
    # - `seeded`, which starts from good centers for the first block, and is `None` once the stream has left them.

    def __init__(self, settings: KCenterSettings) -> None:
        super().__init__(settings)
        self._known: dict[tuple[int, int], float] = {}
        self._space: Space
        """The space of the block that is being fed."""

    @property
    def room(self) -> int:
        """The most balls in the coreset. It has fewer where distances are dear: in Python, or in many dimensions."""
        k, most = self.settings.k, 1024 if self.shared.get("error") else 2048
        return 8 * k if self.settings.metric.code is None else max(8 * k, min(32 * k, most))

    def shortest_block_of(self, width: int) -> int:
        """Records wait until they take about as much space as the ladder will, which grows with k / epsilon."""
        settings = self.settings
        if settings.metric.code is None:
            return self.room
        return max(self.room, min(int(settings.k * max(64, 6.4 / settings.epsilon)), _BLOCK_COORDINATES // width))

    @classmethod
    def migrate_copy(cls, copy: int, version: int) -> int:
        return copy

    @classmethod
    def migrate_shared(cls, shared: State, version: int) -> State:
        shared["coreset"] = shared.pop("roomy")
        return shared | {"table": _packed(shared["table"]), "error": 0.0}

    def start(self) -> int:
        empty = Balls.of_records(0, 0)
        self.shared = {"pool": {}, "table": [*empty, np.zeros(1, np.int64)], "error": 0.0}
        self.shared |= {"coreset": list(empty), "threshold": 0.0, "seeded": None}
        return 0

    def spread(self, copy: int, count: int) -> list[int]:
        links, radii, sizes = self._table
        self._table = links.repeat(count, axis=0), radii.repeat(count, axis=0), sizes.repeat(count)
        return list(range(count))

    def prepare(self, records: Records) -> Block:
        return self._block(kept_columns(records), Balls.of_records(0, len(records)))

    def prepare_later(self, later: Self, copy: int, first: int) -> Block:
        pool = later.shared["pool"]
        return self._block(pool | {"position": pool["position"] + first}, later._finest(copy))

    def feed(self, copy: int, guess: float, block: Block, start: int) -> int | None:
        stop: int = _feed(self._table, copy, np.array([2 * guess]), block, start).item()
        return None if stop < 0 else stop

    def feed_rest(self, copies: list[int], guesses: Floats, block: Block, start: int) -> Iterable[tuple[int, int]]:
        with np.errstate(over="ignore"):
            stops = _feed(self._table, 0, 2 * guesses, block, start)
        return [(copy, stops.item(copy)) for copy in np.flatnonzero(stops >= 0).tolist()]

    def restart(self, copy: int, guess: float) -> int:
        own = _grouped(self._space, self._balls(copy))
        self._table[2][copy] = 0
        self.feed(copy, guess, own, 0)
        return copy

    def finish(self, block: Block) -> None:
        self._feed_coreset(block)
        self._feed_seeded(block)
        self._store(block.space.columns)
        del self._space, self._table

    def first_guess(self, copy: int, block: Block, start: int) -> float:
        from streamkit_clustering.k_center.choice import packing_bound

        return packing_bound(block.space, self.settings.k)

    def error(self, copy: int, guess: float, carried: float) -> float:
        return self.settings.metric.above(self._balls(copy).radius * (1 + self.shared["error"]), 4)

    def lower_bound(self, guess: float, carried: float) -> float:
        # The k + 1 records of a failure are real, so nothing that was carried counts against them.
        return self.settings.metric.below(guess * (1 - self.shared["error"]), 4)

    @classmethod
    def ratio(cls, step: float, span: float) -> float:
        return 2 * step * span / (span - 1) * (1 + FLOAT32_ERROR) / (1 - FLOAT32_ERROR)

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
        bound, coreset = certificate.lower_bound or 0.0, Balls(*self.shared["coreset"])
        if self.settings.budget is not None:
            return summarize(self.settings, space, self._finest(copy), bound)
        chosen, packed = choose(space, coreset, k)
        rivals = [self._balls(copy)] + ([Balls(*self.shared["seeded"])] if self.shared["seeded"] else [])
        rival = min(rivals, key=lambda balls: balls.radius)
        if rival.radius < chosen.radius:
            chosen = filled_up(space, rival, coreset, k)
        return space.summary(chosen, max(bound, packed))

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
    def best_error_bound(cls, settings: KCenterSettings, centers: NDArray[Any], records: Records) -> float:
        from streamkit_clustering.k_center.choice import packing_bound

        return packing_bound(Space(settings.metric, kept_columns(records)), settings.k)

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_k_center(settings, results)

    @classmethod
    def flat_columns(cls, settings: KCenterSettings) -> dict[str, Cell]:
        return super().flat_columns(settings) | ({} if settings.budget is None else {"cost": "number"})

    @cached_property
    def _table(self) -> Table:
        """The ladder's copies, one to a row, in the form that kernels change."""
        return _unpacked(self.shared["table"], self.settings.k)

    def _balls(self, copy: int) -> Balls:
        links, radii, sizes = self._table
        return Balls(links[copy, : sizes[copy]], radii[copy, : sizes[copy]])

    def _finest(self, copy: int) -> Balls:
        return min(Balls(*self.shared["coreset"]), self._balls(copy), key=lambda balls: balls.radius)

    def _block(self, columns: Columns, balls: Balls) -> Block:
        pool, links = self.shared["pool"], balls.links.copy()
        if pool:
            links[:, CENTER] += len(pool["data"])
            links[:, CHEAPEST] += len(pool["data"])
            columns = {name: np.concatenate([pool[name], columns[name]]) for name in pool}
        space = self._space = Space(self.settings.metric, columns, self._known)
        self.shared["error"] = space.error
        return _grouped(space, Balls(links, balls.radii))

    def _feed_coreset(self, block: Block) -> None:
        from streamkit_clustering.k_center.choice import gathered
        from streamkit_clustering.k_center.traversal import Traversal

        before, threshold = Balls(*self.shared["coreset"]), self.shared["threshold"]
        # Where the threshold is far too low, as it is at first, feeding stops early and leaves all to farthest-first.
        balls = _fed(before, min(2 * self.room, len(before.radii) + len(block.groups[0])), threshold, block)
        links, radii = block.groups[:2]
        balls = balls or Balls(np.concatenate([before.links, links]), np.concatenate([before.radii, radii]))
        if len(balls.radii) > self.room:
            cover = Traversal(block.space, balls, self.room * 3 // 4).farthest_first()
            balls = gathered(block.space, balls, cover)
            self.shared["threshold"] = max(threshold * _CORESET_STEP, float(cover[2].max()))
        self.shared["coreset"] = list(balls)

    def _feed_seeded(self, block: Block) -> None:
        from streamkit_clustering.k_center.choice import choose

        if self.shared["seeded"]:
            before = Balls(*self.shared["seeded"])
            balls = _fed(before, self.settings.k, 2 * before.radius, block)
            self.shared["seeded"] = balls and list(balls)
        elif not self.shared["pool"] and self.settings.budget is None:
            self.shared["seeded"] = list(choose(block.space, Balls(*block.groups[:2]), self.settings.k)[0])

    def _store(self, columns: Columns) -> None:
        """Packs the table, keeps the records that some ball refers to, and renumbers them."""
        self.shared["table"] = _packed(self._table)
        holders = filter(None, (self.shared[name] for name in ("table", "coreset", "seeded")))
        references = [holder[0][:, field] for holder in holders for field in (CENTER, CHEAPEST)]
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


def _packed(table: Table) -> list[NDArray[Any]]:
    """The stored form of a table: only the balls in use, copy after copy, with integers as narrow as they can be."""
    links, radii, sizes = table
    used = np.arange(links.shape[1]) < sizes[:, None]
    return [links[used].astype(np.min_scalar_type(links.max(initial=0))), radii[used], sizes]


def _unpacked(packed: Sequence[NDArray[Any]], room: int) -> Table:
    """A table in which each copy has room for so many balls."""
    sizes = packed[2].copy()
    used = np.arange(room) < sizes[:, None]
    links, radii = np.zeros((len(sizes), room, 3), np.int64), np.zeros((len(sizes), room))
    links[used], radii[used] = packed[:2]
    return links, radii, sizes


def _grouped(space: Space, balls: Balls) -> Block:
    from streamkit_clustering.k_center.groups import make_groups

    return Block(space, make_groups(space.oracle, *balls, space.costs))


def _feed(table: Table, row: int, thresholds: Floats, block: Block, start: int) -> Integers:
    from streamkit_clustering.k_center.feeding import feed

    space = block.space
    return feed(space.oracle, table, row, thresholds, block.groups, start, space.costs, space.above(5e-324))


def _fed(balls: Balls, room: int, threshold: float, block: Block) -> Balls | None:
    """A copy outside the ladder after the block, or `None` if it failed."""
    table = links, radii, sizes = _unpacked([*balls, np.array([len(balls.radii)])], room)
    if _feed(table, 0, np.array([threshold]), block, 0).item() >= 0:
        return None
    return Balls(links[0, : sizes[0]].copy(), radii[0, : sizes[0]].copy())
