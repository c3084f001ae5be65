"""What `k-median` keeps of a stream: facilities, opened by Meyerson's rule, and totals of the records at each."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Metric, Records
from streamkit.distances import EUCLIDEAN
from streamkit_clustering.arrays import Arrays, Floats, Integers
from streamkit_clustering.centers import Centers, embedded
from streamkit_clustering.k_median import facility_kernels
from streamkit_clustering.k_median.facility_kernels import MOVED, RADIUS, SQUARES, WEIGHT
from streamkit_clustering.k_median.spaces import Nearest, Points, Space

PRICE_STEP = 1.5
"""What the price is multiplied by once it has let too many facilities open."""
_NONE = np.empty((0, 4))
"""Stands for an array that is not kept, such as the totals of single records."""
_OF_THE_RECORD = ("points", "positions", "ids", "carried")
"""The fields that describe the record which a facility offers as a center."""


class Draws(NamedTuple):
    """The random numbers for Meyerson's rule."""

    shares: Floats
    """For each point, the share of the price beyond which its distance opens a facility."""
    rng: np.random.Generator
    """Gives the order in which the points are tried."""

    @classmethod
    def of(cls, rng: np.random.Generator, count: int, weights: Floats | None = None) -> Self:
        shares = 1 - rng.random(count)
        return cls(shares if weights is None else shares / weights, rng)


@dataclass
class Facilities:
    """Groups of records. Each has an anchor, from which its totals are measured, and one record to offer as a center.

    Where `sums` are kept, that record is the one seen nearest to the group's mean. Otherwise it is the anchor.
    """

    anchors: Points
    totals: Floats
    sums: Floats | None
    """The sum of each group's offsets from its anchor."""
    points: NDArray[Any]
    positions: Integers
    ids: NDArray[np.object_] | None
    price: float = 0.0
    """A record at this distance from every anchor is sure to open a facility."""
    hops: int = 1
    """The most distances that were added up for one record, each with its rounding."""
    carried: NDArray[np.object_] | None = None

    @classmethod
    def of_records(cls, metric: Metric, records: Records) -> Self:
        """A facility for each record."""
        totals = np.zeros((len(records), 4))
        totals[:, WEIGHT] = 1
        positions = records.first + np.arange(len(records))
        return cls(
            embedded(metric, records.data), totals, None, records.data, positions, records.ids, carried=records.carried
        )

    @classmethod
    def of_centers(cls, metric: Metric, centers: Centers) -> Self:
        """A facility for each written center. How far its records moved is not known, and is left out."""
        totals = np.zeros((len(centers.counts), 4))
        totals[:, WEIGHT], totals[:, RADIUS] = centers.counts, centers.radii
        anchors = embedded(metric, centers.points)
        return cls(anchors, totals, None, centers.points, centers.positions, centers.ids, carried=centers.carried)

    @classmethod
    def none(cls, metric: Metric, like: Records) -> Self:
        """The start of a stream of such records."""
        empty = cls.of_records(metric, like.slice(0, 0))._emptied(np.empty(0, np.int64))
        return replace(empty, sums=None if metric.code is None else np.zeros(empty.anchors.shape))

    def __len__(self) -> int:
        return len(self.totals)

    @property
    def weights(self) -> Floats:
        return self.totals[:, WEIGHT]

    def followed_by(self, later: Self) -> Self:
        def both(name: str) -> Any:
            return None if getattr(self, name) is None else np.concatenate([getattr(self, name), getattr(later, name)])

        columns = {name: both(name) for name in ("anchors", "totals", "sums", *_OF_THE_RECORD)}
        return type(self)(**columns, price=max(self.price, later.price), hops=max(self.hops, later.hops))

    def with_records(
        self, space: Space, block: Records, points: Points, nearest: Nearest, draws: Draws, room: int
    ) -> Self:
        """These facilities, and at most `room` more, with the block's records added.

        `points` are those records, embedded, and `nearest` their nearest anchors.
        """
        owners, distances = nearest
        opened, price = _open(space, points, None, owners, distances, len(self), self.price, room, draws)
        positions = np.arange(block.first, block.first + len(block))
        records = type(self)(points, _NONE, self.sums, block.data, positions, block.ids, carried=block.carried)
        grown = self.followed_by(replace(records._emptied(opened), price=price))
        facility_kernels.add_to_owners(grown._moments, owners, distances, records._moments)
        if grown.sums is not None:
            grown._update_records(space.metric, owners, points, records)
        return grown

    def reduced(self, space: Space, most: int, step: float, rng: np.random.Generator) -> tuple[Self, Integers]:
        """At most `most` facilities for the same records, at `step` times the price or more, and their old indexes."""
        owners, distances = space.nearest(self.anchors, self.anchors[:0])
        draws = Draws.of(rng, len(self), self.weights)
        kept, price = _open(space, self.anchors, self.weights, owners, distances, 0, step * self.price, most, draws)
        fewer = replace(self._emptied(kept), price=price, hops=self.hops + 1)
        facility_kernels.add_to_owners(fewer._moments, owners, distances, self._moments)
        if self.sums is not None:
            fewer._update_records(space.metric, owners, embedded(space.metric, self.points), self)
            if space.metric.code == EUCLIDEAN:  # the detour through a closed facility overstates the way
                direct = np.sqrt(fewer.weights) * np.sqrt(fewer.totals[:, SQUARES])
                fewer.totals[:, MOVED] = np.minimum(fewer.totals[:, MOVED], direct)
        return fewer, kept

    def costs(self, metric: Metric, members: Integers, centers: Points) -> Floats:
        """For each of `members` and each center, a bound on the sum of the member's records' distances to it."""
        totals = self.totals[members]
        costs = totals[:, [MOVED]] + totals[:, [WEIGHT]] * metric.pairwise(self.anchors[members], centers)
        if self.sums is not None and metric.code is not None:
            facility_kernels.tighten(metric.code, self.totals, self.sums, self.anchors, members, centers, costs)
        return costs

    @property
    def _moments(self) -> Arrays:
        """The totals, sums and anchors, as kernels take them."""
        return (self.totals, _NONE, _NONE) if self.sums is None else (self.totals, self.sums, self.anchors)

    def _emptied(self, rows: Integers) -> Self:
        """Facilities with the anchors and records of `rows`, and with totals of 0."""
        anchors = self.anchors[rows]
        sums = None if self.sums is None else np.zeros(anchors.shape)
        own: Any = {name: None if (column := getattr(self, name)) is None else column[rows] for name in _OF_THE_RECORD}
        return type(self)(anchors, np.zeros((len(rows), 4)), sums, **own)

    def _update_records(self, metric: Metric, owners: Integers, points: Points, joined: Self) -> None:
        """Offers a record of `joined`, whose embeddings are `points`, wherever it is nearer to its owner's mean."""
        assert metric.code is not None
        nearer = np.empty(len(self), np.int64)
        found = np.empty_like(self.anchors), np.empty(len(self)), nearer
        facility_kernels.nearest_to_means(
            metric.code, self._moments, embedded(metric, self.points), owners, points, found
        )
        changed = np.flatnonzero(nearer >= 0)
        for name in _OF_THE_RECORD:
            if (column := getattr(self, name)) is not None:
                column[changed] = getattr(joined, name)[nearer[changed]]


