"""The type and its settings. Modules with kernels are imported only when records come."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from streamkit.api import (
    BlockSummarizer,
    Certificate,
    Count,
    Epsilon,
    Plot,
    Records,
    Result,
    State,
    Summary,
)
from streamkit_clustering.centers import Centers, CenterSettings, CenterType, embedded
from streamkit_clustering.plots import plot_k_median

if TYPE_CHECKING:
    from streamkit_clustering.k_median.facilities import Facilities
    from streamkit_clustering.k_median.medians import Medians

_TAKE, _MERGE, _CHOOSE = range(3)
"""The purposes for which random numbers are drawn."""
_BLOCK_RECORDS = 16_384


class KMedianSettings(CenterSettings):
    """The settings of `k-median`."""

    k: Annotated[Count, Field(le=2000)] = Field(description="The most centers that a summary may have.")
    epsilon: Epsilon = Field(0.1, description="Sets the memory: a smaller value keeps more and finds better centers.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seeds the random choices.")
    certify: Literal["tight"] | None = Field(
        None, description="tight spends quadratic time on a better lower bound, for up to 20,000 records."
    )

    @property
    def most_certified(self) -> int:
        """The most records for which the tight bound is computed. It takes a distance for each pair of them."""
        return 2000 if self.metric.code is None else 20_000

    def room(self, width: int) -> int:
        """The most facilities that are kept of points with so many coordinates."""
        each = 12 if self.metric.code is None else 5  # without coordinates there are no means to guide the choice
        wanted = min(int(max(self.k, 12) * each / self.epsilon), 16_384, 2**20 // width)
        return max(wanted, 8 * self.k)

    def table_room(self, width: int) -> int:
        """The most facilities among which the local search runs, with a table of all their distances."""
        return max(min(int(max(self.k, 20) * 2.56 / self.epsilon), 4096 if width <= 128 else 2048), 2 * self.k)

    def rng(self, purpose: int, position: int) -> "np.random.Generator":
        """Random numbers that depend on the place in the stream, and not on how it came there."""
        return np.random.default_rng([purpose, position, self.seed])


class KMedian(CenterType[KMedianSettings], BlockSummarizer[KMedianSettings]):
    """The k records most typical of all: those with a small sum of distances from every record to the nearest."""

    name = "k-median"
    settings_model = KMedianSettings
    error_is = "sum"
    block_records = _BLOCK_RECORDS

    _facilities: "Facilities"
    _bound = 0.0
    """What the blocks so far cost at least, wherever the centers lie."""

    def block_size(self, records: Records) -> int:
        settings, width = self.settings, records.data.size // len(records)
        # Records wait until they take as much space as the facilities will, each of which is like several records.
        wanted = 6 * settings.k if settings.metric.code is None else settings.room(width) * (6 + 12 // width)
        if settings.certify:
            wanted = max(wanted, settings.most_certified + 1)
        return max(super().block_size(records), wanted * self.block_records // _BLOCK_RECORDS)

    def take(self, block: Records) -> None:
        from streamkit_clustering.k_median.facilities import PRICE_STEP, Draws, Facilities
        from streamkit_clustering.k_median.medians import spacing_bound
        from streamkit_clustering.k_median.spaces import space_of

        settings, metric = self.settings, self.settings.metric
        space, points = space_of(metric), embedded(metric, block.data)
        room, start, rng = settings.room(points[:1].size), 0, None
        if not self.taken:
            # Without facilities every record is compared with all that open, so a few records go first.
            start, none, rng = min(2 * room, len(block) // 2), Facilities.none(metric, block), settings.rng(_TAKE, 0)
            first = points[:start], space.nearest(points[:start], none.anchors), Draws.of(rng, start)
            self._facilities = none.with_records(space, block.slice(0, start), *first, room) if start else none
        # Pivots find poor neighbours in many dimensions, where a matrix product makes the exact search affordable.
        nearest = space.start_nearest(points[start:], self._facilities.anchors, exact=space.error(points) > 0)
        bound = space.in_background(lambda: spacing_bound(space, points, settings.k), points)
        # The random numbers are drawn while the other thread wakes up.
        draws = Draws.of(rng or settings.rng(_TAKE, block.first), len(block) - start)
        grown = self._facilities.with_records(space, block.slice(start), points[start:], nearest(), draws, room)
        self._keep(grown, PRICE_STEP, draws.rng)
        self._bound += bound()

    def absorb(self, later: Self) -> None:
        theirs = dataclasses.replace(later._facilities, positions=later._facilities.positions + self.taken)
        both = self._facilities.followed_by(theirs) if self.taken else theirs
        # Theirs opened at their own price, so their number says nothing against ours, which need not rise.
        self._keep(both, 1.0, self.settings.rng(_MERGE, self.taken))
        self._bound += later._bound

    def solve(self, records: Records) -> Summary:
        from streamkit_clustering.k_median.facilities import Facilities
        from streamkit_clustering.k_median.medians import spacing_bound
        from streamkit_clustering.k_median.spaces import space_of

        facilities = Facilities.of_records(self.settings.metric, records)
        found = _choose(self.settings, facilities)
        bound = found.among or spacing_bound(space_of(self.settings.metric), facilities.anchors, self.settings.k)
        if self.settings.certify:
            bound = max(bound, self.best_error_bound(self.settings, found.centers.points, records))
        return Summary(len(records), found.centers.result(), Certificate(found.error, max(bound, found.anywhere)))

    def report(self) -> Summary:
        if not self.taken:
            return Summary(0, {"centers": []}, Certificate(0.0, 0.0))
        found = _choose(self.settings, self._facilities)
        bound = max(found.among, found.anywhere, self._bound)
        return Summary(self.taken, found.centers.result(), Certificate(found.error, bound))

    def dump_blocks(self) -> State:
        return {"facilities": vars(self._facilities), "bound": self._bound}

    def restore_blocks(self, state: State) -> None:
        from streamkit_clustering.k_median.facilities import Facilities

        self._facilities, self._bound = Facilities(**state["facilities"]), state["bound"]

    @classmethod
    def merge_results(cls, settings: KMedianSettings, parts: Sequence[Summary]) -> Summary:
        from streamkit_clustering.k_median.facilities import Facilities
        from streamkit_clustering.k_median.spaces import space_of

        centers = Centers.of_parts(parts, settings.metric)
        certificates = [part.certificate for part in parts if part.certificate]
        if len(certificates) < len(parts):
            raise ValueError("a summary has no certificate")
        found = _choose(settings, Facilities.of_centers(settings.metric, centers))
        # A part's error bounds the way from its records to the centers that count them.
        moved = sum(certificate.error for certificate in certificates) * (1 + 1e-10)
        apart = sum(certificate.lower_bound or 0 for certificate in certificates) * (1 - 1e-10)
        bound = max(apart / space_of(settings.metric).stretch, found.anywhere - moved if moved else found.among)
        error = min(found.error + moved, found.centers.trivial_cost())
        return Summary(int(centers.counts.sum()), found.centers.result(), Certificate(error, bound))

    @classmethod
    def best_error_bound(cls, settings: KMedianSettings, centers: NDArray[Any], records: Records) -> float:
        from streamkit_clustering.k_median.dual import tight_bound

        if len(records) > settings.most_certified:
            return 0.0
        metric = settings.metric
        return tight_bound(metric, embedded(metric, records.data), embedded(metric, centers), settings.k)

    @classmethod
    def plot(cls, settings: dict[str, Any], results: Sequence[Result]) -> Plot:
        return plot_k_median(settings, results)

    def _keep(self, facilities: "Facilities", step: float, rng: "np.random.Generator") -> None:
        from streamkit_clustering.k_median.spaces import space_of

        room = self.settings.room(facilities.anchors[:1].size)
        if len(facilities) > room:
            facilities = facilities.reduced(space_of(self.settings.metric), room - room // 8, step, rng)[0]
            self.restarts += 1
        self._facilities = facilities


def _choose(settings: KMedianSettings, facilities: "Facilities") -> "Medians":
    from streamkit_clustering.k_median.medians import choose
    from streamkit_clustering.k_median.spaces import space_of

    rng = settings.rng(_CHOOSE, int(facilities.weights.sum()))
    return choose(
        space_of(settings.metric), facilities, settings.k, settings.table_room(facilities.anchors[:1].size), rng
    )
