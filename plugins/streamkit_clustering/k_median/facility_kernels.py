"""The loops that gather records around facilities, for the bundled metrics."""

import math

import numpy as np

from streamkit.api import kernel
from streamkit.distances import CHEBYSHEV, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN
from streamkit.distances.kernels import UNDERFLOW, Points, distance, squared
from streamkit.distances.native import aligned
from streamkit.distances.simd import broadcast, largest_difference, load, prefetch, store, total_difference
from streamkit_clustering.arrays import Arrays, Floats, Integers
from streamkit_clustering.k_median.tiles import LANES, ROWS, scan
from streamkit_clustering.measure import Oracle, measure

WEIGHT, MOVED, RADIUS, SQUARES = range(4)
"""A facility's totals: its records' number, and the sum, the largest and the sum of squares of their distances."""
_AHEAD = 16
"""A pass over a block asks for each point so many rows early, since a block does not fit the nearer caches."""


@kernel(_nrt=False)
def _chord_metric(code: int) -> int:
    """A metric of the embedding that ranks distances alike."""
    return code if code == MANHATTAN or code == CHEBYSHEV else EUCLIDEAN  # noqa: SIM109


def _tiles(slots: int, width: int) -> Floats:
    return aligned((-(-slots // LANES), width, LANES), np.float64)


@kernel(_nrt=False, forceinline=True)
def _put(tiles: Floats, slot: int, points: Points, row: int) -> None:
    tile, lane, at = np.uint64(slot // LANES), np.uint64(slot % LANES), np.uint64(row)  # unsigned: no wrapping
    for c in range(points.shape[1]):
        tiles[tile, c, lane] = points[at, c]


@kernel(_nrt=False, forceinline=True)
def _fetch(points: Points, row: int) -> None:
    """Starts loading a point's first 128 bytes, and the processor goes on from there. Any row may be asked for."""
    prefetch(points, row, 0)
    prefetch(points, row, 64)
    prefetch(points, row, 127)


@kernel(_nrt=False)
def _closest(code: int, tiles: Floats, used: int, points: Points, rows: Integers, slots: Integers) -> None:
    """Sets `slots[row]`, for each of `rows`, to the slot in `tiles[:used]` that is nearest to that point."""
    last, no_keys = len(rows) - 1, tiles[0, 0][:0]
    for at in range(0, len(rows), ROWS):
        some = rows[at], rows[min(at + 1, last)], rows[min(at + 2, last)], rows[min(at + 3, last)]
        for ahead in range(at + _AHEAD, min(at + _AHEAD + ROWS, len(rows))):
            _fetch(points, rows[ahead])
        keys, found = scan(code, tiles, used, points, some, no_keys)
        slots[some[0]], slots[some[1]], slots[some[2]], slots[some[3]] = found
        if (
            code == EUCLIDEAN and min(min(keys[0], keys[1]), min(keys[2], keys[3])) < UNDERFLOW
        ):  # squares cannot tell such distances apart
            found = scan(CHEBYSHEV, tiles, used, points, some, no_keys)[1]
            for lane in range(ROWS):
                if keys[lane] < UNDERFLOW:
                    slots[some[lane]] = found[lane]


@kernel(_nrt=False)
def _pack(tiles: Floats, points: Points, rows: Integers) -> int:
    """Puts these rows in the first slots, and empties the rest of their last tile. Returns the number of tiles used."""
    used = -(-len(rows) // LANES)
    for c in range(points.shape[1]):
        store(tiles, ((used - 1) * points.shape[1] + c) * LANES, broadcast(np.inf, LANES))
    for slot in range(len(rows)):
        _put(tiles, slot, points, rows[slot])
    return used


@kernel(_nrt=False)
def _sort_by_cell(homes: Integers, order: Integers, starts: Integers) -> None:
    """Fills `order` with the indexes of `homes`, cell after cell, and the zeroed `starts` with where each begins."""
    for i in range(len(homes)):
        starts[homes[i] + 2] += 1
    for cell in range(2, len(starts)):
        starts[cell] += starts[cell - 1]
    for i in range(len(homes)):
        order[starts[homes[i] + 1]] = i
        starts[homes[i] + 1] += 1


def nearest(code: int, points: Points, sites: Points, cells: int, owners: Integers, distances: Floats) -> None:
    """Fills the zeroed `owners` with each point's nearest site among those that share its pivot, and `distances`."""
    of_sites = np.zeros(len(sites), np.int64), np.arange(len(sites)), np.zeros(cells + 2, np.int64)
    of_points = owners, np.arange(len(points)), np.zeros(cells + 2, np.int64)
    pivots = np.arange(cells) * len(sites) // cells
    _nearest(code, points, sites, pivots, _tiles(*sites.shape), of_sites, of_points, distances)


@kernel(_nrt=False)
def _nearest(
    code: int,
    points: Points,
    sites: Points,
    pivots: Integers,
    tiles: Floats,
    of_sites: Arrays,
    of_points: Arrays,
    distances: Floats,
) -> None:
    """Sites and points each come with the arguments of `_sort_by_cell`. A point's cell gives way to its owner."""
    flat, (homes, members, first_member), (owners, queries, first_query) = _chord_metric(code), of_sites, of_points
    if len(pivots) > 1:
        used = _pack(tiles, sites, pivots)
        _closest(flat, tiles, used, sites, members, homes)
        _closest(flat, tiles, used, points, queries, owners)
        for cell in range(len(pivots)):
            homes[pivots[cell]] = cell  # No cell is empty, even where pivots coincide.
    _sort_by_cell(homes, members, first_member)
    _sort_by_cell(owners, queries, first_query)
    for cell in range(len(pivots)):
        held = members[first_member[cell] : first_member[cell + 1]]
        rows = queries[first_query[cell] : first_query[cell + 1]]
        _closest(flat, tiles, _pack(tiles, sites, held), points, rows, owners)
        for i in rows:
            owners[i] = held[owners[i]]
            distances[i] = distance(code, points, i, sites, owners[i])


def open_in_order(
    code: int, points: Points, order: Integers, limits: Floats, most: int
) -> tuple[Integers, Integers, Floats]:
    """See `Space.open_in_order`."""
    opened = np.zeros(min(most + 1, len(order)), np.int64)
    tiles, slots = _tiles(len(opened), points.shape[1]), np.empty(len(points), np.int64)
    tiles.fill(np.inf)
    found = opened, np.zeros(len(order), np.int64), np.empty(len(order))
    return opened[: _open_in_order(code, points, order, limits, tiles, slots, found)], found[1], found[2]


@kernel(_nrt=False)
def _open_in_order(
    code: int, points: Points, order: Integers, limits: Floats, tiles: Floats, slots: Integers, found: Arrays
) -> int:
    """Fills `found` until its array of opened points is full, and returns their number."""
    (opened, owners, distances), count, scanned = found, 0, 0
    for at in range(len(order)):
        if at % ROWS == 0:
            scanned = count
            _closest(_chord_metric(code), tiles, -(-count // LANES), points, order[at : at + ROWS], slots)
        row, distances[at] = order[at], np.inf
        for step in range(scanned - (scanned > 0), count):  # the nearest of those scanned, then the ones since
            slot = slots[row] if step < scanned else step
            reach = distance(code, points, row, points, order[opened[slot]])
            if reach < distances[at]:
                owners[at], distances[at] = slot, reach
        if distances[at] > limits[at]:
            _put(tiles, count, points, row)
            owners[at], opened[count] = count, at
            count += 1
            if count == len(opened):
                break
    return count


@kernel(_nrt=False)
def open_in_range(
    oracle: Oracle, rows: Integers, limits: Floats, opened: Integers, before: int, owners: Integers, distances: Floats
) -> int:
    """Goes on with `open_in_order` for `rows`, which have met the `before` that are open. Returns how many now are."""
    count = before
    for row in rows:
        for slot in range(before, count):
            found = measure(oracle, row, opened[slot])
            if found < distances[row]:
                owners[row], distances[row] = slot, found
        if distances[row] > limits[row]:
            owners[row], opened[count], count = count, row, count + 1
            if count == len(opened):
                break
    return count


def spacings(code: int, points: Points, groups: int) -> Floats:
    """See `Space.spacings`. On a sphere they are chords, which are shorter than arcs."""
    tiles, found = _tiles(len(points) // groups + 1, points.shape[1]), np.empty(len(points))
    members, least = np.empty((len(tiles) * LANES, points.shape[1])), np.zeros(len(tiles) * LANES)
    _spacings(code, points, groups, (tiles, members, least), found)
    return found


@kernel(_nrt=False)
def _spacings(code: int, points: Points, groups: int, scratch: Arrays, found: Floats) -> None:
    flat, unit, (tiles, members, least) = _chord_metric(code), EARTH_RADIUS if code == HAVERSINE else 1.0, scratch
    for group in range(groups):
        size = (len(points) - group + groups - 1) // groups
        for slot in range(size):
            row, tile, lane = np.uint64(group + slot * groups), slot // LANES, slot % LANES
            for c in range(points.shape[1]):
                members[slot, c] = tiles[tile, c, lane] = points[row, c]
            least[slot] = np.inf
        last = size - 1
        for at in range(0, size, ROWS):
            some = at, min(at + 1, last), min(at + 2, last), min(at + 3, last)
            keys = scan(flat, tiles, at // LANES + 1, members, some, least)[0]
            for lane in range(ROWS):
                least[some[lane]] = min(least[some[lane]], keys[lane])
                _fetch(points, group + 1 + some[lane] * groups)
        for slot in range(size):
            key = least[slot] if least[slot] > UNDERFLOW else 0.0
            found[group + slot * groups] = math.sqrt(key) * unit if flat == EUCLIDEAN else key


@kernel(_nrt=False)
def add_to_owners(mine: Arrays, owners: Integers, distances: Floats, theirs: Arrays) -> None:
    """Adds facilities to their owners. Each side has totals, sums and anchors; single records have only anchors.

    Under a metric that is not bundled, the sums and anchors of both sides are empty.
    """
    (totals, sums, anchors), (their_totals, their_sums, points) = mine, theirs
    for i in range(len(owners)):
        owner, weight, moved, radius = np.uint64(owners[i]), 1.0, 0.0, 0.0
        if len(their_totals):
            weight, moved, radius = their_totals[i, WEIGHT], their_totals[i, MOVED], their_totals[i, RADIUS]
            if len(sums):
                totals[owner, SQUARES] += squares_about(their_totals, their_sums, points, i, anchors, owners[i])
                for c in range(points.shape[1]):
                    sums[owner, c] += their_sums[i, c] + weight * (points[i, c] - anchors[owner, c])
        elif len(sums):
            totals[owner, SQUARES] += squared(points, i, anchors, owners[i])
            _add_offset(sums, anchors, owners[i], points, i)
            _fetch(points, i + _AHEAD)
        totals[owner, WEIGHT] += weight
        totals[owner, MOVED] += moved + weight * distances[i]
        totals[owner, RADIUS] = max(totals[owner, RADIUS], radius + distances[i])


@kernel(_nrt=False, forceinline=True)
def _add_offset(sums: Points, anchors: Points, f: int, points: Points, i: int) -> None:
    width = points.shape[1]
    for c in range(width & 7, width, 8):
        at = f * width + c
        store(sums, at, load(sums, at, 8) + (load(points, i * width + c, 8) - load(anchors, at, 8)))
    for c in range(width & 7):
        sums[f, c] += points[i, c] - anchors[f, c]


@kernel(_nrt=False)
def squares_about(totals: Floats, sums: Points, anchors: Points, f: int, points: Points, i: int) -> float:
    """At least the sum of squared distances from the records of facility `f` to `points[i]`."""
    across = 0.0
    for c in range(points.shape[1]):
        across += sums[f, c] * (anchors[f, c] - points[i, c])
    weight: float = totals[f, WEIGHT]
    plain: float = totals[f, SQUARES] + weight * squared(anchors, f, points, i)
    return plain + 2 * across + plain * (1e-10 + weight * 2.0**-50) + weight * 1e-300


@kernel(_nrt=False)
def nearest_to_means(code: int, mine: Arrays, present: Points, owners: Integers, points: Points, found: Arrays) -> None:
    """Finds, for each facility, which of its new `points` is nearest to its mean, or -1 if its present record is.

    `mine` has the totals, sums and anchors. `found` gets the means, the least reduced distances and those indexes.
    """
    (totals, sums, anchors), (means, least, nearer) = mine, found
    for f in range(len(means)):
        weight = totals[f, WEIGHT]
        for c in range(means.shape[1]):
            means[f, c] = anchors[f, c] + sums[f, c] / weight
        least[f], nearer[f] = _reduced(code, present, f, means, f), -1
    for i in range(len(points)):
        _fetch(points, i + _AHEAD)
        reduced, owner = _reduced(code, points, i, means, owners[i]), np.uint64(owners[i])
        if reduced < least[owner]:
            least[owner], nearer[owner] = reduced, i


@kernel(_nrt=False, forceinline=True)
def _reduced(code: int, a: Points, i: int, b: Points, j: int) -> float:
    """A number that ranks pairs as their distance does, and needs no root."""
    if code == MANHATTAN:
        return total_difference(a, i, b, j)
    return largest_difference(a, i, b, j) if code == CHEBYSHEV else squared(a, i, b, j)


@kernel(_nrt=False)
def tighten(
    code: int, totals: Floats, sums: Points, anchors: Points, members: Integers, centers: Points, costs: Floats
) -> None:
    """Lowers the bounds `costs[member, center]` by Jensen's inequality, from the records' mean squared distance."""
    if _chord_metric(code) != EUCLIDEAN:
        return
    unit = EARTH_RADIUS if code == HAVERSINE else 1.0
    for row, f in enumerate(members):
        for i in range(len(centers)):
            mean = squares_about(totals, sums, anchors, f, centers, i) / totals[f, WEIGHT]
            if code == EUCLIDEAN:
                cost = totals[f, WEIGHT] * math.sqrt(mean)
            else:  # The least concave function of the squared chord that is never below the angle ends in a line.
                angle = 2 * math.asin(math.sqrt(mean) / 2) if mean <= 0.62 else math.pi - 0.69 * (4 - mean)
                cost = totals[f, WEIGHT] * unit * angle
            costs[row, i] = min(costs[row, i], cost)
