"""The choice of centers for balls that are all at hand: a short stream's records, or what a long one has left."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamkit.api import Columns, Summary, UsageError
from streamkit_clustering.arrays import CENTER, CHEAPEST, COUNT, Integers
from streamkit_clustering.centers import Centers
from streamkit_clustering.k_center.balls import Balls, Space
from streamkit_clustering.k_center.covering import Cover
from streamkit_clustering.k_center.settings import KCenterSettings
from streamkit_clustering.k_center.traversal import Traversal

_PARTS_TRIED = 4


def packing_bound(space: Space, k: int) -> float:
    """Half the least distance among k + 1 records that lie far apart, two of which must share a center."""
    return space.below(Traversal(space, Balls.of_records(0, len(space)), k).farthest_first()[2].max()) / 2


def gathered(space: Space, balls: Balls, cover: Cover) -> Balls:
    """One ball for each center, which holds the balls that are nearest to it."""
    centers, owners, distances = cover
    links, radii = balls.links[centers], np.zeros(len(centers))
    links[:, COUNT] = np.bincount(owners, balls.links[:, COUNT], len(centers))
    np.maximum.at(radii, owners, distances + balls.radii)
    if "cost" in space.columns:
        by_cost = np.lexsort((space.costs[balls.links[:, CHEAPEST]], owners))
        links[:, CHEAPEST] = balls.links[by_cost[np.searchsorted(owners[by_cost], np.arange(len(centers)))], CHEAPEST]
    return Balls(links, radii)


def choose(space: Space, balls: Balls, k: int) -> tuple[Balls, float]:
    """At most k balls that hold the given ones, and a lower bound on the best radius."""
    traversal = Traversal(space, balls, k)
    cover = traversal.farthest_first()
    exact = len(balls.radii) == len(space) and not balls.radii.any()
    bound = space.below(cover[2].max()) / 2 if exact else packing_bound(space, k)
    return gathered(space, balls, traversal.improved(cover)), bound


def choose_within(space: Space, balls: Balls, k: int, budget: float, epsilon: float) -> tuple[Balls, float] | None:
    """As `choose`, with centers that cost at most `budget` together, or `None` if no record is affordable.

    The bound holds only until more records come, and only if each ball knows its cheapest record.
    """
    if space.costs[balls.links[:, CHEAPEST]].min() > budget:
        return None
    sites, cheapest = _with_cheapest_apart(balls)
    picked, bound = _affordable_seeds(space, balls, k, budget, epsilon)
    costs, seeds, traversal = space.costs[sites.links[:, CENTER]], cheapest[picked], Traversal(space, sites, k)
    cover = traversal.improved(traversal.farthest_first(seeds, budget), budget)
    if math.fsum(costs[cover[0]]) > budget:  # by the rounding of a running total
        cover = traversal.farthest_first(seeds, -math.inf)
    return gathered(space, sites, cover), bound


def filled_up(space: Space, balls: Balls, finer: Balls, k: int) -> Balls:
    """Spends unused centers on the farthest of some finer balls that hold the same records.

    The true radius can only fall. The given balls still hold every record, and the finer ones give the counts.
    """
    size = len(balls.radii)
    both = Balls(np.concatenate([balls.links, finer.links]), np.concatenate([np.zeros(size), finer.radii]))
    both.links[:size, COUNT] = 0
    cover = Traversal(space, both, k).farthest_first(np.arange(size))
    if len(cover[0]) == size:
        return balls
    links, radii = gathered(space, both, cover)
    counts = links[:, COUNT]
    for lone in np.flatnonzero(counts == 0):  # a center stands at least for itself
        counts[counts.argmax()] -= 1
        counts[lone] = 1
    return Balls(links, np.concatenate([balls.radii, radii[size:].clip(max=balls.radius)]))


def summarize(settings: KCenterSettings, space: Space, balls: Balls, known_bound: float) -> Summary:
    """Chooses centers for the balls, within the budget if there is one."""
    if settings.budget is None:
        chosen, bound = choose(space, balls, settings.k)
    elif found := choose_within(space, balls, settings.k, settings.budget, settings.epsilon):
        chosen, bound = found[0], max(found[1], packing_bound(space, settings.k))
    else:
        return Summary(int(balls.links[:, COUNT].sum()), {"centers": []}, None)
    return space.summary(chosen, max(known_bound, bound))


def merged(settings: KCenterSettings, parts: Sequence[Summary]) -> Summary:
    """Chooses among the centers of written summaries."""
    if not all(part.result["centers"] for part in parts):
        raise UsageError("a summary in which no record was affordable has no centers to merge; leave it out")
    centers = Centers.of_parts(parts, settings.metric)
    columns: Columns = {"data": centers.points, "position": centers.positions}
    columns |= {} if centers.ids is None else {"id": centers.ids}
    columns |= {} if centers.carried is None else {"record": centers.carried}
    balls = Balls(Balls.of_records(0, len(centers.radii)).links, centers.radii)
    balls.links[:, COUNT] = centers.counts
    if settings.budget is None:
        bound = max((part.certificate.lower_bound or 0.0 for part in parts if part.certificate), default=0.0)
        space = Space(settings.metric, columns)
        chosen, packed = choose(space, balls, settings.k)
        rivals = [chosen, *_keeping_one_part(space, balls, parts, settings.k)]
        return space.summary(min(rivals, key=lambda rival: rival.radius), max(bound, packed))
    columns["cost"] = np.array([center["cost"] for part in parts for center in part.result["centers"]], np.float64)
    space = Space(settings.metric, columns)
    found = choose_within(space, balls, settings.k, settings.budget, settings.epsilon)
    if not found:
        raise UsageError("every center of these summaries costs more than their budget")
    # A cheap record that no part wrote may beat any bound that rests on the budget.
    return space.summary(found[0], packing_bound(space, settings.k))


def _keeping_one_part(space: Space, balls: Balls, parts: Sequence[Summary], k: int) -> Iterator[Balls]:
    """Choices that start from one part's own centers, for the few parts with the largest radii."""
    ends = np.cumsum([len(part.result["centers"]) for part in parts])
    numbers, traversal = np.split(np.arange(len(balls.radii)), ends[:-1]), Traversal(space, balls, k)
    for seeds in sorted(numbers, key=lambda own: -balls.radii[own].max())[:_PARTS_TRIED]:
        yield gathered(space, balls, traversal.improved(traversal.farthest_first(seeds)))


