"""What `k-median` keeps of a stream: facilities, opened by Meyerson's rule, and totals of the records at each."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamkit.api import Metric, Records
from streamkit.distances import EUCLIDEAN
from streamkit_clustering.centers import Centers
from streamkit_clustering.k_median import facility_kernels
from streamkit_clustering.k_median.facility_kernels import MOVED, RADIUS, SQUARES, WEIGHT, Floats, Indexes
from streamkit_clustering.k_median.spaces import Points, Space

RISE = 1.5
"""What the price is multiplied by once it has let too many facilities open."""
_RECORDS = np.empty((0, 4))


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
    positions: Indexes
    ids: NDArray[np.object_] | None
    price: float = 0.0
    """A record at this distance from every anchor is sure to open a facility."""
    hops: int = 1
    """The most distances that were added up for one record, each with its rounding."""

    @classmethod
    def of_records(cls, metric: Metric, records: Records) -> Self:
        """A facility for each record."""
        totals = np.zeros((len(records), 4))
        totals[:, WEIGHT] = 1
        positions = records.first + np.arange(len(records))
        return cls(metric.embed(records.data), totals, None, records.data, positions, records.ids)

    @classmethod
    def of_centers(cls, metric: Metric, centers: Centers) -> Self:
        """A facility for each written center. How far its records moved is not known, and is left out."""
        totals = np.zeros((len(centers.counts), 4))
        totals[:, WEIGHT], totals[:, RADIUS] = centers.counts, centers.radii
        return cls(metric.embed(centers.points), totals, None, centers.points, centers.positions, centers.ids)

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

        columns = map(both, ("anchors", "totals", "sums", "points", "positions", "ids"))
        return type(self)(*columns, max(self.price, later.price), max(self.hops, later.hops))  # type: ignore[call-arg]

    def with_records(
        self,
        space: Space,
        block: Records,
        points: Points,
        nearest: tuple[Indexes, Floats],
        room: int,
        rng: np.random.Generator,
    ) -> Self:
        """These facilities, and at most `room` more, with the block's records added.

        `points` are those records, embedded, and `nearest` their nearest anchors.
        """
        owners, distances = nearest
        opened, price = _open(space, points, None, owners, distances, len(self), self.price, room, rng)
        ids = None if block.ids is None else block.ids[opened]
        new = np.zeros((len(opened), 4)), None if self.sums is None else np.zeros((len(opened), points.shape[1]))
        grown = self.followed_by(type(self)(points[opened], *new, block.data[opened], block.first + opened, ids, price))
        facility_kernels.pour(grown.totals, owners, distances, _RECORDS)
        if grown.sums is not None:
            facility_kernels.pour_records(grown.totals, grown.sums, grown.anchors, owners, points)
            grown._elect(space.metric, owners, points, block.data, block.first + np.arange(len(block)), block.ids)
        return grown

    def reduced(self, space: Space, most: int, rise: float, rng: np.random.Generator) -> tuple[Self, Indexes]:
        """At most `most` facilities for the same records, at `rise` times the price or more, and their old indexes."""
        owners, distances = space.nearest(self.anchors, self.anchors[:0])
        kept, price = _open(space, self.anchors, self.weights, owners, distances, 0, rise * self.price, most, rng)
        fewer = replace(self._emptied(kept), price=price, hops=self.hops + 1)
        facility_kernels.pour(fewer.totals, owners, distances, self.totals)
        if self.sums is not None and fewer.sums is not None:
            theirs = self.totals, self.sums, self.anchors
            facility_kernels.pour_facilities(fewer.totals, fewer.sums, fewer.anchors, owners, *theirs)
            fewer._elect(space.metric, owners, space.metric.embed(self.points), self.points, self.positions, self.ids)
            if space.metric.code == EUCLIDEAN:  # the detour through a closed facility overstates the way
                direct = np.sqrt(fewer.weights) * np.sqrt(fewer.totals[:, SQUARES])
                fewer.totals[:, MOVED] = np.minimum(fewer.totals[:, MOVED], direct)
        return fewer, kept

    def costs(self, metric: Metric, members: Indexes, centers: Points) -> Floats:
        """For each of `members` and each center, a bound on the sum of the member's records' distances to it."""
        totals = self.totals[members]
        costs = totals[:, [MOVED]] + totals[:, [WEIGHT]] * metric.pairwise(self.anchors[members], centers)
        if self.sums is not None and metric.code is not None:
            facility_kernels.tighten(metric.code, self.totals, self.sums, self.anchors, members, centers, costs)
        return costs

    def _emptied(self, rows: Indexes) -> Self:
        anchors, ids = self.anchors[rows], None if self.ids is None else self.ids[rows]
        sums = None if self.sums is None else np.zeros(anchors.shape)
        return type(self)(anchors, np.zeros((len(rows), 4)), sums, self.points[rows], self.positions[rows], ids)

    def _elect(
        self,
        metric: Metric,
        owners: Indexes,
        embedded: Points,
        points: NDArray[Any],
        positions: Indexes,
        ids: NDArray[np.object_] | None,
    ) -> None:
        assert self.sums is not None and metric.code is not None
        means = self.anchors + self.sums / self.totals[:, [WEIGHT]]
        elected = facility_kernels.elect(metric.code, means, metric.embed(self.points), owners, embedded)
        changed = np.flatnonzero(elected >= 0)
        self.points[changed], self.positions[changed] = points[elected[changed]], positions[elected[changed]]
        if self.ids is not None and ids is not None:
            self.ids[changed] = ids[elected[changed]]


def _open(
    space: Space,
    points: Points,
    weights: Floats | None,
    owners: Indexes,
    distances: Floats,
    before: int,
    price: float,
    most: int,
    rng: np.random.Generator,
) -> tuple[Indexes, float]:
    """Meyerson's rule: a point opens a facility with probability weight × distance / price.

    `owners` and `distances` refer to the `before` facilities that are open, and are brought up to date. Returns the
    points that opened, and the price, which rises until they are at most `most`.
    """
    draws = 1 - rng.random(len(points))
    if weights is not None:
        draws /= weights
    while True:
        asking = rng.permutation(np.flatnonzero(distances > draws * price))
        if weights is not None:
            asking = asking[np.argsort(-weights[asking], kind="stable")]
        opened, slots, reach = space.sift(points, asking, draws[asking] * price, most)
        if len(opened) <= most:
            break
        # The points seen so far are a sample. All of them would need a price that is higher in proportion.
        worth = np.minimum(reach[opened], distances[asking[opened]]) * (
            1 if weights is None else weights[asking[opened]]
        )
        seen = (
            (opened[-1] + 1) / len(asking)
            if weights is None
            else weights[asking[: opened[-1] + 1]].sum() / weights.sum()
        )
        price = float(max(1.2 * price + 5e-324, np.median(worth)) / seen)  # a factor cannot raise the least floats

    def offer(rows: Indexes, slots: Indexes, reach: Floats) -> None:
        nearer = reach < distances[rows]
        owners[rows[nearer]], distances[rows[nearer]] = before + slots[nearer], reach[nearer]

    reach[opened] = 0
    offer(asking, slots, reach)
    # Those who asked are a sample, by cost, of all points. If the new facilities serve few of them, they serve few.
    if 4 * (len(asking) - len(opened)) > len(opened) + 4 or not before:
        offer(np.arange(len(points)), *space.nearest(points, points[asking[opened]]))
    return asking[opened], price
