"""Union-find, and the spanning forests and dendrograms that are built with it."""

import math
from typing import NamedTuple

import numpy as np

from streamkit.distances.native import Array, entry, inlined, int64
from streamkit_neighbors.queries import ABSENT, UNFILLED, QueryBatch


@inlined
def _root(parents: Array, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


def join(labels: Array, edges: Array) -> Array:
    """Joins components, each labelled by its lowest member, and says which edges joined two."""
    joined = np.empty(len(edges), bool)
    _join(labels, edges, joined)
    return joined


@entry
def _join(labels: Array, edges: Array, joined: Array) -> None:
    for at in range(len(edges)):
        a, b = _root(labels, edges[at, 0]), _root(labels, edges[at, 1])
        labels[max(a, b)], joined[at] = min(a, b), a != b
    for item in range(len(labels)):
        if labels[item] != ABSENT:
            labels[item] = labels[labels[item]]


def number_by_first(labels: Array) -> Array:
    """Labels from 0, in the order of the components' lowest members."""
    numbers = np.cumsum(labels == np.arange(len(labels))) - 1
    return np.where(labels == ABSENT, ABSENT, numbers[labels])


class Known(NamedTuple):
    """The few nearest of each point, found before the first round."""

    distances: Array
    rows: Array
    joined: Array
    """For each point, how many of its nearest in a row are known to have joined its component."""

    @classmethod
    def of(cls, distances: Array, rows: Array) -> "Known":
        return cls(distances, rows, np.zeros(len(rows), np.uint8))


@entry
def start_round(batch: QueryBatch, active: Array, radius: float, known: Known) -> None:
    """Starts each component's bound from the last round's answers that still hold, and from the known nearest."""
    labels = batch.labels
    for row in active:
        batch.best[labels[row]] = radius
    for row in active:
        if batch.rows[row] < 0 or labels[batch.rows[row]] == labels[row]:
            batch.rows[row], batch.distances[row] = -1, math.inf
            if known.joined[row] < known.rows.shape[1]:
                _answer_from_known(batch, row, known)
        if batch.distances[row] < batch.best[labels[row]]:
            batch.best[labels[row]] = batch.distances[row]


@inlined
def _core(batch: QueryBatch, row: int) -> float:
    return float(batch.cores[row]) if len(batch.cores) else 0.0


@inlined
def _answer_from_known(batch: QueryBatch, row: int, known: Known) -> None:
    """Notes the distance to a row's best known outsider. That is its answer, if no unknown row can be better."""
    best, shortest, label, core = int64(-1), math.inf, batch.labels[row], _core(batch, row)
    for at in range(int64(known.joined[row]), known.rows.shape[1]):
        other, least = known.rows[row, at], max(known.distances[row, at], core)
        if least >= shortest:
            break
        if batch.labels[other] == label:
            known.joined[row] += best < 0
        elif max(least, _core(batch, other)) < shortest:
            shortest, best = max(least, _core(batch, other)), other
    batch.distances[row] = shortest
    batch.floors[row] = max(batch.floors[row], min(known.distances[row, -1], shortest))
    if shortest <= batch.floors[row]:
        batch.rows[row] = best


@entry
def ready_searchers(batch: QueryBatch, active: Array, radius: float, is_searcher: Array) -> None:
    """Readies and marks the queries of the rows that may still better their component's bound."""
    for row in active:
        best = batch.best[batch.labels[row]]
        if batch.rows[row] < 0 and batch.floors[row] <= best:
            batch.distances[row], batch.rows[row] = min(radius, best * batch.slack, batch.distances[row]), UNFILLED
            is_searcher[row] = True


@entry
def first_edges(batch: QueryBatch, active: Array, edges: Array, lengths: Array) -> int:
    """Lists each component's first edge in the order of (distance, i, j), in which ties can make no cycle.

    It also notes what each point has learnt: no outsider is nearer than its own, or else than its component's.
    """
    for label in range(len(lengths)):
        lengths[label] = math.inf
    for row in active:
        label, other = batch.labels[row], batch.rows[row]
        if other < 0:
            batch.floors[row] = max(batch.floors[row], np.nextafter(batch.best[label], math.inf))
            continue
        batch.floors[row] = batch.distances[row]
        edge = batch.distances[row], min(row, other), max(row, other)
        if edge < (lengths[label], edges[label, 0], edges[label, 1]):
            lengths[label], edges[label, 0], edges[label, 1] = edge
    count = 0
    for label in range(len(lengths)):
        if lengths[label] < math.inf:
            lengths[count], edges[count, 0], edges[count, 1] = lengths[label], edges[label, 0], edges[label, 1]
            count += 1
    return count


def linkage(edges: Array, distances: Array) -> Array:
    """SciPy's linkage matrix, from a spanning tree's sorted edges."""
    merges = np.empty((len(edges), 4))
    _merge(edges, distances, np.arange(2 * len(edges) + 1), merges)
    return merges


@entry
def _merge(edges: Array, distances: Array, parents: Array, merges: Array) -> None:
    leaves = len(edges) + 1
    for at in range(len(edges)):
        a, b = _root(parents, edges[at, 0]), _root(parents, edges[at, 1])
        parents[a] = parents[b] = leaves + at
        size = (1 if a < leaves else merges[a - leaves, 3]) + (1 if b < leaves else merges[b - leaves, 3])
        merges[at, 0], merges[at, 1], merges[at, 2], merges[at, 3] = min(a, b), max(a, b), distances[at], size
