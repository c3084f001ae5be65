"""The loops that gather records around facilities, for the bundled metrics."""

import math

import numpy as np
from numpy.typing import NDArray

from streamkit.api import kernel
from streamkit.distances import CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN
from streamkit.distances.kernels import Points, distance, euclidean, squared
from streamkit_clustering.tiles import LANES, scan

Floats = NDArray[np.float64]
Indexes = NDArray[np.int64]

WEIGHT, MOVED, RADIUS, SQUARES = range(4)
"""A facility's totals: its records' number, and the sum, the largest and the sum of squares of their distances."""
UNDERFLOW = 1e-280


@kernel
def _flat(code: int) -> int:
    """A metric of the embedding that ranks distances alike."""
    return code if code == MANHATTAN or code == CHEBYSHEV else EUCLIDEAN  # noqa: SIM109


@kernel
def _tiles(count: int, width: int) -> Floats:
    return np.full((count, width, LANES), np.inf)


@kernel(inline="always")
def _put(tiles: Floats, slot: int, points: Points, row: int) -> None:
    for c in range(points.shape[1]):
        tiles[slot // LANES, c, slot % LANES] = points[row, c]


@kernel
def _closest(code: int, tiles: Floats, start: int, stop: int, points: Points, row: int) -> int:
    key, slot = scan(code, tiles, start, stop, points, row, None)
    if key < UNDERFLOW and code == EUCLIDEAN:
        return scan(CHEBYSHEV, tiles, start, stop, points, row, None)[1]
    return slot


@kernel
def _cells(code: int, points: Points, sites: Points, cells: int) -> Indexes:
    """Each point's nearest pivot. The pivots are `cells` evenly spaced sites."""
    pivots, found = _tiles(-(-cells // LANES), sites.shape[1]), np.zeros(len(points), np.int64)
    for cell in range(cells):
        _put(pivots, cell, sites, cell * len(sites) // cells)
    for i in range(len(points) if cells > 1 else 0):
        found[i] = _closest(code, pivots, 0, len(pivots), points, i)
    return found


@kernel
def nearest(code: int, points: Points, sites: Points, cells: int) -> tuple[Indexes, Floats]:
    """Each point's nearest site among those that share its pivot, and its distance."""
    flat = _flat(code)
    homes = _cells(flat, sites, sites, cells)
    for cell in range(cells):
        homes[cell * len(sites) // cells] = cell  # no cell is empty, even where pivots coincide
    starts, filled = np.zeros(cells + 1, np.int64), np.zeros(cells, np.int64)
    for cell in homes:
        starts[cell + 1] += 1
    for cell in range(cells):
        starts[cell + 1] = starts[cell] - (-starts[cell + 1] // LANES)
    tiles, held = _tiles(starts[cells], sites.shape[1]), np.zeros(starts[cells] * LANES, np.int64)
    for site, cell in enumerate(homes):
        slot = starts[cell] * LANES + filled[cell]
        _put(tiles, slot, sites, site)
        held[slot] = site
        filled[cell] += 1
    owners, distances = _cells(flat, points, sites, cells), np.empty(len(points))
    for i in range(len(points)):
        owners[i] = held[_closest(flat, tiles, starts[owners[i]], starts[owners[i] + 1], points, i)]
    for i in range(len(points)):
        owner = owners[i]
        distances[i] = (
            euclidean(points, i, sites, owner) if code == EUCLIDEAN else distance(code, points, i, sites, owner)
        )
    return owners, distances


@kernel
def sift(code: int, points: Points, limits: Floats, most: int) -> tuple[Indexes, Indexes, Floats]:
    """See `Space.sift`."""
    flat, room = _flat(code), min(most + 1, len(points))
    tiles, opened, count = _tiles(-(-room // LANES), points.shape[1]), np.zeros(room, np.int64), 0
    owners, distances = np.zeros(len(points), np.int64), np.empty(len(points))
    for i in range(len(points)):
        distances[i] = np.inf
        if count:
            owners[i] = _closest(flat, tiles, 0, -(-count // LANES), points, i)
            distances[i] = distance(code, points, i, points, opened[owners[i]])
        if distances[i] > limits[i]:
            _put(tiles, count, points, i)
            owners[i], opened[count] = count, i
            count += 1
            if count > most:
                break
    return opened[:count], owners, distances


@kernel
def spacings(code: int, points: Points, groups: int) -> Floats:
    """See `Space.spacings`. On a sphere they are chords, which are shorter than arcs."""
    flat, size = _flat(code), len(points) // groups + 1
    tiles = _tiles(-(-size // LANES), points.shape[1])
    least, found = np.empty(len(tiles) * LANES), np.empty(len(points))
    for group in range(groups):
        tiles.fill(np.inf)
        for slot, i in enumerate(range(group, len(points), groups)):
            least[slot] = scan(flat, tiles, 0, -(-slot // LANES), points, i, least)[0]
            _put(tiles, slot, points, i)
        for slot, i in enumerate(range(group, len(points), groups)):
            found[i] = least[slot] if least[slot] > UNDERFLOW else 0.0
    for i in range(len(points) if flat == EUCLIDEAN else 0):
        found[i] = math.sqrt(found[i]) * (EARTH_RADIUS if code == HAVERSINE else 1.0)
    return found


@kernel
def pour(totals: Floats, owners: Indexes, distances: Floats, theirs: Floats) -> None:
    """Adds facilities with the totals `theirs` to their owners' totals, all but the squares. Records have none."""
    for i, owner in enumerate(owners):
        weight, moved, radius = 1.0, 0.0, 0.0
        if len(theirs):
            weight, moved, radius = theirs[i, WEIGHT], theirs[i, MOVED], theirs[i, RADIUS]
        totals[owner, WEIGHT] += weight
        totals[owner, MOVED] += moved + weight * distances[i]
        totals[owner, RADIUS] = max(totals[owner, RADIUS], radius + distances[i])


@kernel
def pour_records(totals: Floats, sums: Points, anchors: Points, owners: Indexes, points: Points) -> None:
    """Adds records to their owners' sums of offsets and of squares."""
    for i in range(len(points)):
        owner = np.uint64(owners[i])
        totals[owner, SQUARES] += squared(points, i, anchors, owner)  # type: ignore[arg-type]
        for c in range(points.shape[1]):
            sums[owner, c] += points[i, c] - anchors[owner, c]


@kernel
def squares_about(totals: Floats, sums: Points, anchors: Points, f: int, points: Points, i: int) -> float:
    """At least the sum of squared distances from the records of facility `f` to `points[i]`."""
    across = 0.0
    for c in range(points.shape[1]):
        across += sums[f, c] * (anchors[f, c] - points[i, c])
    weight = totals[f, WEIGHT]
    plain = totals[f, SQUARES] + weight * squared(anchors, f, points, i)
    return plain + 2 * across + plain * (1e-10 + weight * 2.0**-50) + weight * 1e-300


@kernel
def pour_facilities(
    totals: Floats, sums: Points, anchors: Points, owners: Indexes, theirs: Floats, their_sums: Points, points: Points
) -> None:
    """Adds facilities anchored at `points` to their owners' sums of offsets and of squares."""
    for f, owner in enumerate(owners):
        totals[owner, SQUARES] += squares_about(theirs, their_sums, points, f, anchors, owner)
        for c in range(points.shape[1]):
            sums[owner, c] += their_sums[f, c] + theirs[f, WEIGHT] * (points[f, c] - anchors[owner, c])


@kernel
def elect(code: int, means: Points, holders: Points, owners: Indexes, points: Points) -> Indexes:
    """For each facility, which of its new `points` is nearest to its mean; -1 if none is nearer than its holder."""
    flat, gaps, found = _flat(code), np.empty(len(means)), np.full(len(means), -1)
    for f in range(len(means)):
        gaps[f] = squared(holders, f, means, f) if flat == EUCLIDEAN else distance(flat, holders, f, means, f)
    for i, f in enumerate(owners):
        gap = squared(points, i, means, f) if flat == EUCLIDEAN else distance(flat, points, i, means, f)
        if gap < gaps[f]:
            gaps[f], found[f] = gap, i
    return found


@kernel
def tighten(
    code: int, totals: Floats, sums: Points, anchors: Points, members: Indexes, centers: Points, costs: Floats
) -> None:
    """Lowers the bounds `costs[member, center]` by Cauchy-Schwarz: n distances sum to √(n · their squares) at most."""
    if _flat(code) != EUCLIDEAN:
        return
    unit = EARTH_RADIUS if code == HAVERSINE else 1.0
    for row, f in enumerate(members):
        for i in range(len(centers)):
            cost = math.sqrt(totals[f, WEIGHT]) * math.sqrt(squares_about(totals, sums, anchors, f, centers, i))
            if code != EUCLIDEAN:  # those were chords; the longest arc exceeds its chord by the most
                half = min(math.pi, (distance(code, anchors, f, centers, i) + totals[f, RADIUS]) / unit + 1e-9) / 2
                cost *= unit * half / math.sin(half)
            costs[row, i] = min(costs[row, i], cost)