def _open(
    space: Space,
    points: Points,
    weights: Floats | None,
    owners: Integers,
    distances: Floats,
    before: int,
    price: float,
    most: int,
    draws: Draws,
) -> tuple[Integers, float]:
    """Meyerson's rule: a point opens a facility with probability weight × distance / price.

    `owners` and `distances` refer to the `before` facilities that are open, and are brought up to date. Returns the
    points that opened, and the price, which rises until they are at most `most`.
    """
    shares, rng = draws
    while True:
        candidates = rng.permutation(np.flatnonzero(distances > shares * price))
        if weights is not None:
            candidates = candidates[np.argsort(-weights[candidates], kind="stable")]
        opened, slots, reach = space.open_in_order(points, candidates, shares[candidates] * price, most)
        if len(opened) <= most:
            break
        # The points seen so far are a sample. All of them would need a price that is higher in proportion.
        costs = np.minimum(reach[opened], distances[candidates[opened]]) * (
            1 if weights is None else weights[candidates[opened]]
        )
        seen = (
            (opened[-1] + 1) / len(candidates)
            if weights is None
            else weights[candidates[: opened[-1] + 1]].sum() / weights.sum()
        )
        price = float(max(1.2 * price + 5e-324, np.median(costs)) / seen)  # a factor cannot raise the least floats

    def reassign(rows: Integers, slots: Integers, reach: Floats) -> None:
        nearer = reach < distances[rows]
        owners[rows[nearer]], distances[rows[nearer]] = before + slots[nearer], reach[nearer]

    reach[opened] = 0
    reassign(candidates, slots, reach)
    # The candidates are a sample of all points. Only if many joined a new facility may the others gain from one too.
    if 4 * (len(candidates) - len(opened)) > len(opened) + 4 or not before:
        reassign(np.arange(len(points)), *space.nearest(points, points[candidates[opened]]))
    return candidates[opened], price