def _with_cheapest_apart(balls: Balls) -> tuple[Balls, Integers]:
    """The balls, with each cheapest record as a ball of its own so that it can be a center; and where those are."""
    apart = np.flatnonzero(balls.links[:, CHEAPEST] != balls.links[:, CENTER])
    extra = balls.links[apart][:, [CHEAPEST, COUNT, CHEAPEST]]
    extra[:, COUNT] = 1
    links = np.concatenate([balls.links, extra])
    links[apart, COUNT] -= 1
    cheapest = np.arange(len(balls.radii))
    cheapest[apart] = len(balls.radii) + np.arange(len(apart))
    return Balls(links, np.concatenate([balls.radii, np.zeros(len(apart))])), cheapest


def _affordable_seeds(space: Space, balls: Balls, k: int, budget: float, epsilon: float) -> tuple[list[int], float]:
    """Balls whose cheapest records are affordable and cover within 3g + 5 radii, for a g near one that is disproved."""
    costs, radius = space.costs[balls.links[:, CHEAPEST]], balls.radius
    traversal = Traversal(space, balls, k)

    def attempt(guess: float) -> list[int] | None:
        # Were there centers within the guess, a different one would lie in a ball near each of the picked balls.
        seeds = traversal.cheapest_nearby(costs, space.above(space.above(guess + radius)))
        return None if len(seeds) > k or math.fsum(costs[seeds]) > budget else seeds.tolist()

    if seeds := attempt(0.0):
        return seeds, 0.0
    disproved, enough, seeds = 0.0, float(Traversal(space, balls, 1).farthest_first()[2].max()), [int(costs.argmin())]
    while enough > disproved * (1 + epsilon / 8):
        guess = math.sqrt(max(disproved, enough * 1e-6)) * math.sqrt(enough)
        if not disproved < guess < enough:
            break
        if found := attempt(guess):
            enough, seeds = guess, found
        else:
            disproved = guess
    return seeds, disproved
